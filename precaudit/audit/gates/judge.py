"""Measure a plan or a candidate, and hold the same runs to every gate."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from precaudit.audit.bench import Bench
from precaudit.audit.comparison import Comparison
from precaudit.audit.cost import Cost
from precaudit.audit.gates.limits import Limits
from precaudit.audit.gates.metric import Metric, Records
from precaudit.audit.measurement import Measurement, percent
from precaudit.audit.result import Gate, Score
from precaudit.errors import InputError
from precaudit.models.candidate import Candidate
from precaudit.models.plan import Plan


@dataclass(frozen=True)
class Gates:
    """What a job holds a model to, beside the budget."""

    limits: Limits
    metric: Metric | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        if self.metric is None:
            return ()
        labels = self.metric.task.labels
        return tuple(filter(None, (labels.note if labels else "", self.metric.note)))


NO_GATES = Gates(Limits())


@dataclass(frozen=True)
class Trial:
    """Runs on all the data, by whether subnormals were flushed. `records` are the metric's."""

    measurements: Mapping[bool, Measurement]
    records: Mapping[bool, Records]


class Judge:
    """Raises InputError, before any narrow run, if a gate would have nothing to go on."""

    def __init__(self, bench: Bench, gates: Gates) -> None:
        self._bench, self._limits, self._metric = bench, gates.limits, gates.metric
        self._trials: dict[Plan, Trial] = {}
        self._fp32: list[Any] = []
        self._need_figures()
        if self._metric:
            others = bench.team.ask("score")
            ours = bench.progress(bench.team.share(len(bench.data)), "Scoring FP32")
            self._fp32 = [*fp32_records(bench, self._metric, ours), *chain.from_iterable(others)]
            self._metric.vet(self._fp32, self._limits.max_drop)

    @property
    def limits_accuracy(self) -> bool:
        return bool(self._limits.max_drop) or any(self._likenesses())

    def trial(self, plan: Plan, stage: str, candidate: Candidate | None = None) -> Trial:
        modes = self._bench.options.flush_modes
        if not (self._metric or candidate):
            return Trial({flush: self._bench.measure(plan, flush, stage) for flush in modes}, {})
        if candidate:  # its plan only describes it, and must not get its figures
            return self._run(plan, stage, candidate)
        if plan not in self._trials:
            self._trials[plan] = self._run(plan, stage, None)
        return self._trials[plan]

    def _run(self, plan: Plan, stage: str, candidate: Candidate | None) -> Trial:
        bench, record = self._bench, self._metric.narrow_records if self._metric else None
        modes = bench.options.flush_modes
        runs = {flush: bench.compare_all(plan, flush, stage, candidate, record) for flush in modes}
        return Trial(
            {flush: comparison.result() for flush, (comparison, _) in runs.items()},
            {flush: records for flush, (_, records) in runs.items()},
        )

    def gates(self, trial: Trial, cost: Cost) -> tuple[Gate, ...]:
        """Each gate is judged by the worse setting of subnormals."""
        scored = [self._scored(self._metric, trial)] if self._metric else []
        return (*scored, *self._likeness(trial), *self._narrow_share(cost))

    def load(self, trial: Trial) -> float:
        """Return the share of its limit that the tightest gate on accuracy takes."""
        gaps = [(1 - (g.value or 0), 1 - (g.limit or 0)) for g in self._likeness(trial)]
        if self._metric and self._limits.max_drop:
            gaps.append((self._worst(self._metric, trial)[0], self._limits.max_drop))
        return max((gap / max(allowed, 1e-12) for gap, allowed in gaps), default=0.0)

    def _worst(self, metric: Metric, trial: Trial) -> tuple[float, float, bool]:
        """Return the largest drop, its score, and whether it came with subnormals flushed."""
        before, found = metric.score(self._fp32), []
        for flush, records in trial.records.items():
            after = math.nan
            with suppress(InputError):
                after = metric.score(records) if len(records) == len(self._fp32) else math.nan
            drop = metric.drop(before, after) if math.isfinite(after) else math.inf
            found.append((drop, after, flush))
        return max(found, key=lambda each: each[0])

    def _scored(self, metric: Metric, trial: Trial) -> Gate:
        (drop, after, flush), before = self._worst(metric, trial), metric.score(self._fp32)
        limit, format = self._limits.max_drop, self._bench.options.format
        words = f"{metric.name}: {metric.words(before)} in FP32"
        if not math.isfinite(drop):
            score = Score(metric.name, before, after, drop)
            return Gate(metric.name, False, f"{words}, no score in {format}.", drop, limit, score)
        records = trial.records[flush]
        interval = metric.interval(self._fp32, records)
        flips = tuple(metric.flips(self._fp32, records))
        words += f", {metric.words(after)} in {format}{' with subnormals flushed' * flush}; "
        words += f"a drop of {metric.drop_words(drop)}"
        if interval:
            words += " (95% interval: {} to {})".format(*map(metric.drop_words, interval))
        words += f"; {metric.drop_words(limit)} is allowed." if limit else "; no --max-drop is set."
        score = Score(metric.name, before, after, drop, interval, flips)
        return Gate(
            metric.name, drop <= (limit or math.inf) * (1 + 1e-9), words, drop, limit, score
        )

    def _likenesses(self) -> Iterator[tuple[str, str, float, Sequence[str]]]:
        """Yield each gate's name, option and limit, and the fields of `OutputError` it reads."""
        if (limit := self._limits.min_cosine) is not None:
            yield "cosine", "--min-cosine", limit, ("cosine",)
        if (limit := self._limits.min_agreement) is not None:
            yield "top-1 agreement", "--min-agreement", limit, ("top1", "agreement")

    def _likeness(self, trial: Trial) -> Iterator[Gate]:
        for name, _, limit, fields in self._likenesses():
            figures = [_least(m, fields) for m in trial.measurements.values()]
            if None in figures:
                yield Gate(name, False, f"{name}: a run failed, so there is none.", None, limit)
                continue
            least = min(figure or 0.0 for figure in figures)
            shown = math.floor(round(least * 1e6, 3)) / 1e6  # so that a miss never reads as a hit
            words = f"{name}: {shown:g} with FP32; at least {limit:.9g} is needed."
            yield Gate(name, round(least, 12) >= limit, words, least, limit)

    def _narrow_share(self, cost: Cost) -> Iterator[Gate]:
        if (limit := self._limits.min_narrow) is not None:
            multiplies = self._bench.profile.graph.multiply_adds
            share = 1 - (cost.fp32_multiply_adds if multiplies else cost.fp32_elements)
            share = cost.quantised_multiply_adds if self._bench.options.scheme else share
            words = (
                f"narrow share: {percent(share)} of the "
                f"{'multiply-adds' if multiplies else 'values read and written'}; "
                f"at least {100 * limit:g}% is needed."
            )
            yield Gate("narrow share", share >= limit, words, share, limit)

    def _need_figures(self) -> None:
        bench = self._bench
        for name, option, _, fields in self._likenesses():
            comparison, outputs = Comparison(bench.heads), bench.reference[0]
            comparison.add(0, bench.data[0], bench.data.sizes[0], outputs, outputs)
            if _least(comparison.result(), fields) is None:
                raise InputError(
                    f"No output of {bench.model.name} has a {name}. Leave out {option}."
                )


def fp32_records(bench: Bench, metric: Metric, batches: Iterable[int]) -> list[Any]:
    metric.learn(bench.reference[batch] for batch in range(len(bench.data)))
    return [each for batch in batches for each in metric.records(batch, bench.reference[batch])]


def _least(measurement: Measurement, fields: Sequence[str]) -> float | None:
    figures = (getattr(output, field) for output in measurement.outputs for field in fields)
    return None if measurement.faults else min((x for x in figures if x is not None), default=None)
