"""The sweep: how far the outputs move when one layer alone is narrow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from precaudit.audit.bench import Bench
from precaudit.audit.bisection import Bisector, Trial, split
from precaudit.audit.cut import Frontier
from precaudit.audit.estimates import Estimates, Site, estimate
from precaudit.audit.hazards.hazard import Hazard, kept_by, replacements_of
from precaudit.models.graph import Layer, reach
from precaudit.models.observer import Role

ALWAYS_MEASURED = 5
_BLIND_GROUPS = 16
_MOST_BATCHES, _STEERING_BATCHES = 8, 4
_NEAR_THE_BUDGET = 0.7
_ENOUGH_OUTPUTS = 512  # numbers: with fewer, one random vector says too little


@dataclass(frozen=True)
class Sensitivity:
    """The relative output error with only this layer narrow: `measured` by a run, or estimated.

    `flushing` estimates the error from flushing the subnormals that it reads and writes.
    """

    error: float
    measured: bool = False
    flushing: float | None = None


@dataclass
class Sweep:
    batches: Sequence[int]
    estimates: Estimates
    frontier: Frontier
    layers: dict[str, Sensitivity]

    def learn(self, trials: Sequence[Trial]) -> None:
        """Take a single layer's trial as its sensitivity, and share out a group's as estimates."""
        for trial in trials:
            share = trial.measurement.error / math.sqrt(len(trial.layers))
            for name in self.layers.keys() & set(trial.layers):
                if len(trial.layers) == 1:
                    self.layers[name] = replace(self.layers[name], error=share, measured=True)
                elif not self.layers[name].measured and self.layers[name].error < share:
                    self.layers[name] = replace(self.layers[name], error=share)


def sweep_layers(bench: Bench, hazards: Sequence[Hazard]) -> Sweep:
    """Estimate every layer, then run the top ones and those that no gradient reaches."""
    graph, options = bench.profile.graph, bench.options
    batches, replacements = choose_batches(bench, hazards), replacements_of(hazards)
    estimates, frontier = _estimate(bench, hazards, batches)
    flush = options.flush_modes[0]
    sensitivities = {
        name: Sensitivity(
            math.sqrt(sum(estimates.squared(site, flush) for site in sites(layer))),
            flushing=math.sqrt(sum(estimates.flushing.get(site, 0.0) for site in sites(layer))),
        )
        for name, layer in graph.layers.items()
    }
    for name, error in _beyond_gradients(bench, hazards).items():
        sensitivities[name] = replace(
            sensitivities[name], error=max(error, sensitivities[name].error)
        )
    sweep = Sweep(batches, estimates, frontier, sensitivities)

    ranked = sorted(bench.choices & graph.layers.keys(), key=lambda n: (-sensitivities[n].error, n))
    bisector = Bisector(bench, frontier, batches, replacements, flush)
    exact = options.sweep == "exact"
    alone = ranked if exact else ranked[:ALWAYS_MEASURED]
    blind, above = ([], []) if exact else _blind_groups(bench, estimates, hazards)
    trials = bisector.try_out([*above, *blind, *([name] for name in alone)], "Measuring layers")
    sweep.learn(trials[len(above) :])
    settled = kept_by(hazards)
    sweep.learn(bisector.blame([trial for trial in trials if settled.isdisjoint(trial.layers)]))
    return sweep


def sites(layer: Layer) -> list[Site]:
    """Return the places at which a layer rounds when it alone is narrow."""
    reads = [Site(layer.name, port.tensor, False) for port in layer.inputs if not port.fixed]
    writes = [Site(layer.name, port.tensor, True) for port in layer.outputs if not port.fixed]
    return reads if layer.exact else reads + writes


def _estimate(
    bench: Bench, hazards: Sequence[Hazard], batches: Sequence[int]
) -> tuple[Estimates, Frontier]:
    """Look at further batches where rounding is near the budget, so that estimates shape a plan."""
    options, replacements = bench.options, replacements_of(hazards)

    def frontier_of(estimates: Estimates) -> Frontier:
        flush = any(options.flush_modes)
        frontier = Frontier(bench.profile.graph, estimates, flush, options.max_error)
        frontier.emphasis = max(m.emphasis for m in bench.all_narrow().values())
        return frontier

    estimates = estimate(bench, batches, replacements)
    frontier = frontier_of(estimates)
    further = [k for k in _spread(len(bench.data), _STEERING_BATCHES) if k not in batches]
    holds = all(bench.load(m) <= m.margin for m in bench.all_narrow().values())
    if further and not holds and sum(frontier.predict(kept_by(hazards))) > _NEAR_THE_BUDGET**2:
        estimates = estimate(bench, further, replacements, earlier=estimates)
        frontier = frontier_of(estimates)
    return estimates, frontier


def _spread(count: int, wanted: int) -> list[int]:
    """Pick batches evenly, and no more than half, so that a plan is measured on others too."""
    wanted = min(wanted, (count + 1) // 2)
    return [k * count // wanted for k in range(wanted)]


def _beyond_gradients(bench: Bench, hazards: Sequence[Hazard]) -> Mapping[str, float]:
    """A layer that begins a fault, or overflows in it, is taken to share its measured effect."""
    layers = bench.profile.graph.layers
    found: dict[str, float] = {}
    for hazard in hazards:
        fault = hazard.finding
        if hazard.keep and fault.severity == "error" and fault.effect:
            overflowing = (
                name
                for name in hazard.keep & layers.keys()
                if any(bench.profile.statistics(s.tensor).overflowing for s in sites(layers[name]))
            )
            share = fault.effect / math.sqrt(len(fault.layers))
            found |= dict.fromkeys([*fault.layers, *overflowing], share)
    return found


def choose_batches(bench: Bench, hazards: Sequence[Hazard]) -> list[int]:
    """A few batches: those that show a fault or reach a new layer, and enough for an estimate."""
    profile, count = bench.profile, len(bench.data)
    faults = [hazard.batch for hazard in hazards if hazard.keep and hazard.batch is not None]
    chosen = dict.fromkeys([*faults[:1], profile.masked_row_batch])
    chosen.pop(None, None)
    outputs = sum(edge.elements for edge in profile.graph.edges.values() if edge.is_output)
    wanted = min(math.ceil(_ENOUGH_OUTPUTS * count / max(outputs, 1)), _MOST_BATCHES)
    if len(firsts := sorted(set(profile.first_batch.values()))) > 1:
        chosen |= dict.fromkeys(firsts[:_MOST_BATCHES])
    for batch in (even := _spread(count, wanted)):
        if len(chosen) < len(even):
            chosen[batch] = None
    return sorted(batch for batch in chosen if batch is not None)


def _blind_groups(
    bench: Bench, estimates: Estimates, hazards: Sequence[Hazard]
) -> tuple[list[Sequence[str]], list[Sequence[str]]]:
    """Return groups of the layers that gradients miss, and one of those that they see in part."""
    graph, free = bench.profile.graph, bench.choices - kept_by(hazards)
    blind = [layer for name, layer in graph.layers.items() if name in estimates.blind]
    dark = [x.name for x in blind if x.name in free and not x.exact and x.role is not Role.COMPARE]
    rest = free.difference(dark)
    above = [x.name for x in graph.in_order(reach(blind, graph.producers)) if x.name in rest]
    return split(dark, min(len(dark), _BLIND_GROUPS)), [above] if above else []
