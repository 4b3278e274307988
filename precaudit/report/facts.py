"""What a result says beside its verdict, as short labelled lines of plain text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from precaudit.audit.finding import Finding, count, number
from precaudit.audit.measurement import percent
from precaudit.audit.result import LayerResult, Provenance, Result, WeightResult
from precaudit.numerics.statistics import Statistics
from precaudit.report import products
from precaudit.report.folding import abridge
from precaudit.report.places import place
from precaudit.report.text import printable

_Tensor = TypeVar("_Tensor", LayerResult, WeightResult)

FINDINGS_PAGE = "docs/findings.md"
_RARE = 1e-4


def explanation(finding: Finding) -> str:
    """Where the manual describes a finding's kind."""
    return f"{FINDINGS_PAGE}#{finding.kind}"


def label(finding: Finding) -> str:
    return f"{finding.severity}[{finding.kind}]"


def account(finding: Finding) -> str:
    """What happens, where it shows and what to do."""
    sample = finding.sample and f"Seen on {finding.sample}."
    return " ".join(filter(None, [finding.message, sample, finding.cure]))


def command(finding: Finding) -> str:
    """The command line with which a cure ends, if it has one."""
    _, start, rest = finding.cure.partition("precaudit scan ")
    return start + rest


def reasons(result: Result) -> dict[str, str]:
    """Why each kept layer is kept."""
    return {name: region.reason for region in result.regions for name in region.layers}


def kinds(result: Result) -> dict[str, str]:
    """The kinds of the errors and warnings that begin at each layer."""
    found: dict[str, dict[str, None]] = {}
    for finding in result.findings:
        for name in finding.layers if finding.severity != "note" else ():
            found.setdefault(name, {})[finding.kind] = None
    return {name: " ".join(each) for name, each in found.items()}


def changes(result: Result, width: int = 100) -> list[str]:
    """The constants that the plan changes, without which its keep list is not the plan."""
    found: dict[tuple[float, float], list[str]] = {}
    for change in result.plan.replacements if result.plan else ():
        found.setdefault((change.old, change.new), []).append(printable(change.weight))
    return [
        f"{number(old)} to {number(new)} in {abridge(weights, width)}"
        for (old, new), weights in found.items()
    ]


def holds_mask(result: Result, seen: Statistics) -> bool:
    """Whether the peak is a constant that the plan replaces, alone or added to itself."""
    return any(
        math.isclose(seen.minimum if change.old < 0 else seen.maximum, k * change.old, rel_tol=0.01)
        for change in (result.plan.replacements if result.plan else ())
        if abs(change.new) < abs(change.old)
        for k in (1, 2)
    )


def sensitivity(layer: LayerResult) -> str:
    if layer.sensitivity is None:
        return "-"
    return percent(layer.sensitivity) + ("" if layer.sensitivity_measured else " (est.)")


def most_sensitive(result: Result, most: int) -> list[LayerResult]:
    swept = (layer for layer in result.layers if layer.sensitivity)
    return sorted(swept, key=lambda layer: -(layer.sensitivity or 0))[:most]


def amplifiers(result: Result) -> list[LayerResult]:
    """The layers whose error is several times their inputs', the largest factor first."""
    found = (layer for layer in result.layers if layer.amplification)
    return sorted(found, key=lambda layer: -(layer.amplification or 0))


def factor(amplification: float | None) -> str:
    if amplification is None:
        return "-"
    return f"{number(amplification)}x" if math.isfinite(amplification) else "to Inf"


def cost(result: Result) -> str:
    """The price of what was judged, for where a table of prices has no room."""
    assert result.planned
    price = result.planned.cost
    return (
        f"est. {price.speedup:.2f}x; {percent(price.fp32_multiply_adds)} of MACs in FP32, "
        f"{size(price.weight_bytes)} of weights, {count(price.casts, 'cast')}"
    )


def size(amount: int) -> str:
    unit = min((len(str(amount)) - 1) // 3, 3)
    return f"{number(amount / 1000**unit)} {('B', 'kB', 'MB', 'GB')[unit]}"


def notes(result: Result) -> str:
    advice = "" if result.planned else "Pass real inputs with --calib to measure a plan."
    return " ".join(result.notes) or advice


def facts(result: Result, width: int = 120) -> Iterator[tuple[str, str]]:
    """Yield each line with its label. Names are folded to keep a line near `width`."""
    yield from products.facts(result, width)
    if weights := _unmasked(result, result.weights):
        weight = max(weights, key=lambda weight: weight.statistics.peak)
        yield "Weights", _range(weight, "", weights, width)
    kept = set(result.keep_fp32)  # what is FP32 under every plan is at no risk
    if layers := _unmasked(result, [x for x in result.layers if x.narrow or x.name in kept]):
        layer = min(layers, key=lambda layer: layer.headroom)
        room = f" ({number(layer.headroom)}x headroom)" * (1 <= layer.headroom < 1e6)
        # A check counts values in too few batches for shares of the whole.
        yield "Activations", _range(layer, room, layers if result.job == "scan" else (), width)
    if top := most_sensitive(result, 3):
        entries = [f"{layer.name} {sensitivity(layer)}" for layer in top]
        while len(entries) > 1 and len(", ".join(entries)) > width:
            entries.pop()
        yield "Sensitive", ", ".join(entries)
    if amplifying := amplifiers(result):
        worst = amplifying[0]
        lead = f"in {count(len(amplifying), 'layer')}, most ({factor(worst.amplification)}) in "
        yield "Amplified", lead + place(result, [worst.name], width - len(lead))
    if not result.options.scheme and (budgets := _other_budgets(result)):
        yield "Budgets", f"est.: {budgets}"
    if words := notes(result):
        yield "Notes" if result.planned else "Next", words
    yield "Assumes", result.options.assumptions


class Origins(NamedTuple):
    """What it takes to repeat a job. `hashes` has each input's role and name, and its SHA-256."""

    versions: str
    options: str
    hashes: list[tuple[str, str]]


def origins(result: Result) -> Origins:
    return origins_of(result.provenance or Provenance({}, {}, ()), settings(result))


def origins_of(provenance: Provenance, options: Mapping[str, object]) -> Origins:
    given = {name: value for name, value in options.items() if value not in (None, ())}
    return Origins(
        ", ".join(f"{name} {version}" for name, version in provenance.versions.items()),
        ", ".join(f"{name}={value}" for name, value in given.items()),
        [(f"{each.role} ({each.name})", each.sha256) for each in provenance.inputs],
    )


def settings(result: Result) -> dict[str, object]:
    further = result.provenance.options if result.provenance else {}
    return {**vars(result.options), **further, "format": result.options.format.name}


def _unmasked(result: Result, tensors: Sequence[_Tensor]) -> list[_Tensor]:
    return [each for each in tensors if not holds_mask(result, each.statistics)]


def _range(highest: _Tensor, remark: str, tensors: Sequence[_Tensor], width: int) -> str:
    total = max(sum(each.statistics.count for each in tensors), 1)
    kinds = {"overflowing": "overflow", "subnormal": "subnormal", "vanishing": "zeroed"}
    amounts = {w: sum(getattr(x.statistics, field) for x in tensors) for field, w in kinds.items()}
    # One overflow matters, and a few tiny values do not.
    shown = {w: n for w, n in amounts.items() if n > (w != "overflow") * _RARE * total}
    shares = ", ".join(f"{percent(n / total)} {words}" for words, n in shown.items())
    peak, tail = f"peak {number(highest.statistics.peak)}{remark} in ", shares and f"; {shares}"
    return peak + abridge([printable(highest.name)], max(width - len(peak + tail), 40)) + tail


def _other_budgets(result: Result) -> str:
    """What half and twice the budget would keep."""
    others = {
        f"{100 * point.max_error:.3g}%": f"{count(point.kept, 'layer')}, {point.cost.speedup:.2f}x"
        for point in result.frontier
        if any(math.isclose(point.max_error, k * result.options.max_error) for k in (0.5, 2))
    }
    if len(others) > 1 and len(costs := set(others.values())) == 1:
        others = {" or ".join(others): costs.pop()}
    return "; ".join(f"{budget} keeps {words}" for budget, words in others.items())
