"""The verdict, small tables and facts of an audit of gradients, in plain text."""

import math
from collections.abc import Iterator, Sequence

from precaudit.audit.finding import count, number
from precaudit.audit.gradients.result import Gradient, GradientResult, Trial
from precaudit.audit.gradients.search import HIGHEST, LOWEST, RUINED
from precaudit.audit.measurement import percent
from precaudit.report.facts import Origins, origins_of
from precaudit.report.folding import abridge
from precaudit.report.table import Table
from precaudit.report.verdicts import Verdict

_SLIGHT = 1e-3
_FEW_BATCHES = 4


def power(scale: float) -> str:
    exponent = round(math.log2(scale))
    return f"{scale:.0f}" if 0 <= exponent <= 16 else f"2^{exponent}"


def verdicts(result: GradientResult) -> list[Verdict]:
    lines = _safe(result) if result.passed else _unsafe(result)
    return [Verdict(result.passed, next(lines)), *(Verdict(None, line) for line in lines)]


def _safe(result: GradientResult) -> Iterator[str]:
    assert result.best and result.safe_range
    best, format, (low, high) = result.best, result.options.format, result.safe_range
    advice = "needs no loss scale" if best.scale == 1 else f"loss scale: use {power(best.scale)}"
    tolerance = result.options.tolerance
    but = f", but no scale cures an error of {percent(best.error)}" * (best.error > tolerance)
    yield (
        f"{format} {advice}. Scales from {power(low)}{' or less' * (low <= 2.0**LOWEST)} to "
        f"{power(high)}{' or more' * (high >= 2.0**HIGHEST)} are safe{but}."
    )
    before = f", and {_outcome(result.unscaled)} without a scale" * (best.scale != 1)
    yield f"Gradients are {_outcome(best)} FP32's{before}."
    if rough := sum(error > tolerance for error in best.errors.values()):
        yield (
            f"Rounding, which no scale cures, leaves {count(rough, 'weight')} more than "
            f"{100 * tolerance:g}% off, the worst by {percent(best.errors[best.worst])}."
        )


def _unsafe(result: GradientResult) -> Iterator[str]:
    yield f"No loss scale is safe in {result.options.format}: {_obstacle(result)}."
    if fallback := result.fallback:
        advice = "Use BF16" if fallback.error <= RUINED else "BF16 does not help"
        yield f"{advice}: its gradients are {_outcome(fallback)}."
    if not result.options.autocast and result.obstacle != "too-wide":
        yield "This is with the whole model narrow. If you train under autocast, pass --autocast."


def _obstacle(result: GradientResult) -> str:
    if result.obstacle == "forward-overflow":
        return f"the forward pass already overflows, in {result.culprits[0]}"
    if result.best is None:
        return "gradients are Inf or NaN at every scale"
    worst, others = result.culprits[0], len(result.culprits) - 1
    harm = f"the gradient of {worst} is {percent(result.best.errors[worst])} off"
    harm += f", with {count(others, 'more weight')} at fault" * (others > 0)
    if result.obstacle == "inaccurate":
        return f"{harm}, and underflow in the backward pass is not the cause"
    return (
        f"the gradients span too wide a range. Above {power(result.best.scale)} they overflow, "
        f"and that leaves no room against underflow: there, {harm}"
    )


def _outcome(trial: Trial) -> str:
    return f"{percent(trial.error)} off" if trial.is_finite else "Inf or NaN"


def trials(result: GradientResult, width: int = 100) -> Table:
    """`width` is for the last column."""
    runs = {(x.format, x.scale): x for x in (result.unscaled, result.best, result.fallback) if x}
    rows = [
        [str(run.format), power(run.scale)]
        + (
            [percent(run.error), percent(run.errors[run.worst]), abridge([run.worst], width)]
            if run.is_finite
            else ["Inf or NaN", "-", ""]
        )
        for run in runs.values()
    ]
    return Table(["Measured", "loss scale", "error", "worst weight", ""], rows, "lrrrl")


def exposed(result: GradientResult, most: int, width: int = 100) -> list[Table]:
    """The gradients that fare worst without a scale. `width` is for their names."""
    kinds = {"Layer, unscaled": result.layers, "Weight, unscaled": _judged(result)}
    return [_exposed(title, gradients, most, width) for title, gradients in kinds.items()]


def _judged(result: GradientResult) -> list[Gradient]:
    measured = [x for x in result.weights if x.error is not None or x.scaled_error is not None]
    return [*(measured or result.weights)]


def _exposed(title: str, gradients: Sequence[Gradient], most: int, width: int) -> Table:
    def harm(gradient: Gradient) -> tuple[float, float]:
        return gradient.statistics.share(gradient.statistics.overflowing), gradient.norm_lost

    rows = []
    harmed = (x for x in gradients if x.narrow and harm(x) > (0, _SLIGHT))
    for gradient in sorted(harmed, key=harm, reverse=True)[:most]:
        seen = gradient.statistics
        shares = (seen.share(seen.overflowing), seen.share(seen.vanishing), gradient.norm_lost)
        rows.append([abridge([gradient.name], width), number(seen.peak), *map(percent, shares)])
    return Table([title, "peak", "overflow", "flushed", "est. norm lost"], rows, "lrrrr")


def facts(result: GradientResult) -> Iterator[tuple[str, str]]:
    options = result.options
    if swallowed := result.swallowed:
        yield (
            "Updates",
            f"At a rate of {options.learning_rate:g}, {options.format} weights without an FP32 "
            f"master copy swallow {percent(swallowed['sgd'])} of SGD's updates, and "
            f"{percent(swallowed['adam'])} of Adam's first. Later steps are mostly smaller.",
        )
    few = " Other batches will differ: give more." * (
        result.samples < _FEW_BATCHES * result.batch_size
    )
    batches = f"{count(result.samples, 'sample')}, up to {result.batch_size:,} a batch"
    yield "Data", f"{batches}. Gradients depend on the batch size, so use that of training.{few}"
    if result.notes:
        yield "Notes", " ".join(result.notes)
    yield "Assumes", assumptions(result)


def assumptions(result: GradientResult) -> str:
    format = result.options.format
    way = f"CUDA's autocast to {format}" if result.options.autocast else f"all weights in {format}"
    return f"train mode, {way}, the loss in FP32, FP32 accumulators, subnormals kept."


def settings(result: GradientResult) -> dict[str, object]:
    options = result.options
    return {**vars(options), **result.provenance.options, "format": options.format.name}


def origins(result: GradientResult) -> Origins:
    return origins_of(result.provenance, settings(result))
