"""One streaming FP32 pass: the graph, and statistics of every tensor. No activation is kept."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from precaudit.audit.options import Options
from precaudit.audit.outputs_seen import OutputsSeen
from precaudit.audit.profile import MASKED_SCORE, Profile, Range
from precaudit.audit.progress import Progress
from precaudit.audit.reference import Reference
from precaudit.audit.team import ALONE, Team
from precaudit.data.dataset import Dataset
from precaudit.errors import InputError, RunError
from precaudit.models.graph import Recorder
from precaudit.models.model import Model
from precaudit.models.observer import Call, Observer, Operand, Role
from precaudit.numerics.formats import Format
from precaudit.numerics.statistics import Statistics, locate_peak, summarise

_NOTHING_NEW = Statistics()


@dataclass(frozen=True)
class Share:
    """What one rank saw in its batches."""

    profile: Profile
    outputs: OutputsSeen
    instructive: Sequence[int]  # the batches that showed the model more of itself


def profile_weights(model: Model, format: Format, progress: Progress) -> dict[str, Statistics]:
    names = progress(list(model.weights), "Profiling weights")
    return {name: summarise(model.weights[name].value, format) for name in names}


def profile_model(
    model: Model,
    data: Dataset,
    reference: Reference,
    options: Options,
    progress: Progress,
    brief: bool = False,
    known: Mapping[str, Range] | None = None,
    team: Team = ALONE,
) -> Profile:
    """Profile weights and activations, and fill `reference` on the way.

    If `brief`, later batches add only their extremes, but for a tensor's first overflow.
    Tensors that are `known` from a profile for another format are not summarised again.
    """
    others = team.ask("profile", options, brief, known)
    weights = profile_weights(model, options.storage, progress)
    profiler = _profiler(weights, options, brief, known)
    profiler.watch(model, data, progress(team.share(len(data)), "Profiling activations"), reference)
    for share in others:
        profiler.merge(share)
        for batch in share.instructive:
            model.run(data[batch], observer=Observer())
    profiler.outputs.need_numbers(model.name)
    return profiler.share().profile


def profile_share(
    model: Model,
    data: Dataset,
    batches: range,
    reference: Reference,
    options: Options,
    brief: bool,
    known: Mapping[str, Range] | None,
) -> Share:
    """Profile some batches for another rank, which sees to the weights itself."""
    profiler = _profiler(dict.fromkeys(model.weights, _NOTHING_NEW), options, brief, known)
    profiler.watch(model, data, batches, reference)
    return profiler.share()


def _profiler(
    weights: Mapping[str, Statistics],
    options: Options,
    brief: bool,
    known: Mapping[str, Range] | None,
) -> "_Profiler":
    format = options.storage
    profiler = (_OperandProfiler if options.scheme else _Profiler)(weights, format, brief)
    for name, seen in (known or {}).items():
        profiler.ranges[name] = replace(seen, statistics=replace(seen.statistics, format=format))
        profiler.settled.add(name)
    return profiler


class _Profiler(Recorder):
    def __init__(self, weights: Mapping[str, Statistics], format: Format, brief: bool) -> None:
        super().__init__(weights)
        self._format, self._brief = format, brief
        self.ranges = {name: Range(statistics) for name, statistics in weights.items()}
        self.operands: dict[tuple[str, int], Range] = {}
        self.settled: set[str] = set()
        self.first_batch: dict[str, int] = {}
        self.masked_row_batch: int | None = None
        self.batch = self.samples = 0
        self.outputs = OutputsSeen()
        self._instructive: list[int] = []
        self._latest: dict[str, tuple[int, Statistics]] = {}

    def watch(
        self, model: Model, data: Dataset, batches: Iterable[int], reference: Reference
    ) -> None:
        for batch in batches:
            self.batch, self.samples, learnt = batch, data.sizes[batch], model.learnt
            try:
                outputs = model.run(data[batch], observer=self)
            except RunError as error:
                raise InputError(
                    f"{model.name} does not run in FP32 on {data.source(batch)}: {error}"
                ) from error
            self.returned(output.tensor for output in outputs.values())
            self._instructive += [batch] * (model.learnt > learnt)
            reference[batch] = outputs
            self.outputs.add(outputs)

    def share(self) -> Share:
        seen = Profile(
            self.graph, self.ranges, self.first_batch, self.masked_row_batch, self.operands
        )
        return Share(seen, self.outputs, self._instructive)

    def merge(self, share: Share) -> None:
        """Take in the batches that follow those seen so far."""
        later = share.profile
        self.absorb(later.graph)
        for tensor, seen in later.ranges.items():
            if tensor not in self.ranges:
                self.ranges[tensor] = seen
            elif tensor not in self.settled:
                self.ranges[tensor].absorb(self._news(tensor, seen))
        for operand, seen in later.operands.items():
            self.operands.setdefault(operand, Range(is_weight=True)).absorb(seen)
        for layer, batch in later.first_batch.items():
            self.first_batch.setdefault(layer, batch)
        if self.masked_row_batch is None:
            self.masked_row_batch = later.masked_row_batch
        self.outputs.absorb(share.outputs)

    def _news(self, tensor: str, later: Range) -> Range:
        """A brief profile has no use for the counts that another rank began with."""
        theirs, ours = later.statistics, self.ranges[tensor].statistics
        if not self._brief or theirs.non_finite or (theirs.overflowing and not ours.overflowing):
            return later
        return replace(later, statistics=Statistics(minimum=theirs.minimum, maximum=theirs.maximum))

    def ran(self, call: Call) -> None:
        super().ran(call)
        self.first_batch.setdefault(call.layer, self.batch)
        for port, value in call.inputs:
            edge = self.graph.edges[port.tensor]
            if not (edge.is_weight or edge.producer or self._current(port.tensor)):
                self._add(port.tensor, value, self._summarise(port.tensor, value))
        for port, value in call.outputs:
            self._add(port.tensor, value, self._same(call) or self._summarise(port.tensor, value))
        if call.role is Role.SOFTMAX and call.inputs and self.masked_row_batch is None:
            port, scores = call.inputs[0]
            masked = self.ranges[port.tensor].statistics.minimum < MASKED_SCORE
            if masked and scores.numel() and scores.amax(-1).min() < MASKED_SCORE:
                self.masked_row_batch = self.batch

    def _summarise(self, tensor: str, value: Tensor) -> Statistics:
        if tensor in self.settled:
            return _NOTHING_NEW
        if self._brief and self.batch and tensor in self.ranges and value.numel():
            low, high = value.amin().item(), value.amax().item()
            peak, before = max(-low, high), self.ranges[tensor].statistics
            if before.minimum <= low and high <= before.maximum:
                return _NOTHING_NEW
            known = math.isfinite(peak) and before.overflowing
            if known or peak < self._format.overflow:
                return Statistics(minimum=low, maximum=high)
        return summarise(value, self._format)

    def _current(self, tensor: str) -> Statistics | None:
        batch, statistics = self._latest.get(tensor, (None, None))
        return statistics if batch == self.batch else None

    def _same(self, call: Call) -> Statistics | None:
        """Return the input's statistics if the output is the same memory, read another way."""
        if not (call.role.moves and len(call.inputs) == len(call.outputs) == 1):
            return None
        (port, before), (_, after) = call.inputs[0], call.outputs[0]
        if before.data_ptr() != after.data_ptr() or before.numel() != after.numel():
            return None
        if self.graph.edges[port.tensor].is_weight and port.tensor not in self.settled:
            weight = self.ranges[port.tensor].statistics
            return weight if weight.count else None  # only the first rank summarises weights
        return self._current(port.tensor)

    def _add(self, tensor: str, value: Tensor, statistics: Statistics) -> None:
        self._latest[tensor] = (self.batch, statistics)
        if statistics is _NOTHING_NEW and tensor in self.ranges:
            return
        seen = self.ranges.get(tensor) or self.ranges.setdefault(tensor, Range())
        self._widen(seen, value, statistics)

    def _widen(self, seen: Range, value: Tensor, statistics: Statistics) -> None:
        if statistics.peak > seen.statistics.peak:
            seen.peak_batch, seen.peak_index = self.batch, locate_peak(value, statistics)
            seen.by_sample = value.ndim > 0 and len(value) == self.samples
        if statistics.smallest < seen.statistics.smallest:
            seen.smallest_batch = self.batch
        seen.statistics += statistics


class _OperandProfiler(_Profiler):
    """An operand may be a part of a tensor, or a weight that is read another way round."""

    def multiply(self, operand: Operand, value: Tensor) -> Tensor:
        seen = self.operands.setdefault((operand.layer, operand.side), Range(is_weight=True))
        seen.is_weight &= operand.is_weight
        if value.numel() and not (operand.is_weight and seen.statistics.peak):
            extremes = Statistics(minimum=value.amin().item(), maximum=value.amax().item())
            finite = math.isfinite(extremes.maximum - extremes.minimum)
            self._widen(seen, value, extremes if finite else summarise(value, self._format))
        return value
