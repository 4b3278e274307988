"""Round FP32 tensors to the values of a narrow format."""

import math

import torch
from torch import Tensor

from precaudit.numerics.formats import Format

_EXPONENT_FIELD = 0x7F800000


def torch_dtype(format: Format) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, str(format.dtype))
    return dtype


def round_to(values: Tensor, format: Format, flush: bool = False, saturate: bool = False) -> Tensor:
    """Return the nearest values of `format`, ties to even, in a new FP32 tensor.

    A magnitude that overflows becomes Inf, or NaN in a format without Inf; with `saturate` it
    becomes the largest value. NaN stays NaN. With `flush`, a subnormal result becomes zero.
    """
    values = values.clamp(-format.largest, format.largest) if saturate else values
    if format.for_products:  # torch lacks some, and its overflow in others varies by release
        step = binade(values).clamp_(format.smallest_normal, 2.0**format.max_exponent)
        step *= format.epsilon
        narrow = (values / step).round_().mul_(step)
        if not saturate:
            beyond = math.inf if format.has_inf else math.nan
            narrow = narrow.where(narrow.abs() <= format.largest, narrow * beyond)
    else:
        narrow = values.to(torch_dtype(format), copy=True)
    return (flush_subnormals(narrow, format) if flush else narrow).float()


def binade(values: Tensor) -> Tensor:
    """Return the power of two at or below each magnitude: 0 for an FP32 subnormal, Inf for NaN."""
    return (values.view(torch.int32) & _EXPONENT_FIELD).view(torch.float32)


def flush_subnormals(rounded: Tensor, format: Format) -> Tensor:
    """Zero the subnormals among values that are already rounded to `format`."""
    return rounded.hardshrink(format.smallest_normal - format.smallest_subnormal)
