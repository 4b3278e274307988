"""A plan's keep list as connected regions, each with its reason and its evidence."""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from precaudit.audit.bench import Bench
from precaudit.audit.close_calls import CLOSE_CALLS
from precaudit.audit.cost import premium
from precaudit.audit.finding import Finding
from precaudit.audit.hazards.hazard import Hazard, names
from precaudit.audit.overrides import Overrides
from precaudit.audit.sensitivity import Sweep
from precaudit.models.graph import Graph, components
from precaudit.models.model import Pin
from precaudit.models.plan import Plan

ROUNDING = "rounding error"


@dataclass(frozen=True)
class Region:
    """Kept layers with no narrow tensor between them.

    `cost` is the share of the plan's estimated time that keeping them adds, casts included.
    `error_without` estimates the plan's error with them narrow; where a finding names a layer of
    the region, it starts from that finding's measured effect.
    """

    layers: tuple[str, ...]
    reason: str
    cost: float
    error_without: float | None


def priced_parts(
    graph: Graph, plan: Plan, kept: Set[str]
) -> Iterator[tuple[tuple[str, ...], float]]:
    """Split those of the `kept` layers that ran into connected parts, each with its premium."""
    layers = [graph.layers[name] for name in kept & graph.layers.keys()]
    parts = [names(part) for part in components(layers, graph.neighbours)]
    return zip(parts, premium(graph, plan, parts), strict=True)


def find_regions(
    bench: Bench,
    plan: Plan,
    hazards: Sequence[Hazard],
    findings: Sequence[Finding],
    overrides: Overrides,
    sweep: Sweep | None = None,
) -> list[Region]:
    graph = bench.profile.graph
    error = bench.measure(plan, bench.options.flush_modes[0], "Verifying a plan").error
    least, required = plan.keep, overrides.required(hazards)
    if sweep and required and least != required:
        least = sweep.frontier.cheapest(math.inf, required, overrides.narrow)
    regions = []
    for layers, cost in priced_parts(graph, plan, plan.keep):
        causes = [hazard for hazard in hazards if not hazard.keep.isdisjoint(layers)]
        faults = [f for f in findings if f.severity == "error" and set(f.layers) & set(layers)]
        if causes:
            reason = causes[0].reason + f", and {ROUNDING}" * (not least.issuperset(layers))
        elif faults and "rounding" not in faults[0].kind:
            reason = faults[0].kind
        else:
            reason = "asked for with --keep" if overrides.keep.intersection(layers) else ROUNDING
        added = _added_error(bench, plan, sweep, layers, bool(causes)) if sweep else 0.0
        for fault in (*faults, *(h.finding for h in causes if h.finding.kind == CLOSE_CALLS)):
            inside = len(set(fault.layers).intersection(layers)) / len(fault.layers)
            added = max(added, (fault.effect or 0) ** 2 * inside)
        without = math.sqrt(error**2 + added) if sweep or added else None
        regions.append(Region(layers, reason, cost, without))
    if unseen := sorted(plan.keep - graph.layers.keys()):
        regions.append(Region(tuple(unseen), Pin.UNENTERED.value, 0.0, None))
    return regions


def _added_error(
    bench: Bench, plan: Plan, sweep: Sweep, layers: Sequence[str], is_hazard: bool
) -> float:
    """Neighbours round the same tensors, so the layers' own squared errors are not added up."""
    added = max(sweep.layers[name].error for name in layers) ** 2
    if math.isfinite(unit := bench.options.max_error / sweep.frontier.emphasis):
        return max(added * is_hazard, sweep.frontier.added(plan.keep, layers) * unit**2)
    return added
