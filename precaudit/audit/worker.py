"""What a rank other than 0 does: its share of each pass over all the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import torch

from precaudit.audit.bench import Bench
from precaudit.audit.comparison import Comparison, Heads
from precaudit.audit.gates.judge import Gates, fp32_records
from precaudit.audit.options import Options
from precaudit.audit.profile import Range
from precaudit.audit.profiling import Share, profile_share
from precaudit.audit.progress import silent
from precaudit.audit.reference import Reference
from precaudit.audit.team import ALONE, Team, need_alike
from precaudit.data.dataset import Dataset
from precaudit.models.candidate import Candidate
from precaudit.models.model import Model
from precaudit.models.plan import Plan, Wire
from precaudit.numerics.devices import true_fp32


def verify(
    model: Model, candidate: Candidate | None, data: Dataset, options: Options, team: Team
) -> list[str]:
    """Verify on every rank, and return the notes. They would tell of a rank with another opset."""
    others = team.ask("verify", options)
    notes = [*model.verify(data[0]), *(candidate.verify(data[0]) if candidate else ())]
    need_alike(_behaviour(notes), map(_behaviour, others))
    return notes


def _behaviour(notes: Sequence[str]) -> dict[str, object]:
    return {"how the model runs in FP32": notes}


class Worker:
    """Its methods answer the questions of `Team.ask`. `load` opens the model for some options."""

    _model: Model
    _bench: Bench

    def __init__(
        self,
        load: Callable[[Options], Model],
        candidate: Candidate | None,
        data: Dataset,
        gates: Gates,
        terms: Mapping[str, object],
        team: Team,
    ) -> None:
        self._load, self._candidate, self._data = load, candidate, data
        self._metric, self._terms, self._team = gates.metric, terms, team
        self._batches = team.share(len(data))

    def serve(self) -> NoReturn:
        with torch.no_grad():
            self._team.serve(self)

    def terms(self) -> Mapping[str, object]:
        return self._terms

    def verify(self, options: Options) -> list[str]:
        self._model = self._load(options)
        with true_fp32(self._model.device):
            return verify(self._model, self._candidate, self._data, options, ALONE)

    def profile(self, options: Options, brief: bool, known: Mapping[str, Range] | None) -> Share:
        model, data = self._model, self._data
        reference = Reference(model, data)
        with true_fp32(model.device):
            share = profile_share(model, data, self._batches, reference, options, brief, known)
        self._bench = Bench(model, data, reference, share.profile, options, silent)
        return share

    def score(self) -> list[Any]:
        assert self._metric
        with true_fp32(self._model.device):
            return fp32_records(self._bench, self._metric, self._batches)

    def compare(
        self,
        plan: Plan,
        twin: Plan | None,
        wiring: tuple[Wire, ...],
        heads: Heads,
        flush: bool,
        on_candidate: bool,
        scored: bool,
    ) -> tuple[Comparison, list[Any]]:
        """`wiring` and `heads` are rank 0's, which knows the layers of every rank's batches."""
        comparison, plan = Comparison(heads, twin), replace(plan, wiring=plan.wiring or wiring)
        candidate = self._candidate if on_candidate else None
        record = self._metric.narrow_records if self._metric and scored else None
        with true_fp32(self._model.device):
            records = self._bench.compare(
                comparison, plan, self._batches, flush, None, candidate, record
            )
        return comparison, records
