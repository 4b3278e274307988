"""Find the cheapest plan that is measured to meet the budget. Estimates only steer."""

import math
from collections.abc import Sequence, Set

from precaudit.audit.bench import Bench
from precaudit.audit.bisection import Bisector, excess
from precaudit.audit.cost import price
from precaudit.audit.hazards.hazard import Hazard, replacements_of
from precaudit.audit.measurement import Measurement
from precaudit.audit.overrides import Overrides
from precaudit.audit.result import FrontierPoint
from precaudit.audit.sensitivity import Sweep
from precaudit.models.plan import Plan

_AIM, _CLOSE_ENOUGH = 0.99, 0.96  # of the margin
_ATTEMPTS = 16
_REFINEMENTS = 2
_OTHER_BUDGETS = (0.25, 0.5, 1, 2, 4)


def choose_plan(
    bench: Bench, hazards: Sequence[Hazard], overrides: Overrides, sweep: Sweep
) -> Plan:
    """Return the cheapest plan found within the margin, or else the one that keeps all it may."""
    frontier, graph = sweep.frontier, bench.profile.graph
    required = overrides.required(hazards)
    least = frontier.cheapest(math.inf, required, overrides.narrow)
    aim = _AIM * min(measurement.margin for measurement in bench.all_narrow().values())
    allowance = aim**2 if sum(frontier.predict(least)) > 1.5**2 else math.inf
    passing: list[Plan] = []
    tried: set[frozenset[str]] = set()
    for _ in range(_ATTEMPTS):
        keep = frontier.cheapest(allowance, required, overrides.narrow)
        if passing and (keep in tried or len(passing) > _REFINEMENTS):
            break
        tried.add(keep)
        plan = plan_keeping(bench, hazards, keep)
        flush, measurement = verify(bench, plan)
        load, margin = bench.load(measurement), measurement.margin
        if load <= margin:
            passing.append(plan)
            if keep == least or load >= _CLOSE_ENOUGH * margin:
                break
        if not measurement.faults:
            frontier.emphasis, aim = measurement.emphasis, _AIM * margin
        if load > margin and _find_culprits(bench, sweep, plan, flush, measurement):
            allowance = aim**2
        elif load > 0:
            allowance = sum(frontier.predict(keep)) * max((aim / load) ** 2, 1 / 64)
        else:
            allowance = max(4 * allowance, 1.0)
    widest = plan_keeping(bench, hazards, bench.choices - overrides.narrow)
    return max(passing, key=lambda plan: price(graph, plan).speedup, default=widest)


def other_budgets(
    bench: Bench, plan: Plan, hazards: Sequence[Hazard], overrides: Overrides, sweep: Sweep
) -> tuple[FrontierPoint, ...]:
    """Estimate what smaller and larger budgets would keep, by the measured plan's yardstick."""
    frontier, budget = sweep.frontier, bench.options.max_error
    measured = verify(bench, plan)[1]
    predicted, load = sum(frontier.predict(plan.keep)), bench.load(measured)
    if not (0 < predicted < math.inf and 0 < load < math.inf):
        return ()
    required = overrides.required(hazards)
    points = []
    for scale in _OTHER_BUDGETS:
        allowance = predicted * (scale * measured.margin / load) ** 2
        keep = plan.keep if scale == 1 else frontier.cheapest(allowance, required, overrides.narrow)
        error = measured.error * math.sqrt(sum(frontier.predict(keep)) / predicted)
        cost = price(bench.profile.graph, Plan(plan.format, keep))
        points.append(FrontierPoint(scale * budget, error, len(keep), cost))
    return tuple(points)


def plan_keeping(bench: Bench, hazards: Sequence[Hazard], keep: Set[str]) -> Plan:
    """A constant is replaced only if a layer that it reaches is narrow."""
    exposed = [hazard for hazard in hazards if not hazard.reaches <= keep]
    return Plan(bench.options.format, frozenset(keep), replacements_of(exposed))


def verify(bench: Bench, plan: Plan) -> tuple[bool, Measurement]:
    """Measure a plan under each setting of subnormals until one fails, and return the worst."""
    measured = []
    for flush in reversed(bench.options.flush_modes):
        measurement = bench.measure(plan, flush, "Verifying a plan")
        measured.append((flush, measurement))
        if bench.load(measurement) > measurement.margin:
            break
    return max(measured, key=lambda pair: bench.load(pair[1]) / pair[1].margin)


def _find_culprits(
    bench: Bench, sweep: Sweep, plan: Plan, flush: bool, failed: Measurement
) -> bool:
    """If a plan did far worse than predicted, look for the reason on its worst batch."""
    if not excess(bench.load(failed), *sweep.frontier.predict(plan.keep)):
        return False
    free = bench.choices - plan.keep
    narrow = [name for name in bench.profile.graph.layers if name in free]
    bisector = Bisector(bench, sweep.frontier, [failed.worst_batch], plan.replacements, flush)
    found = bisector.blame(bisector.try_out([narrow] if narrow else [], "Bisecting"))
    sweep.learn(
        [trial for trial in found if not sweep.layers[trial.layers[0]].measured or trial.excess > 1]
    )
    return bool(found)
