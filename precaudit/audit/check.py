"""The gate, step by step. It runs no sweep."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import torch

from precaudit.audit.bench import Bench
from precaudit.audit.close_calls import find_close_calls
from precaudit.audit.cost import Cost, price
from precaudit.audit.drift import check_fit, headroom
from precaudit.audit.finding import Finding
from precaudit.audit.gates.judge import Gates, Judge
from precaudit.audit.layers import profiled
from precaudit.audit.options import Options
from precaudit.audit.origin import Subject, find_origin
from precaudit.audit.products.calibration import calibrate, left_out
from precaudit.audit.products.findings import clipping, nothing_quantised
from precaudit.audit.products.noise import measure_noise
from precaudit.audit.profiling import profile_model
from precaudit.audit.progress import Progress
from precaudit.audit.reference import Reference
from precaudit.audit.regions import Region, priced_parts
from precaudit.audit.result import Gate, Outcome, ProductResult, Result
from precaudit.audit.team import ALONE, Team
from precaudit.audit.worker import verify
from precaudit.data.dataset import Dataset
from precaudit.errors import InputError
from precaudit.models.candidate import Candidate
from precaudit.models.graph import Layer, Recorder
from precaudit.models.model import Model
from precaudit.models.plan import Plan, Product
from precaudit.numerics.devices import true_fp32


@torch.inference_mode(False)
@torch.no_grad()
def check_model(
    model: Model,
    data: Dataset,
    judged: Plan | Candidate,
    name: str | None,
    options: Options,
    gates: Gates,
    mend: str,
    progress: Progress,
    team: Team = ALONE,
    stored: Sequence[Product] = (),
) -> Result:
    """Judge a plan or a candidate, whose file is `name`. `mend` says how to get a new one.

    `stored` has the scales of a candidate's products.
    """
    with true_fp32(model.device), closing(Reference(model, data)) as reference:
        notes = verify(model, None if isinstance(judged, Plan) else judged, data, options, team)
        profile = profile_model(model, data, reference, options, progress, brief=True, team=team)
        bench = Bench(model, data, reference, profile, options, progress, team)
        subject = _subject(bench, judged if name else _all_narrow(bench, notes), name, mend)
        notes += ["Shares of values are the first batch's."] * (len(data) > 1)
        judge = Judge(bench, gates)
        trial = judge.trial(subject.plan, "Measuring", subject.candidate)
        outcome = Outcome(trial.measurements, _cost(bench, subject), options.max_error)
        verdicts = (*judge.gates(trial, outcome.cost), *_loading(subject))
        accurate = outcome.passed and judge.load(trial) <= 1 + 1e-9
        causes = [] if accurate else list(_causes(bench, subject, outcome, mend))
        plan = _plan_of(bench, subject, stored)
        narrow = profile.graph.layers.keys() - plan.keep
        risks = [*_nothing_narrow(subject), *(headroom(bench, plan, narrow) if accurate else ())]
        if accurate and (close_calls := find_close_calls(bench, plan, outcome.error)):
            risks.append(close_calls.finding)
        products: Mapping[str, ProductResult] = {}
        if options.scheme:
            scales = dict(calibrate(bench, options.scheme))
            scales |= plan.quantised
            # A converter may have rescaled an operand, so that the original's peak says nothing.
            if not (subject.candidate and accurate):
                risks += clipping(bench, plan, not accurate)
            if not subject.candidate:
                risks += left_out(profile.graph, scales, options.scheme)
            products = measure_noise(bench, options.scheme, scales, 0)
    layers = (profiled(bench, plan, layer) for layer in profile.graph.layers.values())
    return replace(
        Result.of(bench, (*notes, *gates.notes)),
        findings=(*causes, *risks),
        layers=tuple(replace(layer, product=products.get(layer.name)) for layer in layers),
        plan=plan,
        regions=tuple(_regions(subject)),
        all_narrow=None if name else outcome,
        planned=outcome,
        gates=verdicts,
        job="check",
        candidate=name,
    )


def _all_narrow(bench: Bench, notes: Sequence[str]) -> Plan:
    """All-narrow must not pass because most of the model had to stay above the format."""
    graph, format, scheme = bench.profile.graph, bench.options.format, bench.options.scheme
    products = calibrate(bench, scheme) if scheme else ()
    plan = Plan(bench.options.storage, scheme=scheme, products=products)
    workers = [layer for layer in graph.layers.values() if layer.multiply_adds]
    stuck = [x for x in workers if (x.name not in plan.quantised if scheme else x.fixed)]
    if scheme and not workers:
        raise InputError(f"{bench.model.name} has no matmul or convolution to run in {format}.")
    if 2 * sum(layer.multiply_adds for layer in stuck) > graph.multiply_adds:
        ops = ", ".join(sorted({layer.op for layer in stuck}))
        raise InputError(
            f"Most of {bench.model.name}'s work ({ops}) cannot run in {format}, so there is no "
            f"all-{format} model to judge. Give a candidate. {' '.join(notes)}".strip()
        )
    return plan


def _subject(bench: Bench, judged: Plan | Candidate, name: str | None, mend: str) -> Subject:
    graph = bench.profile.graph
    if isinstance(judged, Plan):
        check_fit(bench, judged, name or "The plan", mend)
        narrow = [k for k, x in graph.layers.items() if judged.narrows(x) or k in judged.quantised]
        return Subject(name, judged, None, graph, narrow)
    # Each layer of the original that a batch is the first to reach may be narrow in the candidate.
    recorder, plan = Recorder(judged.weights), Plan(bench.options.storage)
    for batch in sorted({0, *bench.profile.first_batch.values()}):
        bench.probe(
            plan,
            [batch],
            bench.options.flush_modes[0],
            recorder,
            judged,
            lambda _, outputs: recorder.returned(output.tensor for output in outputs.values()),
        )
    narrow = [layer for layer in recorder.graph.layers if layer in judged.narrow]
    products = tuple(Product(name, (None, None)) for name in sorted(judged.quantised))
    plan = replace(plan, scheme=bench.options.scheme, products=products)
    return Subject(name, plan, judged, recorder.graph, narrow)


def _casts(subject: Subject) -> frozenset[str]:
    return frozenset(subject.candidate.casts if subject.candidate else ())


def _own_plan(subject: Subject) -> Plan:
    """Return the plan that the subject amounts to, on its own graph."""
    wide = {name for name, layer in subject.graph.layers.items() if subject.plan.narrows(layer)}
    return subject.without(wide.difference(subject.narrow, subject.plan.quantised))


def _plan_of(bench: Bench, subject: Subject, stored: Sequence[Product] = ()) -> Plan:
    """Return the plan that it amounts to on the original, whose layers a converter may rename."""
    if not subject.candidate:
        return subject.plan
    own, layers = _own_plan(subject), bench.profile.graph.layers
    twins = {name: _twin(subject, layer) for name, layer in layers.items()}
    keep = (
        name for name, twin in twins.items() if (twin in own.keep if twin else not subject.narrow)
    )
    scales = {**own.quantised, **dict(stored)}
    products = (Product(name, scales[twin]) for name, twin in twins.items() if twin in scales)
    return replace(own, keep=frozenset(keep), products=tuple(products))


def _twin(subject: Subject, layer: Layer) -> str:
    """Name the candidate's layer of the same name, or else the one that writes the same tensor."""
    graph = subject.graph
    written = (graph.edges.get(port.tensor) for port in layer.outputs)
    twin = graph.layers.get(layer.name) or next((edge.producer for edge in written if edge), None)
    if twin and layer.multiply_adds and twin.name in _casts(subject):
        twin = next(iter(graph.producers(twin)), twin)
    return twin.name if twin else ""


def _cost(bench: Bench, subject: Subject) -> Cost:
    """A file's casts are the price of its plan, and are not among its layers."""
    plan, casts = _own_plan(subject), _casts(subject) & subject.graph.layers.keys()
    cost = price(subject.graph, plan)
    if subject.candidate and plan.scheme:  # its graph shows no weight that is stored in FP8
        alike = price(bench.profile.graph, _plan_of(bench, subject))
        cost = replace(
            cost, weight_bytes=alike.weight_bytes, fp32_weight_bytes=alike.fp32_weight_bytes
        )
    wide = len(casts.difference(subject.narrow))
    return replace(cost, layers=cost.layers - len(casts), fp32_layers=cost.fp32_layers - wide)


def _regions(subject: Subject) -> Iterator[Region]:
    plan, graph, reason = _own_plan(subject), subject.graph, f"kept by {subject.name}"
    for layers, cost in priced_parts(graph, plan, plan.keep - _casts(subject)):
        yield Region(layers, reason, cost, None)
    if unseen := sorted(plan.keep - graph.layers.keys()):
        yield Region(tuple(unseen), reason, 0.0, None)


def _loading(subject: Subject) -> Iterator[Gate]:
    if subject.candidate and (objection := subject.candidate.objection):
        yield Gate("loading", False, f"loading: ONNX Runtime refuses {subject.name}: {objection}")


def _causes(bench: Bench, subject: Subject, outcome: Outcome, mend: str) -> Iterator[Finding]:
    budget = min(outcome.max_error, 1.0)
    flush, worst = max(outcome.measurements.items(), key=lambda pair: pair[1].load(budget))
    lead, first = next(iter(outcome.measurements.items()))
    if first.load(budget) > worst.load(budget) / 2:
        flush, worst = lead, first
    if origin := find_origin(bench, subject, flush, worst.worst_batch):
        flushed = " That is with subnormals flushed to zero." * flush
        sample = bench.data.source(worst.worst_batch)
        yield replace(origin, message=origin.message + flushed, cure=mend, sample=sample)


def _nothing_narrow(subject: Subject) -> Iterator[Finding]:
    if subject.plan.scheme:
        if subject.graph.layers.keys().isdisjoint(subject.plan.quantised):
            cause = f"No product of {subject.name} reads both its operands from it"
            yield nothing_quantised(subject.plan.scheme, cause)
    elif subject.name and not set(subject.narrow) - _casts(subject):
        message = f"No layer of {subject.name} runs narrow, so it cannot be faster than FP32."
        cure = "Check that it is the right file; --min-narrow makes this a failure."
        yield Finding("nothing-narrow", "warning", (), message, cure)
