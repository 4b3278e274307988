"""Scale the operands of products, and round them. torch.compile must be able to trace all this."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from precaudit.numerics.rounding import binade, round_to
from precaudit.numerics.scheme import Scheme

_LEAST_BLOCK_SCALE = 2.0**-127


class Axes(NamedTuple):
    """The axis of an operand that a product sums along, and the one that its outputs run along."""

    summed: int
    channel: int | None = None


def scale_for(peak: Tensor, scheme: Scheme) -> Tensor:
    """Return the least scale that brings `peak` into range and is a normal number of the base.

    A model stores its scales in the base format. Held there, no value could use a smaller one.
    """
    base = scheme.base
    least = (peak.nan_to_num(0) / scheme.format.largest).clamp(base.smallest_normal, base.largest)
    step = binade(least) * (1 if scheme.power_of_two else base.epsilon)
    return (least / step).ceil() * step


def scale_of(values: Tensor, scheme: Scheme, axes: Axes, fixed: float | None = None) -> Tensor:
    """Return what divides `values`: `fixed` where calibration set it, and else their own scales."""
    if scheme.format.block:
        return _block_scales(values, scheme, axes.summed)
    if fixed is not None or not (scheme.is_calibrated and values.numel()):
        return values.new_full((), fixed or 1.0)
    if scheme.scales == "channel" and axes.channel is not None and values.ndim > 1:
        others = [axis for axis in range(values.ndim) if axis != axes.channel % values.ndim]
        return scale_for(values.abs().amax(others, keepdim=True), scheme)
    return scale_for(torch.maximum(values.amax(), -values.amin()), scheme)


def encode(values: Tensor, scale: Tensor, scheme: Scheme) -> Tensor:
    """Return the values of the format that stand for FP32 `values`."""
    saturate = scheme.saturate and scheme.format.is_fp8
    return round_to(values / scale, scheme.format, saturate=saturate)


def quantise(values: Tensor, scheme: Scheme, axes: Axes, fixed: float | None = None) -> Tensor:
    """Return FP32 `values` as a product reads them, short of their rounding to the base."""
    if not values.numel():
        return values
    scale = scale_of(values, scheme, axes, fixed)
    return encode(values, scale, scheme).mul_(scale)


def _block_scales(values: Tensor, scheme: Scheme, axis: int) -> Tensor:
    """The OCP specification takes the peak's exponent, which can leave the peak to be clipped."""
    format, sizes = scheme.format, values.abs().movedim(axis, -1)
    length = sizes.shape[-1]
    blocks = torch.unflatten(
        functional.pad(sizes, (0, -length % format.block)), -1, (-1, format.block)
    )
    peaks = blocks.amax(-1)
    scales = (binade(peaks) * 2.0**-format.max_exponent).clamp(min=_LEAST_BLOCK_SCALE)
    if not scheme.saturate:
        scales = scales.where(peaks <= scales * format.largest, 2 * scales)
    return scales.repeat_interleave(format.block, -1)[..., :length].movedim(-1, axis)
