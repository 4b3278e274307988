"""The method, step by step."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace

import torch

from precaudit.audit.bench import Bench
from precaudit.audit.close_calls import find_close_calls
from precaudit.audit.diagnosis import diagnose
from precaudit.audit.drift import peaks_of
from precaudit.audit.finding import Finding
from precaudit.audit.gates.judge import NO_GATES, Gates, Judge
from precaudit.audit.gates.steering import steer
from precaudit.audit.hazards.hazard import kept_by, replacements_of
from precaudit.audit.hazards.table import find_hazards, findings_of
from precaudit.audit.layers import layer_results
from precaudit.audit.options import Options
from precaudit.audit.overrides import resolve
from precaudit.audit.planning import other_budgets
from precaudit.audit.products.scan import scan_products
from precaudit.audit.profile import Range
from precaudit.audit.profiling import profile_model, profile_weights
from precaudit.audit.progress import Progress
from precaudit.audit.reference import Reference
from precaudit.audit.regions import find_regions
from precaudit.audit.result import Outcome, Result, weight_results
from precaudit.audit.team import ALONE, Team
from precaudit.audit.weights import audit_weights
from precaudit.audit.worker import verify
from precaudit.data.dataset import Dataset
from precaudit.models.model import Model, structure_of
from precaudit.models.plan import Plan
from precaudit.numerics.devices import true_fp32


@torch.inference_mode(False)  # the caller may be in it, and the sweep needs gradients
@torch.no_grad()
def scan_model(
    model: Model,
    data: Dataset,
    options: Options,
    progress: Progress,
    known: Mapping[str, Range] | None = None,
    gates: Gates = NO_GATES,
    team: Team = ALONE,
    trace: bool = True,
) -> Result:
    """Profile a model, find its faults, and choose and measure the cheapest plan.

    `known` are the ranges from a scan of the same model and data in another format.
    """
    with true_fp32(model.device), closing(Reference(model, data)) as reference:
        notes = verify(model, None, data, options, team)
        profile = profile_model(model, data, reference, options, progress, known=known, team=team)
        bench = Bench(model, data, reference, profile, options, progress, team, trace)
        judge = Judge(bench, gates)
        result = Result.of(bench, (*notes, *gates.notes))
        if options.scheme:
            result = scan_products(bench, judge, options.scheme, result)
        else:
            result = _scan_layers(bench, judge, result)
    assert result.plan
    plan = replace(
        result.plan, structure=structure_of(model), wiring=model.wiring, peaks=peaks_of(bench)
    )
    return replace(result, plan=plan, findings=_by_severity(result.findings))


def _scan_layers(bench: Bench, judge: Judge, result: Result) -> Result:
    model, narrow = bench.model, Plan(bench.options.format)
    overrides = resolve(bench.options, bench.choices, model.modules)
    hazards = find_hazards(bench)
    bench.all_narrow(() if kept_by(hazards) else replacements_of(hazards))
    all_narrow = Outcome.of(bench, narrow, "Measuring all-narrow")
    others = {k: Outcome.of(bench, p, "Measuring") for k, p in model.alternatives().items()}
    while True:
        steered, sweep, plan = steer(bench, judge, hazards, overrides)
        planned = Outcome.of(bench, plan, "Verifying a plan")
        if not (close_calls := find_close_calls(bench, plan, planned.error, overrides.narrow)):
            break
        hazards.append(close_calls)
    verdicts = judge.gates(judge.trial(plan, "Verifying a plan"), planned.cost)
    findings = findings_of(hazards) + diagnose(steered, hazards, sweep, plan)
    return replace(
        result,
        findings=tuple(findings),
        plan=plan,
        regions=tuple(find_regions(steered, plan, hazards, findings, overrides, sweep)),
        frontier=other_budgets(steered, plan, hazards, overrides, sweep),
        layers=layer_results(bench, plan, narrow, all_narrow, sweep.layers),
        all_narrow=all_narrow,
        planned=planned,
        alternatives=others,
        gates=verdicts,
    )


def scan_weights(model: Model, options: Options, progress: Progress) -> Result:
    """Audit what can be known without data."""
    seen = profile_weights(model, options.storage, progress)
    in_base = f"Weights are held against {options.storage}. {options.format} needs --calib."
    return Result(
        model=model.name,
        options=options,
        weights=weight_results(model, seen),
        findings=_by_severity(audit_weights(model, seen, options.storage)),
        notes=tuple(filter(None, (model.unrunnable, in_base * bool(options.scheme)))),
    )


def recommend(first: Result, second: Result) -> Result:
    """Return the scan with the cheaper passing plan, or the smaller error, and its rivals."""

    def merit(result: Result) -> tuple[float, bool, float]:
        assert result.planned and result.plan
        speedup = round(result.planned.cost.speedup, 2) if result.passed else 0.0
        uses_its_format = bool(result.plan.quantised or not result.plan.scheme)
        return speedup, uses_its_format, -result.planned.worst.load(result.options.max_error)

    best, other = sorted([first, second], key=merit, reverse=True)
    return replace(best, rivals=(*best.rivals, replace(other, rivals=()), *other.rivals))


def _by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: ("error", "warning", "note").index(f.severity)))
