"""The JSON report: all of a result, as report.schema.json describes it."""

import json
import math
from dataclasses import asdict
from typing import Any

from precaudit.audit.result import Outcome, Result
from precaudit.report import facts
from precaudit.report.exports import exports
from precaudit.report.records import with_exponents
from precaudit.report.verdicts import overall

SCHEMA_VERSION = 1


def render(result: Result) -> str:
    return dumps(_document(result))


def dumps(document: dict[str, Any]) -> str:
    """A number that is not finite becomes null."""
    return json.dumps(_finite(document), allow_nan=False) + "\n"


def _document(result: Result) -> dict[str, Any]:
    outcomes = {"all_narrow": result.all_narrow, "plan": result.planned}
    provenance = result.provenance
    return {
        "schema_version": SCHEMA_VERSION,
        "job": result.job,
        "model": result.model,
        "candidate": result.candidate,
        "format": result.options.format.name,
        "passed": result.passed,
        "verdict": overall(result).words,
        "error": {name: outcome and outcome.error for name, outcome in outcomes.items()},
        "keep_fp32": result.keep_fp32,
        "base": result.options.storage.name if result.options.scheme else None,
        "keep_above": result.keep_above,
        "replacements": [asdict(each) for each in result.plan.replacements] if result.plan else [],
        "options": facts.settings(result),
        "versions": dict(provenance.versions) if provenance else {},
        "inputs": [asdict(digest) for digest in provenance.inputs] if provenance else [],
        "assumes": result.options.assumptions,
        "samples": result.samples,
        "synthetic": result.synthetic,
        "notes": result.notes,
        "gates": [asdict(gate) for gate in result.gates],
        "findings": [
            {"layer": finding.layer, **asdict(finding), "docs": facts.explanation(finding)}
            for finding in result.findings
        ],
        "regions": [asdict(region) for region in result.regions],
        "outcomes": {name: outcome and _outcome(outcome) for name, outcome in outcomes.items()},
        "alternatives": {name: _outcome(each) for name, each in result.alternatives.items()},
        "frontier": [asdict(point) for point in result.frontier],
        "exports": {tool: asdict(export) for tool, export in exports(result).items()},
        "layers": [with_exponents(layer) for layer in result.layers],
        "weights": [with_exponents(weight) for weight in result.weights],
        "rivals": [_document(rival) for rival in result.rivals],
    }


def _outcome(outcome: Outcome) -> dict[str, Any]:
    measured = {
        "subnormals_flushed" if flush else "subnormals_kept": {
            "error": measurement.error,
            "faults": measurement.faults,
            "outputs": [asdict(output) for output in measurement.outputs],
        }
        for flush, measurement in outcome.measurements.items()
    }
    return {"passed": outcome.passed, "cost": asdict(outcome.cost), **measured}


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _finite(member) for key, member in value.items()}
    return [_finite(member) for member in value] if isinstance(value, list | tuple) else value
