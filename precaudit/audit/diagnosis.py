"""Findings for the faults that stay in range, which only the sweep and the planner bring out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from precaudit.audit.bench import Bench
from precaudit.audit.finding import Finding, count, number
from precaudit.audit.hazards.hazard import Effect, Hazard, kept_by, names, replacements_of
from precaudit.audit.hazards.overflows import roles_after
from precaudit.audit.measurement import percent
from precaudit.audit.sensitivity import Sweep, sites
from precaudit.models.graph import Graph, Layer, components, reach
from precaudit.models.observer import Role
from precaudit.models.plan import Plan
from precaudit.numerics.formats import Format

_MAY_BE_FLUSHED = "and some hardware flushes such values to zero."
_FLUSH_CURE = "Keep these layers in FP32, or pass --subnormals keep if the target keeps them."
_MOST_TRIALS = 6
_FEWEST_STEPS = 16
_CANCELS = 16  # a sum this many times smaller than its terms has lost four bits


@dataclass(frozen=True)
class _Cause:
    kind: str
    layer: Layer
    message: str
    cure: str


def diagnose(bench: Bench, hazards: Sequence[Hazard], sweep: Sweep, plan: Plan) -> list[Finding]:
    findings = list(_sensitive_regions(bench, hazards, sweep, plan))
    explained = any(f.severity == "error" for f in (*findings, *(h.finding for h in hazards)))
    findings += _subnormals(bench, hazards, sweep, plan, findings)
    failed = [m for m in bench.all_narrow().values() if bench.load(m) > 1]
    if failed and not explained and all(finding.severity != "error" for finding in findings):
        layers = bench.profile.graph.layers
        worst = max(layers, key=lambda name: (not layers[name].exact, sweep.layers[name].error))
        message = (
            f"No one layer is at fault: {bench.options.format}'s rounding adds up to "
            f"{failed[0].summary(bench.options.max_error)}. This layer adds the most."
        )
        cure = "Keep the regions that the plan lists."
        findings.append(Finding("rounding", "error", (worst,), message, cure, failed[0].error))
    return findings


def _sensitive_regions(
    bench: Bench, hazards: Sequence[Hazard], sweep: Sweep, plan: Plan
) -> Iterator[Finding]:
    """Report the regions that the plan keeps for their error, if one alone breaks the budget."""
    graph, required = bench.profile.graph, kept_by(hazards)
    known = {name for h in hazards if h.finding.severity == "error" for name in h.keep | h.reaches}
    kept = [layer for name, layer in graph.layers.items() if name in plan.keep]
    groups: dict[tuple[str, str], list[tuple[_Cause, Sequence[Layer]]]] = {}
    for region in components(kept, graph.neighbours):
        chosen = [layer for layer in region if layer.name not in required]
        if chosen and known.isdisjoint(names(region)):
            worst = max(chosen, key=lambda x: sweep.frontier.alone(x.name))
            if sweep.frontier.alone(worst.name) > 0.5 or _is_unrolled_loop(graph, region):
                cause = _cause(bench, sweep, worst, chosen)
                groups.setdefault((cause.kind, cause.layer.op), []).append((cause, chosen))
    batches = [max(bench.all_narrow().values(), key=bench.load).worst_batch, *sweep.batches[:1]]
    for members in list(groups.values())[:_MOST_TRIALS]:
        layers = [layer.name for _, region in members for layer in region]
        effect = Effect.of(bench, layers, batches, replacements_of(hazards))
        first = members[0][0]
        if effect.severity == "error":
            origins = names(cause.layer for cause, _ in members)
            message = f"{first.message} {effect.words}"
            yield Finding(
                first.kind, "error", origins, message, first.cure, effect.measurement.error
            )


def _cause(bench: Bench, sweep: Sweep, worst: Layer, region: Sequence[Layer]) -> _Cause:
    graph, format = bench.profile.graph, bench.options.format
    message = f"The outputs depend on finer detail here than {format} holds."
    return (
        _underflow(bench, sweep, worst)
        or _state_drift(graph, format, worst, region)
        or _cancellation(bench, region)
        or _ties(graph, format, worst, region)
        or _Cause("amplified-rounding", worst, message, "Keep this region in FP32.")
    )


def _underflow(bench: Bench, sweep: Sweep, worst: Layer) -> _Cause | None:
    graph, format, statistics = bench.profile.graph, bench.options.format, bench.profile.statistics
    flush = any(bench.options.flush_modes)
    site = max(sites(worst), key=lambda site: sweep.estimates.squared(site, flush))
    seen = statistics(site.tensor)
    tiny = seen.share(seen.subnormal + seen.vanishing)
    rounding = sweep.estimates.squared(site, flush=False)
    flushing = flush and sweep.estimates.flushing.get(site, 0.0) > rounding
    if tiny > 0.25 or flushing:
        what = f"the weight {site.tensor}" if graph.edges[site.tensor].is_weight else "a tensor"
        if flushing and math.sqrt(rounding) < bench.options.max_error / 2:
            message = f"{percent(tiny)} of {what} is subnormal in {format}, {_MAY_BE_FLUSHED}"
            return _Cause("flush-to-zero", worst, message, _FLUSH_CURE)
        message = (
            f"{percent(tiny)} of {what} lies below {format}'s smallest normal, "
            f"{number(format.smallest_normal)}, where values lose their digits or become zero."
        )
        return _Cause("underflow", worst, message, "Keep it in FP32, or rescale the values.")
    return None


def _state_drift(
    graph: Graph, format: Format, worst: Layer, region: Sequence[Layer]
) -> _Cause | None:
    onward = reach(graph.consumers(worst), graph.consumers)
    if worst in onward or _is_unrolled_loop(graph, region):
        cycle = graph.in_order(onward & reach([worst], graph.producers))
        update = next((layer for layer in (worst, *cycle) if not layer.exact), worst)
        message = f"A loop's state is rounded to {format} at every step, and the error builds up."
        return _Cause("state-drift", update, message, "Keep the state and its update in FP32.")
    return None


def _cancellation(bench: Bench, region: Sequence[Layer]) -> _Cause | None:
    format, statistics = bench.options.format, bench.profile.statistics

    def shrinkage(layer: Layer) -> float:
        before, after = (
            [math.hypot(seen.mean, seen.std) for seen in (statistics(p.tensor) for p in ports)]
            for ports in (layer.inputs, layer.outputs)
        )
        return max(before) / max(after) if before and any(after) else 0.0

    difference = max((x for x in region if x.role is Role.ADD), key=shrinkage, default=None)
    if difference and shrinkage(difference) > _CANCELS:
        message = (
            f"The result is {number(shrinkage(difference))} times smaller than the values that it "
            f"is the difference of, so their rounding in {format} swamps it."
        )
        return _Cause(
            "cancellation", difference, message, "Keep both operands and the difference in FP32."
        )
    return None


def _ties(graph: Graph, format: Format, worst: Layer, region: Sequence[Layer]) -> _Cause | None:
    if Role.RANK in roles_after(graph, region, {Role.VIEW, Role.MOVE, Role.PICK}):
        message = (
            f"Scores that differ become equal in {format}, which reorders the ranking after them."
        )
        scorers = (x for x in reversed(region) if not x.exact and x.role is not Role.RANK)
        scorer = next((x for x in scorers if x.outputs), worst)
        return _Cause("ties", scorer, message, "Keep the last activation and the ranking in FP32.")
    return None


def _is_unrolled_loop(graph: Graph, region: Sequence[Layer]) -> bool:
    """Unlike the blocks along a residual stream, a loop's steps bring no weights of their own."""
    steps = sum(layer.role is Role.ADD for layer in region)
    if steps < _FEWEST_STEPS:
        return False
    span = list(graph.layers.values())[region[0].position : region[-1].position + 1]
    weights = {p.tensor for x in span for p in x.inputs if graph.edges[p.tensor].is_weight}
    return len(weights) < steps / 4


def _subnormals(
    bench: Bench, hazards: Sequence[Hazard], sweep: Sweep, plan: Plan, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    """One line on flush-to-zero: a note, unless flushing was measured to matter."""
    graph, format = bench.profile.graph, bench.options.format
    tiny = [
        edge
        for name, edge in graph.edges.items()
        if (seen := bench.profile.statistics(name)).subnormal or seen.vanishing
    ]
    if not tiny or any(finding.kind in ("underflow", "flush-to-zero") for finding in earlier):
        return
    risks = {name: each.flushing or 0.0 for name, each in sweep.layers.items()}
    worst = max(risks, key=risks.__getitem__)
    limit = 0.25 * bench.options.max_error
    risky = [name for name in risks if risks[name] > limit and name not in kept_by(hazards)]
    if risky and any(bench.options.flush_modes):
        effect = Effect.of(bench, risky, sweep.batches, replacements_of(hazards))
        message = f"Values below {number(format.smallest_normal)} matter here, {_MAY_BE_FLUSHED}"
        yield Finding(
            "flush-to-zero",
            effect.severity,
            tuple(risky),
            f"{message} {effect.words}",
            _FLUSH_CURE,
            effect.measurement.error,
        )
        return
    weights = sum(edge.is_weight for edge in tiny)
    errors = [
        bench.measure(plan, flush, "Verifying a plan").error for flush in bench.options.flush_modes
    ]
    amounts = {"weight": weights, "activation": len(tiny) - weights}
    holders = " and ".join(count(amount, noun) for noun, amount in amounts.items() if amount)
    message = f"Subnormals in {holders}"
    if len(errors) == 2:
        kept, flushed = map(percent, errors)
        moved = f"at {kept}" if kept == flushed else f"from {kept} to {flushed}"
        message += f"; flushing {'leaves' if kept == flushed else 'takes'} the error {moved}"
    yield Finding("subnormals", "note", (worst,), f"{message}.")
