"""A layer or a weight as one flat record, under the names that JSON, CSV and HTML share."""

from typing import Any, Protocol

from precaudit.audit.result import LayerResult
from precaudit.numerics.statistics import EXPONENT_BIAS, Statistics

_APART = ("statistics", "quantised", "product")


class Summarised(Protocol):
    @property
    def statistics(self) -> Statistics: ...


def with_exponents(tensor: Summarised) -> dict[str, Any]:
    return {**record(tensor), "exponents": exponents(tensor.statistics)}


def record(tensor: Summarised) -> dict[str, Any]:
    seen = tensor.statistics
    return {
        **{name: value for name, value in vars(tensor).items() if name not in _APART},
        "count": seen.count,
        "non_finite": seen.non_finite,
        "peak": seen.peak,
        "min": seen.minimum,
        "max": seen.maximum,
        "mean": seen.mean,
        "std": seen.std,
        "smallest_nonzero": seen.smallest,
        "overflow_share": seen.share(seen.overflowing),
        "subnormal_share": seen.share(seen.subnormal),
        "zeroed_share": seen.share(seen.vanishing),
        **(_flat(tensor) if isinstance(tensor, LayerResult) else {}),
    }


def _flat(layer: LayerResult) -> dict[str, Any]:
    """Only a product has these."""
    if not (product := layer.product):
        return {}
    operands = {"left": product.left, "right": product.right}
    return {
        "quantised": layer.quantised,
        "snr_db": product.snr_db,
        "suits": product.suits,
        **{f"{side}_{k}": v for side, each in operands.items() for k, v in vars(each).items()},
    }


def exponents(seen: Statistics) -> dict[int, int]:
    """Return how many magnitudes lie in [2^e, 2^(e+1)), for each e that has any."""
    (bins,) = seen.exponents.nonzero()
    return dict(zip((bins - EXPONENT_BIAS).tolist(), seen.exponents[bins].tolist(), strict=True))
