"""Tighten a plan until it passes the gates, which the sweep's estimates know nothing of."""

from collections.abc import Sequence
from dataclasses import replace

from precaudit.audit.bench import Bench
from precaudit.audit.gates.judge import Judge
from precaudit.audit.hazards.hazard import Hazard
from precaudit.audit.overrides import Overrides
from precaudit.audit.planning import choose_plan
from precaudit.audit.sensitivity import Sweep, sweep_layers
from precaudit.models.plan import Plan

GATE_MARGIN = 0.7  # of each limit, so that the plan holds on other samples too
_ROUNDS = 8
_LOOSEST_BUDGET = 0.1


def steer(
    bench: Bench, judge: Judge, hazards: Sequence[Hazard], overrides: Overrides
) -> tuple[Bench, Sweep, Plan]:
    """Plan for half the last plan's error until the gates hold with a margin.

    Returns the plan with the bench and the sweep of the budget that gave it. If no round has the
    margin, that is the first plan within the limits, or else the last one.
    """
    rounds = []
    for _ in range(_ROUNDS):
        sweep = sweep_layers(bench, hazards)
        plan = choose_plan(bench, hazards, overrides, sweep)
        trial = judge.trial(plan, "Verifying a plan")
        if (load := judge.load(trial)) <= GATE_MARGIN:
            return bench, sweep, plan
        rounds.append((load, (bench, sweep, plan)))
        if plan.keep >= bench.choices - overrides.narrow:
            break
        error = max(measurement.load(1.0) for measurement in trial.measurements.values())
        budget = min(error / 2, bench.options.max_error / 2, _LOOSEST_BUDGET)
        bench = replace(bench, options=replace(bench.options, max_error=budget))
    return next((found for load, found in rounds if load <= 1), rounds[-1][1])
