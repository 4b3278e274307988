"""The method for a format that only products take, step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from precaudit.audit.bench import Bench
from precaudit.audit.close_calls import find_close_calls
from precaudit.audit.cost import price
from precaudit.audit.gates.judge import Judge
from precaudit.audit.hazards.table import find_hazards, findings_of
from precaudit.audit.layers import layer_results
from precaudit.audit.overrides import resolve
from precaudit.audit.products.calibration import calibrate, left_out
from precaudit.audit.products.choice import choose
from precaudit.audit.products.findings import clipping, nothing_quantised, rounding, small_operands
from precaudit.audit.products.noise import measure_noise
from precaudit.audit.regions import ROUNDING, Region, find_regions
from precaudit.audit.result import Outcome, Result
from precaudit.audit.sensitivity import choose_batches
from precaudit.models.plan import Plan
from precaudit.numerics.formats import FP32
from precaudit.numerics.scheme import Scheme


def scan_products(bench: Bench, judge: Judge, scheme: Scheme, result: Result) -> Result:
    """Plan the base, and then quantise as many of the products that it leaves narrow as hold."""
    products = calibrate(bench, scheme)
    overrides = resolve(bench.options, bench.choices, bench.model.modules, dict(products))
    around = bench.for_storage()
    hazards = [] if scheme.base == FP32 else find_hazards(around)
    plan, frontier, full, sensitivities = choose(bench, judge, products, overrides, hazards)
    while True:
        planned = Outcome.of(bench, plan, "Verifying a plan")
        if not (close_calls := find_close_calls(bench, plan, planned.error, overrides.narrow)):
            break
        hazards.append(close_calls)
        plan, frontier, *_ = choose(bench, judge, products, overrides, hazards)
    all_narrow = Outcome.of(bench, full, "Measuring all-narrow", until_failure=True)
    noise = measure_noise(bench, scheme, dict(products), choose_batches(bench, hazards)[0])

    above = [layer for layer, _ in products if layer not in plan.quantised]
    findings = [*findings_of(hazards), *clipping(bench, full, not all_narrow.passed)]
    if not all_narrow.passed and not all_narrow.worst.faults and full.quantised:
        quantised = {name: sensitivities[name] for name in full.quantised}
        findings.append(rounding(bench, all_narrow.worst, quantised, len(above)))
    findings += [*small_operands(scheme, noise), *left_out(bench.profile.graph, noise, scheme)]
    if not plan.quantised:
        cause = "Every product must stay above it" if products else "No layer can take it"
        findings.append(nothing_quantised(scheme, cause))
    if scheme.base == FP32:
        regions = list(_wide_products(bench, plan, replace(full, keep=frozenset()), above))
    else:
        regions = find_regions(around, plan, hazards, findings, overrides)
    layers = layer_results(bench, plan, full, all_narrow, sensitivities)
    return replace(
        result,
        findings=tuple(findings),
        layers=tuple(replace(layer, product=noise.get(layer.name)) for layer in layers),
        plan=replace(plan, keep=frozenset(name for region in regions for name in region.layers)),
        regions=tuple(regions),
        all_narrow=all_narrow,
        planned=planned,
        frontier=frontier,
        gates=judge.gates(judge.trial(plan, "Verifying a plan"), planned.cost),
    )


def _wide_products(bench: Bench, plan: Plan, every: Plan, above: Sequence[str]) -> Iterator[Region]:
    """Around an FP32 base, the products that are not quantised are all that a plan keeps."""
    if above:
        ours, best = (price(bench.profile.graph, each).speedup for each in (plan, every))
        yield Region(tuple(above), ROUNDING, 1 - ours / best, None)
