"""A result's small tables, in plain text, for every report that a person reads."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from precaudit.audit.cost import Cost
from precaudit.audit.finding import count, number
from precaudit.audit.measurement import Measurement, percent
from precaudit.audit.regions import Region
from precaudit.audit.result import Outcome, Result
from precaudit.report import facts
from precaudit.report.places import place
from precaudit.report.table import Table
from precaudit.report.verdicts import how_far, is_all_narrow, quantises_nothing


def region_groups(result: Result, most: int) -> list[list[Region]]:
    """Regions that are kept for one reason go together. The costliest come first."""
    alike: dict[str, list[Region]] = {}
    for region in result.regions:
        alike.setdefault(region.reason, []).append(region)
    groups = sorted(alike.values(), key=lambda group: -sum(region.cost for region in group))
    if len(groups) > most:
        groups[most - 1 :] = [[region for group in groups[most - 1 :] for region in group]]
    return groups


def layers_of(regions: Sequence[Region]) -> list[str]:
    return [name for region in regions for name in region.layers]


def regions(result: Result, groups: Sequence[Sequence[Region]], width: int = 100) -> Table:
    """`width` is for the last column. The error is the worst of narrowing one region of a row."""
    rows = []
    for group in groups:
        reasons = {region.reason for region in group}
        without = [r.error_without for r in group if r.error_without is not None]
        layers = layers_of(group)
        rows.append(
            [
                group[0].reason if len(reasons) == 1 else "other reasons",
                f"{len(layers):,}",
                f"{sum(region.cost for region in group):+.1%}",
                percent(max(without)) if without else "-",
                place(result, layers, width),
            ]
        )
    header = ["Kept in FP32", "layers", "est. time", "est. error without", "where"]
    if result.job == "check":  # which runs no sweep to estimate it
        return Table([*header[:3], header[4]], [[*row[:3], row[4]] for row in rows], "lrrl")
    return Table(header, rows, "lrrrl")


def outcomes(result: Result) -> dict[str, Outcome]:
    """What was measured, each under its label, and none twice."""
    if result.planned is None:
        return {}
    if quantises_nothing(result):
        return {"plan": result.planned}
    narrow = f"all {result.options.format}"
    if is_all_narrow(result):
        return {narrow: result.planned}
    before = {narrow: result.all_narrow} if result.all_narrow else {}
    return {**before, "plan" if result.job == "scan" else "candidate": result.planned}


def _worst(field: str, pick: Callable[..., float]) -> Callable[[Measurement], float | None]:
    def figure(measurement: Measurement) -> float | None:
        values = (getattr(output, field) for output in measurement.outputs)
        return pick((value for value in values if value is not None), default=None)

    return figure


def _agreement(share: float) -> str:
    """One changed answer among thousands must not round to all of them."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


_ERRORS: Sequence[
    tuple[str, str, Callable[[Measurement], float | None], Callable[[float], str]]
] = (
    ("error", "0", attrgetter("error"), percent),
    ("max error", "0", _worst("max_error", max), number),
    ("MSE", "0", _worst("mse", max), number),
    ("cosine", "1", _worst("cosine", min), "{:.6f}".format),
    ("top-1", "100%", _worst("top1", min), _agreement),
    ("top-5", "100%", _worst("top5", min), _agreement),
    ("integers", "100%", _worst("agreement", min), _agreement),
)


def accuracy(result: Result) -> Table:
    """Each run against FP32, by its worst output."""
    runs = {name: [*each.measurements.values()] for name, each in outcomes(result).items()}
    columns = [[count(result.samples, "sample"), "FP32", *runs]]
    for label, fp32, figure, words in _ERRORS:
        values = [figure(first) for first, *_ in runs.values()]
        if any(value is not None for value in values):
            columns.append([label, fp32, *("-" if v is None else words(v) for v in values)])
    if any(len(each) > 1 for each in runs.values()):
        flushed = (percent(each[1].error) if each[1:] else "-" for each in runs.values())
        columns.insert(2, ["flushed", "0", *flushed])
    header, *rows = zip(*columns, strict=True)
    return Table(header, rows if runs else [], "l" + "r" * (len(header) - 1))


def _work(result: Result, cost: Cost) -> str:
    return percent(
        cost.quantised_multiply_adds if result.options.scheme else cost.fp32_multiply_adds
    )


def _work_heading(result: Result) -> str:
    """A format for products is judged by what it gets, and a 16-bit one by what it leaves."""
    format = result.options.format
    return f"{format.family if format.for_products else 'FP32'} MACs"


def costs(result: Result) -> Table:
    rows = [
        [
            name,
            _work(result, outcome.cost),
            facts.size(outcome.cost.weight_bytes),
            f"{outcome.cost.casts:,}",
            f"{outcome.cost.speedup:.2f}x",
        ]
        for name, outcome in outcomes(result).items()
    ]
    if result.planned:
        work = "0%" if result.options.scheme else "100%"
        rows.insert(0, ["FP32", work, facts.size(result.planned.cost.fp32_weight_bytes), "0", "1x"])
    return Table(["", _work_heading(result), "weights", "casts", "est. speed-up"], rows, "lrrrr")


def figures(result: Result) -> Table:
    """`accuracy` with `costs` beside it."""
    errors, prices = accuracy(result), costs(result)
    rows = [[*left, *right[1:]] for left, right in zip(errors.rows, prices.rows, strict=True)]
    return Table([*errors.header, *prices.header[1:]], rows, errors.sides + prices.sides[1:])


def rivals(result: Result) -> Table:
    def rows() -> Iterator[list[str]]:
        for each in (result, *result.rivals) if result.rivals else ():
            if each.planned:
                narrow = None if quantises_nothing(each) else each.all_narrow
                advice = "recommended" if each is result else "passes" if result.passed else ""
                yield [
                    str(each.options.format),
                    how_far(narrow) if narrow else "-",
                    how_far(each.planned),
                    f"{len(each.keep_fp32):,}",
                    f"{each.planned.cost.speedup:.2f}x",
                    advice if each.passed else "fails",
                ]

    header = ["Format", "all narrow", "plan", "kept", "est. speed-up", ""]
    return Table(header, list(rows()), "lllrrl")


def frontier(result: Result) -> Table:
    rows = [
        [
            f"{100 * point.max_error:.3g}%",
            percent(point.error),
            f"{point.kept:,}",
            _work(result, point.cost),
            f"{point.cost.speedup:.2f}x",
        ]
        for point in result.frontier
    ]
    header = ["Budget", "est. error", "FP32 layers", _work_heading(result), "est. speed-up"]
    return Table(header, rows, "rrrrr")


def sensitive(result: Result, most: int) -> Table:
    rows = [
        [place(result, [layer.name]), facts.sensitivity(layer)]
        for layer in facts.most_sensitive(result, most)
    ]
    return Table(["Most sensitive", "error, alone"], rows, "lr")


def amplifiers(result: Result, most: int) -> Table:
    rows = [
        [place(result, [layer.name]), facts.factor(layer.amplification)]
        for layer in facts.amplifiers(result)[:most]
    ]
    return Table(["Where error is amplified", "growth"], rows, "lr")


def scores(result: Result) -> Table:
    rows = [
        [
            score.metric,
            *(f"{value:.4g}" for value in (score.fp32, score.narrow, score.drop)),
            "{:.3g} to {:.3g}".format(*score.interval) if score.interval else "-",
            count(len(score.flipped), "sample"),
        ]
        for gate in result.gates
        if (score := gate.score)
    ]
    return Table(["Score", "FP32", "narrow", "drop", "95% interval", "flipped"], rows, "lrrrrr")


def flips(result: Result, most: int) -> Table:
    """The first `most` samples whose answers changed."""
    flipped = dict.fromkeys(f for gate in result.gates if gate.score for f in gate.score.flipped)
    rows = [[flip.sample, flip.label, flip.fp32, flip.narrow] for flip in list(flipped)[:most]]
    title = "Flipped" if len(flipped) <= most else f"Flipped ({most} of {len(flipped):,})"
    return Table([title, "label", "FP32", "narrow"], rows, "llll")
