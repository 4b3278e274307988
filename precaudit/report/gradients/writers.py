"""An audit of gradients in the terminal, and in every form that --report writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from precaudit.audit.gradients.result import Gradient, GradientResult, Trial
from precaudit.report import (
    charts,
    csv_report,
    html_report,
    json_report,
    junit_report,
    markdown_report,
    screen,
)
from precaudit.report.gradients import words
from precaudit.report.records import record, with_exponents

_JOB = "gradients"
_MOST_ON_SCREEN, _MOST_ROWS = 4, 10
_FIGURES_WIDTH = 46
_COLUMNS = (
    ("name", "Name", "text"),
    ("runs_in", "Format", "text"),
    ("peak", "Peak", "number"),
    ("overflow_share", "Overflow", "share"),
    ("subnormal_share", "Subnormal", "share"),
    ("zeroed_share", "Flushed", "share"),
    ("scaled_zeroed_share", "Flushed, scaled", "share"),
    ("norm_lost", "Est. norm lost", "share"),
    ("scaled_norm_lost", "Est. lost, scaled", "share"),
    ("error", "Error", "share"),
    ("scaled_error", "Error, scaled", "share"),
    ("swallowed_sgd", "Swallowed, SGD", "share"),
    ("swallowed_adam", "Swallowed, Adam", "share"),
)


def terminal(result: GradientResult, written: Sequence[Path] = ()) -> RenderableType:
    def sections(width: int) -> screen.Sections:
        room = max(width - _FIGURES_WIDTH - 2, 20)
        tables = [words.trials(result, room), *words.exposed(result, _MOST_ON_SCREEN, room)]
        return [
            screen.headlines(words.verdicts(result), width),
            *map(screen.tabulated, tables),
            screen.labelled(words.facts(result), width, written),
        ]

    return screen.Screen(sections)


def _html(result: GradientResult) -> str:
    def row(gradient: Gradient) -> dict[str, Any]:
        return record(gradient) | {"runs_in": format if gradient.narrow else "FP32"}

    format, kinds = str(result.options.format), {"layers": result.layers, "weights": result.weights}
    return html_report.page(
        "gradients.html",
        result=result,
        job=_JOB,
        title=result.model,
        format=format,
        verdicts=words.verdicts(result),
        origins=words.origins(result),
        words=words,
        kinds={
            name: (
                charts.ranges(result.options.format, gradients, 300),
                html_report.grid([*map(row, gradients)], _COLUMNS),
            )
            for name, gradients in kinds.items()
            if gradients
        },
    )


def _json(result: GradientResult) -> str:
    trials = {"unscaled": result.unscaled, "scaled": result.best, "bf16": result.fallback}
    return json_report.dumps(
        {
            "schema_version": json_report.SCHEMA_VERSION,
            "job": _JOB,
            **_job(result),
            "verdict": words.verdicts(result)[0].words,
            "safe_range": result.safe_range,
            "obstacle": result.obstacle,
            "culprits": result.culprits,
            "measured": {name: trial and _trial(trial) for name, trial in trials.items()},
            "swallowed": dict(result.swallowed),
            "options": words.settings(result),
            "versions": dict(result.provenance.versions),
            "inputs": [asdict(digest) for digest in result.provenance.inputs],
            "assumes": words.assumptions(result),
            "samples": result.samples,
            "batch_size": result.batch_size,
            "notes": result.notes,
            "layers": [*map(with_exponents, result.layers)],
            "weights": [*map(with_exponents, result.weights)],
        }
    )


def _trial(trial: Trial) -> dict[str, object]:
    worst = {"worst_weight": trial.worst or None, "worst_error": trial.errors.get(trial.worst)}
    return {"scale": trial.scale, "error": trial.error, **worst}


def _job(result: GradientResult) -> dict[str, object]:
    format = result.options.format.name
    return {"model": result.model, "format": format, "passed": result.passed, "scale": result.scale}


def _csv(result: GradientResult) -> str:
    kinds = {"layer": result.layers, "weight": result.weights}
    rows = [{"kind": kind, **record(x)} for kind, gradients in kinds.items() for x in gradients]
    return csv_report.sheet(rows, _job(result), words.origins(result))


def _markdown(result: GradientResult) -> str:
    subject = f"{result.model} in {result.options.format}"
    more = words.exposed(result, _MOST_ROWS)
    return markdown_report.document(
        [
            *markdown_report.opening(_JOB, result.passed, subject, words.verdicts(result)),
            markdown_report.tabulated(words.trials(result)),
            *markdown_report.details(more, words.facts(result), words.origins(result)),
        ]
    )


def _junit(result: GradientResult) -> str:
    lines = [line.words for line in words.verdicts(result)]
    stated = {"verdict": lines[0], "assumes": words.assumptions(result)}
    case = ("loss scale", result.passed, " ".join(lines))
    subject = f"{result.model} {result.options.format}"
    return junit_report.document(_JOB, subject, stated, words.origins(result), [case], "")


WRITERS: Mapping[str, Callable[[GradientResult], str]] = {
    ".html": _html,
    ".json": _json,
    ".csv": _csv,
    ".md": _markdown,
    ".xml": _junit,
}
