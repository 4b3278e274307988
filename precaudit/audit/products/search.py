"""Find the most multiply-adds that can be quantised within the budget.

Estimates only steer: they fill a knapsack, and measured runs set its allowance.
"""

import math
import sys
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np

from precaudit.audit.bench import Bench
from precaudit.audit.cost import price
from precaudit.audit.gates.judge import Judge
from precaudit.audit.gates.steering import GATE_MARGIN
from precaudit.audit.measurement import Measurement
from precaudit.audit.products.knapsack import Knapsack
from precaudit.audit.result import FrontierPoint
from precaudit.models.plan import Plan

# Of the margin. The products that look best are those whose estimates came out low.
_FIRST_AIM, _AIM, _CLOSE_ENOUGH = 0.95, 0.98, 0.94
_ATTEMPTS, _REFINEMENTS = 12, 2
_CLIFF = 1e6  # a squared strain that tells no distance, as from a fault or a limit of no flips
_WORTH_A_RUN = 0.02  # of the multiply-adds
_STAGE = "Verifying a plan"
_SHARES = (0.25, 0.5, 0.75, 0.9, 1.0)


@dataclass
class Search:
    """Chooses among the products of `full`, which has them all. The `required` are always taken."""

    bench: Bench
    judge: Judge
    full: Plan
    errors: Mapping[str, float]  # what each product alone causes
    required: Set[str]
    _measured: dict[float, Measurement] = field(default_factory=dict)  # by what was spent

    def __post_init__(self) -> None:
        layers = self.bench.profile.graph.layers
        free = [name for name in self.full.quantised if name not in self.required]
        self._knapsack = Knapsack(
            {name: self.errors[name] ** 2 for name in free},
            {name: layers[name].multiply_adds for name in free},
        )

    def best(self) -> Plan | None:
        """Return the plan within the margin that has the most, or None if even the least misses.

        Flushing the base's subnormals seldom matters beside quantising, so it is tried last.
        """
        modes = self.bench.options.flush_modes
        plan = self._search(modes[:1])
        return plan if plan is None or self._strain(plan, modes) <= 1 else self._search(modes)

    def least(self) -> Plan:
        return self._taking(set())

    def frontier(self) -> tuple[FrontierPoint, ...]:
        """Estimate the error at rising shares of the work, between the plans that were measured."""
        known = {0.0: 0.0} | {k: m.error**2 for k, m in self._measured.items() if not m.faults}
        if len(known) < 2:
            return ()
        spends, errors = zip(*sorted(known.items()), strict=True)
        yardstick = self._measured[spends[-1]]
        stretch = yardstick.emphasis / yardstick.margin
        graph, order = self.bench.profile.graph, self._knapsack.order
        work = [0, *accumulate(graph.layers[name].multiply_adds for name in order)]
        points = []
        for count in sorted({int(np.searchsorted(work, share * work[-1])) for share in _SHARES}):
            plan = self._taking({*order[:count]})
            if (spent := self._spent(plan)) <= spends[-1]:
                error = math.sqrt(np.interp(spent, spends, np.maximum.accumulate(errors)))
                points.append(
                    FrontierPoint(error * stretch, error, len(plan.keep), price(graph, plan))
                )
        return tuple(points)

    def _search(self, modes: Sequence[bool]) -> Plan | None:
        plan, found = self.full, None
        low, high = (0.0, 0.0), (math.inf, math.inf)  # what was spent, and its squared strain
        tried, since = set[Plan](), 0
        while plan not in tried and len(tried) < _ATTEMPTS and since <= _REFINEMENTS:
            tried.add(plan)
            strain, spent = self._strain(plan, modes), self._spent(plan)
            if strain > 1:
                high = spent, strain**2
            elif plan == self.full or strain >= _CLOSE_ENOUGH:
                return plan
            else:
                low, found = (spent, strain**2), plan
            since += found is not None
            plan = self._taking(self._knapsack.within(_between(low, high, len(tried))))
            if found and self._share(plan) < self._share(found) + _WORTH_A_RUN:
                break
        return found or (self.least() if self._strain(self.least(), modes) <= 1 else None)

    def _strain(self, plan: Plan, modes: Sequence[bool]) -> float:
        """Measure the share of its margin that the budget or the tightest gate takes."""
        strain = 0.0
        for flush in modes:
            run = self.bench.measure(plan, flush, _STAGE)
            self._measured.setdefault(self._spent(plan), run)
            if (strain := max(strain, self.bench.load(run) / run.margin)) > 1:
                return strain
        if not self.judge.limits_accuracy:
            return strain
        # A cosine or a perplexity moves by the square of the error.
        gates = self.judge.load(self.judge.trial(plan, _STAGE)) / GATE_MARGIN
        return math.sqrt(max(strain**2, gates))

    def _share(self, plan: Plan) -> float:
        return price(self.bench.profile.graph, plan).quantised_multiply_adds

    def _spent(self, plan: Plan) -> float:
        return self._knapsack.spent(plan.quantised)

    def _taking(self, taken: Set[str]) -> Plan:
        wanted = taken | self.required
        return replace(
            self.full, products=tuple(p for p in self.full.products if p.layer in wanted)
        )


def _between(low: tuple[float, float], high: tuple[float, float], tries: int) -> float:
    """Interpolate the allowance that just holds."""
    if math.isinf(high[0]):
        return sys.float_info.max  # for every product but those that fault
    if high[1] > _CLIFF:
        return low[0] + (high[0] - low[0]) / 4
    share = ((_FIRST_AIM if tries == 1 else _AIM) ** 2 - low[1]) / (high[1] - low[1])
    return low[0] + (high[0] - low[0]) * (min(share, 0.5) if tries > 4 else share)
