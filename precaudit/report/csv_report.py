"""The CSV report: a row for each layer, or for each weight where no layer ran."""

import csv
import io
from collections.abc import Mapping, Sequence

from precaudit.audit.result import LayerResult, Result, WeightResult
from precaudit.report import facts
from precaudit.report.records import record
from precaudit.report.text import printable


def render(result: Result) -> str:
    job = {
        "model": result.model,
        "candidate": result.candidate,
        "format": result.options.format.name,
        "passed": result.passed,
    }
    reasons, kinds = facts.reasons(result), facts.kinds(result)
    tensors: Sequence[LayerResult | WeightResult] = result.layers or result.weights
    rows = []
    for tensor in tensors:
        layer = tensor.layer if isinstance(tensor, WeightResult) else tensor.name
        rows.append(record(tensor) | {"kept_for": reasons.get(layer), "findings": kinds.get(layer)})
    return sheet(rows, job, facts.origins(result))


def sheet(
    rows: Sequence[Mapping[str, object]], job: Mapping[str, object], origins: facts.Origins
) -> str:
    """Every row ends with the job's own columns, so that files can be joined end to end."""
    inputs = ", ".join(f"{name} {sha256}" for name, sha256 in origins.hashes)
    job = {**job, "versions": origins.versions, "options": origins.options, "inputs": inputs}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = list(dict.fromkeys(name for row in rows for name in row)) or ["name"]
    writer.writerow([*columns, *job])
    ending = [*map(_cell, job.values())]
    writer.writerows([*(_cell(row.get(name)) for name in columns), *ending] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    # A spreadsheet runs a cell that starts so. In many locales, a semicolon starts a cell too.
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(tuple("=+-@")) else part
        for part in printable(value).split(";")
    )
