"""One streaming FP32 pass: the graph, and statistics of every tensor. No activation is kept."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from torch import Tensor

from precaudit.audit.options import Options
from precaudit.audit.progress import Progress
from precaudit.audit.reference import Reference
from precaudit.data.dataset import Dataset
from precaudit.errors import InputError, RunError
from precaudit.models.graph import Graph, Recorder
from precaudit.models.model import Model
from precaudit.models.observer import Call, Operand, Role
from precaudit.numerics.formats import Format
from precaudit.numerics.statistics import Statistics, summarise

MASKED_SCORE = -5e3

_NOTHING_NEW = Statistics()


@dataclass
class Range:
    """A tensor's statistics, and where its largest and smallest magnitudes were seen.

    `peak_index` places the peak in its tensor, whose first axis is the sample's if `by_sample`.
    """

    statistics: Statistics = field(default_factory=Statistics)
    peak_batch: int = 0
    peak_index: tuple[int, ...] = ()
    by_sample: bool = False
    smallest_batch: int = 0
    is_weight: bool = False

    def peak_sample(self, data: Dataset) -> str:
        return data.source(self.peak_batch, self.peak_index[0] if self.by_sample else None)


@dataclass(frozen=True)
class Profile:
    graph: Graph
    ranges: Mapping[str, Range]  # by tensor, weights included
    first_batch: Mapping[str, int]  # by layer
    masked_row_batch: int | None  # a batch in which a softmax saw a row with nothing unmasked
    operands: Mapping[tuple[str, int], Range]  # their extremes, by product and side

    def statistics(self, tensor: str) -> Statistics:
        return self.ranges[tensor].statistics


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
) -> Profile:
    """Profile weights and activations, and fill `reference` on the way.

    If `brief`, later batches add only their extremes, but for a tensor's first overflow.
    Tensors that are `known` from a profile for another format are not summarised again.
    """
    format, kind = options.storage, _OperandProfiler if options.scheme else _Profiler
    profiler = kind(profile_weights(model, format, progress), format, brief)
    for name, seen in (known or {}).items():
        profiler.ranges[name] = replace(seen, statistics=replace(seen.statistics, format=format))
        profiler.settled.add(name)
    finite: dict[str, bool] = {}
    floats: set[str] = set()
    for batch in progress(range(len(data)), "Profiling activations"):
        profiler.batch, profiler.samples = batch, data.sizes[batch]
        try:
            outputs = model.run(data[batch], observer=profiler)
        except RunError as error:
            raise InputError(
                f"{model.name} does not run in FP32 on {data.source(batch)}: {error}"
            ) from error
        profiler.returned(output.tensor for output in outputs.values())
        reference[batch] = outputs
        floats |= {name for name, x in outputs.items() if x.value.is_floating_point()}
        for name, output in outputs.items():
            if output.value.numel() and not finite.get(name):
                finite[name] = bool(output.value.isfinite().any())
    _need_numbers(model, finite, floats)
    return Profile(
        profiler.graph,
        profiler.ranges,
        profiler.first_batch,
        profiler.masked_row_batch,
        profiler.operands,
    )


def _need_numbers(model: Model, finite: Mapping[str, bool], floats: Set[str]) -> None:
    """A NaN that FP32 gives too is no error, so outputs of nothing else would always pass."""
    broken = [name for name, found in finite.items() if not found]
    if broken or not finite or (floats and floats.isdisjoint(finite)):
        what = f"only NaN or Inf in {broken[0]}" if broken else "only empty outputs"
        raise InputError(
            f"{model.name} gives {what} in FP32 on this data, so there is nothing to compare. "
            "Check its weights and the data."
        )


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
        self._latest: dict[str, tuple[int, Statistics]] = {}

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
        same = before.data_ptr() == after.data_ptr() and before.numel() == after.numel()
        return self._current(port.tensor) if same else None

    def _add(self, tensor: str, value: Tensor, statistics: Statistics) -> None:
        self._latest[tensor] = (self.batch, statistics)
        if statistics is _NOTHING_NEW and tensor in self.ranges:
            return
        seen = self.ranges.get(tensor) or self.ranges.setdefault(tensor, Range())
        self._widen(seen, value, statistics)

    def _widen(self, seen: Range, value: Tensor, statistics: Statistics) -> None:
        if statistics.peak > seen.statistics.peak:
            seen.peak_batch, seen.peak_index = self.batch, _locate(value, statistics)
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


def _locate(value: Tensor, statistics: Statistics) -> tuple[int, ...]:
    """Return the index of the finite element of largest magnitude."""
    if statistics.non_finite:
        value = value.nan_to_num(0, 0, 0)
    index = []
    largest = statistics.maximum >= -statistics.minimum
    while value.ndim:  # an axis at a time: argmax over a large tensor is far slower than amax
        rest = tuple(range(1, value.ndim))
        rows = (value.amax(rest) if largest else value.amin(rest)) if rest else value
        index.append(int(rows.argmax() if largest else rows.argmin()))
        value = value[index[-1]]
    return tuple(index)
