"""Gather what the stages know of each layer."""

import math
from collections.abc import Mapping
from dataclasses import replace

from precaudit.audit.bench import Bench
from precaudit.audit.profile import Range
from precaudit.audit.propagation import Trace, amplification
from precaudit.audit.result import LayerResult, Outcome
from precaudit.audit.sensitivity import Sensitivity
from precaudit.models.graph import Layer
from precaudit.models.plan import Plan


def layer_results(
    bench: Bench,
    plan: Plan,
    narrow: Plan,
    outcome: Outcome,
    sensitivities: Mapping[str, Sensitivity],
) -> tuple[LayerResult, ...]:
    """The errors along the depth are those of the worst batch in `narrow`'s `outcome`."""
    flush, worst = max(outcome.measurements.items(), key=lambda pair: bench.load(pair[1]))
    graph, narrow = bench.profile.graph, bench.on_target(narrow)
    plan = bench.on_target(plan)
    own = accumulated = planned = dict[str, float]()
    for index in bench.progress([worst.worst_batch], "Following the error") if bench.trace else ():
        trace = Trace(bench.model, bench.data[index])
        own, accumulated = trace.own(narrow, flush), trace.accumulated(narrow, flush)
        planned = accumulated if plan == narrow else trace.accumulated(plan, flush)
    amplified = amplification(graph, accumulated, bench.options.format)
    return tuple(
        replace(
            profiled(bench, plan, layer),
            sensitivity=swept.error if swept else None,
            sensitivity_measured=bool(swept and swept.measured),
            flush_sensitivity=swept.flushing if swept else None,
            own_error=own.get(name),
            accumulated_error=accumulated.get(name),
            amplification=amplified.get(name),
            plan_error=planned.get(name),
        )
        for name, layer in graph.layers.items()
        for swept in [sensitivities.get(name)]
    )


def profiled(bench: Bench, plan: Plan, layer: Layer) -> LayerResult:
    """Return what the profile alone says of a layer."""
    ranges = [bench.profile.ranges[port.tensor] for port in layer.outputs] or [Range()]
    highest = max(ranges, key=lambda seen: seen.statistics.peak)
    peak = highest.statistics.peak
    return LayerResult(
        name=layer.name,
        op=layer.op,
        module=bench.model.modules.get(layer.name),
        narrow=plan.narrows(layer) or layer.name in plan.quantised,
        quantised=layer.name in plan.quantised,
        statistics=sum((seen.statistics for seen in ranges[1:]), ranges[0].statistics),
        headroom=bench.options.storage.largest / peak if peak else math.inf,
        peak_sample=highest.peak_sample(bench.data) if peak else None,
    )
