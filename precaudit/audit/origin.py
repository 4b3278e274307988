"""Find the layer at which a failed run's error begins, by making ever more of the model narrow."""

from bisect import bisect_left
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from math import sqrt

from precaudit.audit.bench import Bench
from precaudit.audit.finding import Finding, number
from precaudit.audit.hazards.overflows import diagnose
from precaudit.audit.measurement import Measurement
from precaudit.audit.propagation import Trace
from precaudit.models.candidate import Candidate
from precaudit.models.graph import Graph, Layer, reach
from precaudit.models.plan import Plan

_MOSTLY = 0.9
_RUINED = 100  # times the budget, beyond which one failure is as bad as another


@dataclass(frozen=True)
class Subject:
    """What a check judges: `plan`, or a `candidate` under a plan that keeps nothing.

    `graph` is its own, and `narrow` its narrow layers in the order that they run.
    """

    name: str | None
    plan: Plan
    candidate: Candidate | None
    graph: Graph
    narrow: Sequence[str]

    def without(self, layers: Set[str]) -> Plan:
        return replace(self.plan, keep=self.plan.keep | layers)


def find_origin(bench: Bench, subject: Subject, flush: bool, batch: int) -> Finding | None:
    """Bisect on one batch for the first layer that, with those before it, does the harm."""
    format, storage = bench.options.format, bench.options.storage
    budget = min(bench.options.max_error, format.budget)

    @cache
    def with_first(count: int) -> Measurement:
        plan = subject.without(set(subject.narrow[count:]))
        batches = bench.progress([batch], "Finding where the error begins")
        return bench.probe(plan, batches, flush, candidate=subject.candidate)

    def load(count: int) -> float:
        return min(with_first(count).load(budget), _RUINED)

    def first_beyond(harm: float) -> int:
        return bisect_left(range(len(subject.narrow)), True, key=lambda count: load(count) > harm)

    def blame(count: int) -> Finding:
        layer = _in_original(bench.profile.graph, subject.graph, subject.narrow[count - 1])
        before, after = (with_first(k).summary(budget) for k in (count - 1, count))
        evidence = f"The layers before this one give {before}; with it, {after}."
        kind, message = "error-origin", f"The error begins here. {evidence}"
        if overflow := _overflow(bench, layer, set(subject.narrow[: count - 1])):
            kind, layer, what = overflow
            message = f"{what}, past {storage}'s {number(storage.largest)}. {evidence}"
        elif load(count - 1) > load(count) / 2:
            kind = "rounding"
            message = (
                f"No one layer is at fault: {format}'s rounding adds up along the depth, and has "
                f"reached {after} with this layer."
            )
        return Finding(kind, "error", (layer.name,), message, effect=with_first(count).error)

    if not (total := load(len(subject.narrow))):
        return None
    if load(0) > total * _MOSTLY:
        return _before_rounding(bench, subject, flush, batch, with_first(0))
    # Ordinary rounding can cross the budget ahead of a gross fault, and is not to blame for it.
    harms = [min(harm, total / 2) for harm in (1, sqrt(total), total)]
    gradual = None
    for harm in [harm for harm in harms if harm > load(0)] or [total * _MOSTLY]:
        if (found := blame(first_beyond(harm))).kind != "rounding":
            return found
        gradual = gradual or found
    return gradual


def _in_original(original: Graph, own: Graph, name: str) -> Layer:
    """A cast that a converter added stands for the layer that it serves."""
    layer = own.layers[name]
    near = (x.name for x in (layer, *own.consumers(layer), *own.producers(layer)))
    return next((original.layers[x] for x in near if x in original.layers), layer)


def _overflow(bench: Bench, layer: Layer, earlier: Set[str]) -> tuple[str, Layer, str] | None:
    """Name an overflow at a layer, and the layer at which the values first pass the limit."""
    graph = bench.profile.graph

    def beyond(x: Layer) -> list[str]:
        tensors = (port.tensor for port in (*x.inputs, *x.outputs) if not port.fixed)
        return [name for name in tensors if bench.profile.statistics(name).overflowing]

    if graph.layers.get(layer.name) is not layer or not beyond(layer):
        return None
    chain = reach([layer], lambda x: (p for p in graph.producers(x) if beyond(p)))
    start = graph.in_order(x for x in chain if x is layer or x.name in earlier)[0]
    edge = graph.edges[beyond(start)[0]]
    overflow = diagnose(bench, start, edge)
    return overflow.kind, start, overflow.describe(bench, start, edge)


def _before_rounding(
    bench: Bench, subject: Subject, flush: bool, batch: int, wide: Measurement
) -> Finding:
    """With no activation rounded, it is the weights, the constants or the graph that differ."""
    plan, original = subject.without(set(subject.narrow)), bench.profile.graph
    errors = Trace(bench.model, bench.data[batch]).accumulated(plan, flush, subject.candidate)
    own = [name for name, layer in subject.graph.layers.items() if layer.outputs]
    off = [name for name in own if errors.get(name, 0.0) > min(wide.error, 1.0) / 4]
    reshaped = [name for name in own if name in original.layers and name not in errors]
    first = (off or reshaped * bool(wide.faults))[:1]
    layers = tuple(_in_original(original, subject.graph, name).name for name in first)
    message = (
        f"{subject.name or 'The model'} gives {wide.summary(bench.options.max_error)} even with no "
        f"activation rounded: its stored weights, constants or graph differ from FP32's."
    )
    return Finding("candidate-differs", "error", layers, message, "", wide.error)
