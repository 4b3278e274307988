"""Rankings and thresholds that rounding flips too rarely for the calibration data to show it.

Flips are as frequent as the scores are far off, and each adds its own squared error. So a run that
decides on scores k times as far off, and is exact otherwise, has k times their squared error.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Set
from dataclasses import replace
from functools import cache

from torch import Tensor

from precaudit.audit.bench import Bench
from precaudit.audit.comparison import Comparison
from precaudit.audit.finding import Finding
from precaudit.audit.hazards.hazard import Hazard, names
from precaudit.audit.measurement import percent
from precaudit.audit.profile import MASKED_SCORE
from precaudit.models.graph import Graph, Layer, reach
from precaudit.models.observer import Observer, Port, Role
from precaudit.models.plan import Plan
from precaudit.numerics.formats import FP16

CLOSE_CALLS = "close-calls"
# The relative errors, of scores and of outputs, up to which flips count in proportion.
_FURTHEST_SCORES, _FURTHEST_OUTPUTS = 0.1, 0.2
_MOST_BATCHES = 16
_NEVER_CLOSE = {"eq", "equal", "ne", "isfinite", "isinf", "isnan", "isneginf", "isposinf"}


def find_close_calls(
    bench: Bench, plan: Plan, measured: float, forced: Set[str] = frozenset()
) -> Hazard | None:
    """If flips would take a `measured` error past the budget, keep what feeds the first decisions.

    Less than all of that gains little, as the error falls only with the root of the rounding.
    The layers that are `forced` to be narrow stay so.
    """
    graph, budget = bench.profile.graph, bench.options.max_error
    if not (measured <= budget and 0 < budget < math.inf):
        return None
    products = (x.name for x in graph.layers.values() if plan.scheme and x.multiply_adds)
    choices = bench.choices.union(products) - forced
    free = (bench.choices - plan.keep).union(plan.quantised)

    def behind(layers: list[Layer]) -> frozenset[str]:
        return choices.intersection(names(reach(layers, graph.producers)))

    deciders = [layer for layer in _deciders(graph) if not free.isdisjoint(behind([layer]))]
    if not deciders:
        return None
    rounding = max(measured, plan.format.epsilon, FP16.epsilon)
    factor = max(min(_FURTHEST_SCORES / rounding, (_FURTHEST_OUTPUTS / budget) ** 2), 1.0)

    @cache
    def error(kept: int) -> float:
        wider = replace(plan, keep=plan.keep | behind(deciders[:kept]))
        return math.sqrt(measured**2 + _unseen(bench, wider, names(deciders[kept:]), factor))

    if error(0) <= budget:
        return None
    needed = bisect_left(range(len(deciders)), True, key=lambda kept: error(kept) <= budget)
    effect = f"an estimated {percent(error(0))} error"
    finding = Finding(
        CLOSE_CALLS,
        "warning",
        names(deciders[:needed]),
        f"Now and then, rounding tips a close decision here the other way. Over more samples than "
        f"these, that gives {effect if error(0) < math.inf else 'other shapes or NaN'}.",
        "Keep all that feeds the decision in FP32. If either choice will do, judge by a metric, "
        "with --max-error inf.",
        error(0),
    )
    return Hazard(finding, behind(deciders[:needed]), "feeds a close decision")


def _deciders(graph: Graph) -> list[Layer]:
    """A decision after the last float is an output of integers, which has a rule of its own."""
    last = max((x.position for x in graph.layers.values() if x.outputs), default=0)
    return [
        layer
        for layer in graph.layers.values()
        if layer.role in (Role.RANK, Role.COMPARE)
        and layer.op.lower() not in _NEVER_CLOSE
        and layer.position < last
    ]


def _unseen(bench: Bench, plan: Plan, deciders: Collection[str], factor: float) -> float:
    """Estimate how much more squared error a plan's flips give than they did on this data."""
    batches = range(0, len(bench.data), math.ceil(len(bench.data) / _MOST_BATCHES))
    seen, many = Comparison(bench.heads), Comparison(bench.heads)
    wide = bench.only((), plan.replacements)
    for index in bench.progress(batches, "Looking for close calls"):
        exact, narrow = _Scores(deciders), _Scores(deciders)
        bench.probe(wide, [index], False, exact)
        bench.probe(plan, [index], observer=narrow)
        for comparison, way in ((seen, 1.0), (many, factor), (many, -factor)):
            observer = _Exaggerated(exact, narrow, way)
            bench.compare(comparison, wide, [index], False, observer, None, None)
    return max(0.0, many.result().error ** 2 / factor - seen.result().error ** 2)


class _Scores(Observer):
    """Keeps what some layers read and write, call by call."""

    def __init__(self, layers: Collection[str]) -> None:
        self._layers = layers
        self.seen: dict[tuple[str, str], list[Tensor]] = defaultdict(list)

    def read(self, layer: str, port: Port, value: Tensor) -> Tensor:
        if layer in self._layers:
            self.seen[layer, port.tensor].append(value.clone())
        return value

    write = read


class _Exaggerated(Observer):
    """Decides on scores that are further off, and hands on the exact scores of the winners."""

    def __init__(self, exact: _Scores, narrow: _Scores, factor: float) -> None:
        self._factor = factor
        self._pairs = {
            place: zip(values, narrow.seen[place], strict=False)
            for place, values in exact.seen.items()
        }

    def read(self, layer: str, port: Port, value: Tensor) -> Tensor:
        if not (pair := self._next(layer, port, value)):
            return value
        exact, narrow = pair
        further = exact.lerp(narrow.to(exact.dtype), self._factor)
        return further.where(further.isfinite() & (exact > MASKED_SCORE), exact)

    def write(self, layer: str, port: Port, value: Tensor) -> Tensor:
        pair = self._next(layer, port, value)
        return pair[0].clone() if pair else value

    def _next(self, layer: str, port: Port, now: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return this call's exact and narrow values, unless the runs have parted."""
        pair = next(self._pairs.get((layer, port.tensor), iter(())), None)
        return pair if pair and all(value.shape == now.shape for value in pair) else None
