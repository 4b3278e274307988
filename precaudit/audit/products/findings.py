"""Findings on the operands of products."""

from collections.abc import Iterator, Mapping

from precaudit.audit.bench import Bench
from precaudit.audit.finding import Finding, count, number
from precaudit.audit.measurement import Measurement, percent
from precaudit.audit.products.calibration import overshoot
from precaudit.audit.result import ProductResult
from precaudit.audit.sensitivity import Sensitivity
from precaudit.models.plan import Plan
from precaudit.numerics.scheme import Scheme

_NOTABLE_OVERSHOOT = 2  # clipping a rare peak by less does no harm that the verdict would miss
_LOST_DECIBELS = 6  # one bit
_SIDES = ("left", "right")


def clipping(bench: Bench, plan: Plan, is_fault: bool) -> Iterator[Finding]:
    """Tell of operands that their scales do not bring into range."""
    scheme, ranges = plan.scheme, bench.profile.operands
    assert scheme
    limit = _NOTABLE_OVERSHOOT if scheme.saturate else 1
    beyond = {
        (layer, side): factor
        for layer, scales in plan.quantised.items()
        for side, scale in enumerate(scales)
        if (seen := ranges.get((layer, side)))
        and (factor := overshoot(seen, scale, scheme)) > limit
    }
    if not beyond:
        return
    places = sorted(beyond, key=lambda place: -beyond[place])
    seen = ranges[places[0]]
    fate = (
        "is clipped" if scheme.saturate else f"becomes {'Inf' if scheme.format.has_inf else 'NaN'}"
    )
    yield Finding(
        "clipping",
        "error" if is_fault else "warning",
        tuple(dict.fromkeys(layer for layer, _ in places)),
        f"The {_SIDES[places[0][1]]} operand reaches {number(seen.statistics.peak)}, which is "
        f"{number(beyond[places[0]])} times what {scheme.format} holds at its scale, and {fate}.",
        "Scan data like this for new scales." if scheme.is_calibrated else "Use --scales tensor.",
        sample=None if seen.is_weight else seen.peak_sample(bench.data),
    )


def nothing_quantised(scheme: Scheme, cause: str) -> Finding:
    message = f"Nothing runs in {scheme.format}, so it brings no speed. {cause}."
    return Finding("nothing-narrow", "warning", (), message, "--min-narrow makes this a failure.")


def small_operands(scheme: Scheme, products: Mapping[str, ProductResult]) -> Iterator[Finding]:
    """Tell of operands whose ordinary values lie below the format's normal range."""
    format, tiny = scheme.format, {}
    usual = 6.02 * format.mantissa_bits + 13.5  # the ratio that any well-spread normal values get
    for layer, product in products.items():
        for operand in (product.left, product.right):
            if operand.snr_db < usual - _LOST_DECIBELS and not operand.clipped_share:
                tiny[layer] = operand
    if tiny and format.is_scaled:
        layers = sorted(tiny, key=lambda layer: tiny[layer].snr_db)
        worst = tiny[layers[0]]
        message = (
            f"{percent(worst.subnormal_share + worst.flushed_share)} of an operand is subnormal or "
            f"zero at its scale, which leaves {worst.snr_db:.0f} dB of {format}'s {usual:.0f}."
        )
        cure = f"Try {'--format mxfp8' if scheme.is_calibrated else '--scales tensor'}."
        yield Finding("small-operands", "warning", tuple(layers), message, cure)


def rounding(
    bench: Bench, failed: Measurement, sensitivities: Mapping[str, Sensitivity], above: int
) -> Finding:
    """Say why all-narrow fails, by the fewest products that make half of its squared error."""
    ranked = sorted(sensitivities, key=lambda name: -sensitivities[name].error)
    left = sum(each.error**2 for each in sensitivities.values()) / 2
    leading = []
    for name in ranked:
        leading.append(name)
        if not (left := left - sensitivities[name].error ** 2) > 0:
            break
    format = bench.options.format
    message = (
        f"Rounding the operands to {format} adds up to {failed.summary(bench.options.max_error)}. "
        f"An estimated half of that, squared, comes from {count(len(leading), 'product')}."
    )
    cure = f"Keep the plan's {count(above, 'product')} above {format}."
    return Finding("quantisation", "error", tuple(leading), message, cure, failed.error)
