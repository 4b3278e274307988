"""Choose a base, and then as many of the products that it leaves narrow as hold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from precaudit.audit.bench import Bench
from precaudit.audit.gates.judge import Judge
from precaudit.audit.gates.steering import steer
from precaudit.audit.hazards.hazard import Hazard
from precaudit.audit.overrides import Overrides
from precaudit.audit.planning import plan_keeping, verify
from precaudit.audit.products.search import Search
from precaudit.audit.products.sweep import binding_errors, sweep_products
from precaudit.audit.result import FrontierPoint
from precaudit.audit.sensitivity import Sensitivity, choose_batches
from precaudit.models.plan import Plan, Product
from precaudit.numerics.formats import FP32

_BASE_SHARE = 0.5  # of the budget, which leaves three quarters of its square to the products


class Choice(NamedTuple):
    plan: Plan
    frontier: tuple[FrontierPoint, ...]
    full: Plan  # the plan's base with every product
    sensitivities: Mapping[str, Sensitivity]


def choose(
    bench: Bench,
    judge: Judge,
    products: tuple[Product, ...],
    overrides: Overrides,
    hazards: Sequence[Hazard],
) -> Choice:
    batches = choose_batches(bench, hazards)
    allowed = tuple(product for product in products if product.layer not in overrides.above)
    sensitivities: Mapping[str, Sensitivity] = {}
    for base in _bases(bench.for_storage(), judge, hazards, overrides, batches):
        full = replace(base, scheme=bench.options.scheme, products=products)
        sensitivities = sensitivities or sweep_products(bench, full, batches)
        errors = binding_errors(bench, full, batches, sensitivities)
        search = Search(bench, judge, replace(full, products=allowed), errors, overrides.narrow)
        found = search.best()
        if found and (found == search.full or not _crowds_out(bench, base, found)):
            break
    return Choice(found or search.least(), search.frontier(), full, sensitivities)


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
