"""The HTML report's charts. A column that stands for several layers shows the worst of them."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

from precaudit.audit.finding import number
from precaudit.audit.result import LayerResult, Result
from precaudit.numerics.formats import Format
from precaudit.report.drawing import Chart, Label, Scale
from precaudit.report.records import Summarised, exponents
from precaudit.report.tables import outcomes

_Tensor = TypeVar("_Tensor", bound=Summarised)

_WIDTH, _MARGIN, _MOST_COLUMNS = 1040, 96, 400
_FP16_VIEW = (-28, 19)  # exponents, a little beyond its limits
_FILL = 2.0**48  # a mask of this size would leave the chart no room for the rest
_SHADES = (0.25, 0.1, 0.03, 0.003, 0)  # the least share of a tensor for each


def ranges(
    format: Format, tensors: Sequence[_Tensor], height: int, kept: Collection[str] = ()
) -> Chart:
    """Each tensor's histogram of exponents as a column, against the bands of the format."""
    chart = Chart(_WIDTH, height, _MARGIN)
    peaks = [math.log2(p) for each in tensors if 1 / _FILL < (p := each.statistics.peak) < _FILL]
    low = min(_FP16_VIEW[0], math.floor(min(peaks, default=0)) - 4)
    high = max(_FP16_VIEW[1], math.ceil(max(peaks, default=0)) + 2)
    y = Scale(low, high, chart.bottom, chart.top)
    for (bottom, band), (top, _) in pairwise([*_bands(format), (math.inf, "")]):
        chart.box(f"band {band}", chart.left, chart.right, y(top), y(bottom))
        if y(bottom) - y(top) > 10:
            chart.aside((y(top) + y(bottom)) / 2, band, band)
    for decade in range(math.ceil(low * math.log10(2)), math.ceil(high * math.log10(2))):
        exponent = decade * math.log2(10)
        if decade % 3 == 0 and abs(y(exponent) - y(format.max_exponent + 1)) > 11:
            chart.y_tick(y(exponent), f"1e{decade}" if decade else "1")

    bands = _bands(format)[::-1]
    for left, right, group in _columns(chart, tensors, kept):
        shares: dict[int, float] = {}
        for seen in (each.statistics for each in group):
            for power, amount in exponents(seen).items():
                row = min(max(power, low), high - 1)
                shares[row] = max(shares.get(row, 0), seen.share(amount))
        for row, share in shares.items():
            band = next(name for bottom, name in bands if row >= bottom)
            shade = next(index for index, least in enumerate(_SHADES) if share >= least)
            chart.box(f"cell {band} shade{shade}", left, right, y(row + 1), y(row))
    if format.max_exponent < high:
        chart.y_tick(y(format.max_exponent + 1), number(format.largest), "limit overflow")
    return chart


def errors(result: Result) -> Chart | None:
    """How far each layer's output is from FP32's, with everything narrow and under the plan."""
    series = {"narrow": "accumulated_error", "plan": "plan_error"}
    values = [v for layer in result.layers for f in series.values() if (v := getattr(layer, f))]
    if not values:
        return None
    chart = Chart(_WIDTH, 250, _MARGIN)
    y = _error_axis(chart, result, values)
    columns = list(_columns(chart, result.layers, result.keep_fp32))
    for style, field in series.items():
        points = []
        for left, right, group in columns:
            if seen := [error for layer in group if (error := getattr(layer, field))]:
                middle = round((left + right) / 2, 1)
                points.append((middle, min(map(y, seen))))
        chart.line(f"line {style}", points)
    return chart


def sensitivities(result: Result) -> Chart | None:
    """The output error with one layer narrow at a time."""
    if not (values := [layer.sensitivity for layer in result.layers if layer.sensitivity]):
        return None
    chart = Chart(_WIDTH, 220, _MARGIN)
    y = _error_axis(chart, result, values)
    for left, right, group in _columns(chart, result.layers, result.keep_fp32):
        worst = min(group, key=lambda layer: y(layer.sensitivity or 0))
        style = "measured" if worst.sensitivity_measured else "estimated"
        gap = 0.15 * (right - left) * (right - left > 4)
        chart.box(f"bar {style}", left + gap, right - gap, y(worst.sensitivity or 0), chart.bottom)
    return chart


def frontier(result: Result) -> Chart | None:
    """Error against speed-up: estimates for other budgets, and what was measured."""
    if not result.frontier:
        return None
    chart = Chart(520, 240, 60)
    estimated = sorted((point.cost.speedup, point.error) for point in result.frontier)
    measured = {name: (each.cost.speedup, each.error) for name, each in outcomes(result).items()}
    speedups, values = zip(*estimated, *measured.values(), strict=True)
    y = _error_axis(chart, result, values)
    x = Scale(min(1, *speedups), 1.12 * max(1, *speedups), chart.left, chart.right)
    for tick in x.ticks():
        chart.x_tick(x(tick), f"{tick:g}x")
    points = [(x(speedup), y(error)) for speedup, error in estimated]
    chart.line("line estimated", points)
    for point in points:
        chart.dot("dot estimated", *point, 3.5)
    for name, (speedup, error) in measured.items():
        style = "plan" if name == "plan" else "narrow"
        chart.dot(f"dot {style}", x(speedup), y(error), 5)
        chart.labels.append(Label(x(speedup), y(error) + 15, name, "middle", style))
    return chart


def _bands(format: Format) -> list[tuple[float, str]]:
    """Each band with the exponent at which it begins. Half the smallest subnormal rounds up."""
    return [
        (-math.inf, "zeroed"),
        (format.min_exponent - format.mantissa_bits - 1, "subnormal"),
        (format.min_exponent, "normal"),
        (format.max_exponent + 1, "overflow"),
    ]


def _error_axis(chart: Chart, result: Result, values: Sequence[float]) -> Scale:
    budget = result.options.max_error
    y = Scale.of_errors([*values, budget], chart.bottom, chart.top)
    if not all(map(math.isfinite, values)):
        y = replace(y, end=chart.top + 20, not_finite=chart.top)
        chart.y_tick(chart.top, "NaN, Inf")
    for tick in y.ticks():
        chart.y_tick(y(tick), f"{100 * tick:,g}%")
    if y.low <= budget <= y.high:
        chart.rule("limit", y(budget))
        chart.aside(y(budget), "budget")
    return y


def _columns(
    chart: Chart, tensors: Sequence[_Tensor], kept: Collection[str]
) -> Iterator[tuple[float, float, Sequence[_Tensor]]]:
    """Lay tensors along the chart in the order that they run, and mark the kept ones below."""
    chart.columns = min(len(tensors), _MOST_COLUMNS)
    x = Scale(0, len(tensors), chart.left, chart.right)
    for tick in x.ticks(least_step=1):
        chart.x_tick(x(tick), f"{tick:,.0f}")
    kept = set(kept)
    for start, end in pairwise(len(tensors) * k // chart.columns for k in range(chart.columns + 1)):
        group = tensors[start:end]
        if any(isinstance(each, LayerResult) and each.name in kept for each in group):
            chart.box("kept", x(start), x(end), chart.bottom + 4, chart.bottom + 11)
        yield x(start), x(end), group
    if "kept" in chart.paths:
        chart.aside(chart.bottom + 9, "kept in FP32", "plan")
