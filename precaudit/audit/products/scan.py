"""The method for a format that only products take, step by step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from precaudit.audit.bench import Bench
from precaudit.audit.close_calls import find_close_calls
from precaudit.audit.cost import price
from precaudit.audit.gates.judge import Judge
from precaudit.audit.gates.steering import steer
from precaudit.audit.hazards.hazard import Hazard
from precaudit.audit.hazards.table import find_hazards, findings_of
from precaudit.audit.layers import layer_results
from precaudit.audit.overrides import Overrides, resolve
from precaudit.audit.planning import plan_keeping, verify
from precaudit.audit.products.calibration import calibrate, left_out
from precaudit.audit.products.findings import clipping, nothing_quantised, rounding, small_operands
from precaudit.audit.products.noise import measure_noise
from precaudit.audit.products.search import Search
from precaudit.audit.products.sweep import binding_errors, sweep_products
from precaudit.audit.regions import ROUNDING, Region, find_regions
from precaudit.audit.result import Outcome, Result
from precaudit.audit.sensitivity import Sensitivity, choose_batches
from precaudit.models.plan import Plan, Product
from precaudit.numerics.formats import FP32
from precaudit.numerics.scheme import Scheme

_BASE_SHARE = 0.5  # of the budget, which leaves three quarters of its square to the products


def scan_products(bench: Bench, judge: Judge, scheme: Scheme, result: Result) -> Result:
    """Plan the base, and then quantise as many of the products that it leaves narrow as hold."""
    products = calibrate(bench, scheme)
    overrides = resolve(bench.options, bench.choices, bench.model.modules, dict(products))
    around = replace(bench, options=bench.options.for_storage())
    hazards = [] if scheme.base == FP32 else find_hazards(around)
    batches = choose_batches(bench, hazards)
    choose = partial(_choose, bench, around, judge, scheme, products, overrides, batches)
    plan, search, full, sensitivities = choose(hazards)
    planned = Outcome.of(bench, plan, "Verifying a plan")
    while close_calls := find_close_calls(bench, plan, planned.error, overrides.narrow):
        hazards.append(close_calls)
        plan, search, *_ = choose(hazards)
        planned = Outcome.of(bench, plan, "Verifying a plan")
    all_narrow = Outcome.of(bench, full, "Measuring all-narrow", until_failure=True)
    noise = measure_noise(bench, scheme, dict(products), batches[0])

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
        frontier=search.frontier(),
        gates=judge.gates(judge.trial(plan, "Verifying a plan"), planned.cost),
    )


def _choose(
    bench: Bench,
    around: Bench,
    judge: Judge,
    scheme: Scheme,
    products: tuple[Product, ...],
    overrides: Overrides,
    batches: Sequence[int],
    hazards: Sequence[Hazard],
) -> tuple[Plan, Search, Plan, Mapping[str, Sensitivity]]:
    """Return a plan and its search, its base with every product, and what each product causes."""
    sensitivities: Mapping[str, Sensitivity] = {}
    for base in _bases(around, judge, hazards, overrides, batches):
        full = replace(base, scheme=scheme, products=products)
        sensitivities = sensitivities or sweep_products(bench, full, batches)
        allowed = tuple(product for product in products if product.layer not in overrides.above)
        errors = binding_errors(bench, full, batches, sensitivities)
        search = Search(bench, judge, replace(full, products=allowed), errors, overrides.narrow)
        found = search.best()
        if found and (found == search.full or not _crowds_out(bench, base, found)):
            break
    return found or search.least(), search, full, sensitivities


def _bases(
    bench: Bench,
    judge: Judge,
    hazards: Sequence[Hazard],
    overrides: Overrides,
    batches: Sequence[int],
) -> Iterator[Plan]:
    """Yield the least that the hazards allow if that looks enough, and then a plan in earnest."""
    if bench.options.format == FP32:
        yield Plan(FP32, overrides.required(hazards))
        return
    least = plan_keeping(bench, hazards, overrides.required(hazards))
    glance = len(batches) > 1 and bench.load(bench.probe(least, batches[:1])) <= _BASE_SHARE / 4
    if glance or bench.load(bench.probe(least, batches)) <= _BASE_SHARE:
        yield least
    tighter = replace(bench.options, max_error=_BASE_SHARE * bench.options.max_error)
    yield steer(replace(bench, options=tighter), judge, hazards, overrides)[2]


def _crowds_out(bench: Bench, base: Plan, plan: Plan) -> bool:
    """Whether a base takes more than its share after all, as a plan's worst batch would show."""
    sign = bench.probe(base, [verify(bench, plan)[1].worst_batch])
    return bench.load(sign) > _BASE_SHARE and bench.load(verify(bench, base)[1]) > _BASE_SHARE


def _wide_products(bench: Bench, plan: Plan, every: Plan, above: Sequence[str]) -> Iterator[Region]:
    """Around an FP32 base, the products that are not quantised are all that a plan keeps."""
    if above:
        ours, best = (price(bench.profile.graph, each).speedup for each in (plan, every))
        yield Region(tuple(above), ROUNDING, 1 - ours / best, None)
