"""The HTML report: one file that needs no network, and scripts only for its long tables."""

import base64
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from precaudit.audit.finding import count
from precaudit.audit.measurement import percent
from precaudit.audit.result import LayerResult, Result, WeightResult
from precaudit.report import charts, facts, products, tables
from precaudit.report.exports import exports, script
from precaudit.report.places import kept_modules, place
from precaudit.report.records import record
from precaudit.report.templating import asset, fill
from precaudit.report.text import printable
from precaudit.report.verdicts import LABELS, budget_words, kept_count, verdicts

_MOST_REGIONS, _MOST_FLIPS, _MOST_RANKED = 12, 10, 8

# Each is a field of a record, its heading, and how the page's script writes it.
_COLUMNS = (
    ("name", "Name", "text"),
    ("op", "Operator", "text"),
    ("layer", "Read by", "text"),
    ("runs_in", "Format", "text"),
    ("peak", "Peak", "number"),
    ("headroom", "Headroom", "factor"),
    ("smallest_nonzero", "Smallest", "number"),
    ("std", "Std", "number"),
    ("overflow_share", "Overflow", "share"),
    ("subnormal_share", "Subnormal", "share"),
    ("zeroed_share", "Zeroed", "share"),
    ("sensitivity", "Sensitivity", "share"),
    ("accumulated_error", "Error, all narrow", "share"),
    ("plan_error", "Error, plan", "share"),
)
_PRODUCT_COLUMNS = (
    ("name", "Name", "text"),
    ("runs_in", "Format", "text"),
    ("sensitivity", "Sensitivity", "share"),
    ("snr_db", "SNR, dB", "number"),
    ("suits", "Suits", "text"),
    *(
        (f"{side}_{field}", f"{side.title()} {field.removesuffix('_share')}", writer)
        for side in ("left", "right")
        for field, writer in (
            ("scale", "number"),
            ("clipped_share", "share"),
            ("subnormal_share", "share"),
            ("flushed_share", "share"),
        )
    ),
)
_WEIGHTS_ONLY = ("smallest_nonzero", "std")
_UNSHOWN = ("module", "findings", "kept_for", "sensitivity_measured", "peak_sample")


class Tile(NamedTuple):
    label: str
    figure: str
    remark: str
    passed: bool | None = None


def render(result: Result) -> str:
    found = exports(result)
    return page(
        "report.html",
        result=result,
        verdicts=verdicts(result),
        tiles=list(_tiles(result)),
        findings=[(finding, place(result, finding.layers, 130)) for finding in result.findings],
        origins=facts.origins(result),
        facts=facts,
        tables=tables,
        charts=charts,
        regions=tables.regions(result, tables.region_groups(result, _MOST_REGIONS), 250),
        modules=kept_modules(result),
        flips=tables.flips(result, _MOST_FLIPS),
        sensitive=tables.sensitive(result, _MOST_RANKED),
        amplifiers=tables.amplifiers(result, _MOST_RANKED),
        exports=found,
        converter=found and _base64(script(result).encode()),
        above=dict(products.facts(result, 250)),
        grids={
            "layers": _grid(result, result.layers, _COLUMNS),
            "products": _grid(result, [x for x in result.layers if x.product], _PRODUCT_COLUMNS),
            "weights": _grid(result, result.weights, _COLUMNS),
        },
    )


def page(template: str, **values: object) -> str:
    """Fill a template that extends page.html."""
    behaviour = asset("report.js")
    return fill(
        template,
        style=asset("report.css"),
        behaviour=behaviour,
        behaviour_hash=_base64(hashlib.sha256(behaviour.encode()).digest()),
        labels=LABELS,
        **values,
    )


def _tiles(result: Result) -> Iterator[Tile]:
    for name, outcome in tables.outcomes(result).items():
        passed = result.passed if outcome is result.planned else outcome.passed and None
        error = percent(outcome.error) if math.isfinite(outcome.error) else "NaN or Inf"
        yield Tile(f"Error, {name}", error, budget_words(outcome.max_error), passed)
    if result.planned:
        cost = result.planned.cost
        share = f"{percent(cost.fp32_multiply_adds)} of multiply-adds"
        if result.options.scheme:
            above = f"{count(len(result.keep_above), 'product')} above it"
            work = percent(cost.quantised_multiply_adds)
            yield Tile(f"Multiply-adds in {result.options.format.family}", work, above)
        yield Tile("Layers in FP32", f"{kept_count(result):,} of {cost.layers:,}", share)
        yield Tile("Speed-up over FP32", f"{cost.speedup:.2f}x", "a roofline's estimate")


def _grid(
    result: Result,
    tensors: Sequence[LayerResult | WeightResult],
    columns: Sequence[tuple[str, str, str]],
) -> dict[str, Any]:
    reasons, kinds = facts.reasons(result), facts.kinds(result)
    rows = []
    for tensor in tensors:
        row = record(tensor)
        if isinstance(tensor, LayerResult):
            row |= dict.fromkeys(_WEIGHTS_ONLY)
            row["runs_in"] = products.level(result, tensor)
            row |= {"kept_for": reasons.get(tensor.name), "findings": kinds.get(tensor.name)}
        rows.append(row)
    return grid(rows, columns)


def grid(
    rows: Sequence[Mapping[str, object]], columns: Sequence[tuple[str, str, str]]
) -> dict[str, Any]:
    """Return a long table by its columns, leaving out those that are empty."""
    fields = [field for field, _, _ in columns] + list(_UNSHOWN)
    values = {field: [_plain(row.get(field)) for row in rows] for field in fields}
    values = {field: each for field, each in values.items() if set(each) - {None}}
    return {"columns": [column for column in columns if column[0] in values], "values": values}


def _plain(value: object) -> object:
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else "Infinity"
    return printable(value) if isinstance(value, str) else value


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
