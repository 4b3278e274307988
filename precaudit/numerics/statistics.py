"""Mergeable statistics of FP32 values, judged against a narrow format."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from precaudit.numerics.formats import FP16, HALVES, Format

EXPONENT_BIAS = 127
_CHUNK = 1 << 19  # elements: several passes over this many stay in the processor's cache
_LIMITS = [(name, f.smallest_subnormal / 2, f.overflow) for name, f in HALVES.items()]


@dataclass(frozen=True, eq=False)
class Statistics:
    """A summary of values that `+` merges exactly. Only `non_finite` counts Inf and NaN.

    In `format`, `overflowing` values round to Inf and `vanishing` ones to zero; `subnormal` ones
    lie between those and the smallest normal. `exponents[e + 127]` counts the magnitudes in
    [2^e, 2^(e+1)). A true zero is in none of these. Any other format may be put in its place.
    """

    count: int = 0
    non_finite: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    smallest: float = math.inf
    mean: float = 0.0
    squared_deviation: float = 0.0
    format: Format = FP16
    exponents: NDArray[np.int64] = field(
        default_factory=lambda: np.zeros(256, np.int64), repr=False
    )

    # These two limits fall inside a bin of exponents, so they are counted for each format.
    beyond: Counter[tuple[str, str]] = field(default_factory=Counter, repr=False)

    @property
    def overflowing(self) -> int:
        return self.beyond[self.format.name, "overflow"]

    @property
    def vanishing(self) -> int:
        return self.beyond[self.format.name, "zero"]

    @property
    def subnormal(self) -> int:
        return (
            int(self.exponents[: self.format.min_exponent + EXPONENT_BIAS].sum()) - self.vanishing
        )

    @property
    def peak(self) -> float:
        """The largest finite magnitude."""
        return max(self.maximum, -self.minimum, 0.0)

    @property
    def std(self) -> float:
        return math.sqrt(self.share(self.squared_deviation))

    def share(self, count: float) -> float:
        return count / max(self.count, 1)

    def __add__(self, other: "Statistics") -> "Statistics":
        count = self.count + other.count
        step, weight = other.mean - self.mean, other.count / max(count, 1)
        between = step * step * self.count * weight
        return Statistics(
            count=count,
            non_finite=self.non_finite + other.non_finite,
            minimum=min(self.minimum, other.minimum),
            maximum=max(self.maximum, other.maximum),
            smallest=min(self.smallest, other.smallest),
            mean=self.mean + step * weight,
            squared_deviation=self.squared_deviation + other.squared_deviation + between,
            format=(self if self.count else other).format,
            exponents=self.exponents + other.exponents,
            beyond=self.beyond + other.beyond if other.beyond else self.beyond,
        )


def summarise(values: Tensor, format: Format) -> Statistics:
    """Return the statistics of an FP32 tensor, in memory that does not grow with its size."""
    if not values.numel():
        return Statistics()
    return reduce(add, (_summarise_chunk(chunk, format) for chunk in _chunks(values.detach())))


def locate_peak(value: Tensor, statistics: Statistics) -> tuple[int, ...]:
    """Return the index of the finite element of largest magnitude."""
    if statistics.non_finite:
        value = value.nan_to_num(0, 0, 0)
    index = []
    largest = statistics.maximum >= -statistics.minimum
    while value.ndim:  # an axis at a time: argmax over a large tensor is far slower than amax
        rest = tuple(range(1, value.ndim))
        rows = (value.amax(rest) if largest else value.amin(rest)) if rest else value
        index.append(int(rows.argmax() if largest else rows.argmin()))
        value = value[index[-1]]
    return tuple(index)


def _chunks(values: Tensor) -> Iterable[Tensor]:
    if not values.is_contiguous():  # order does not matter here, so follow memory and copy nothing
        values = values.permute(sorted(range(values.ndim), key=values.stride, reverse=True))
    flat = values.reshape(-1)
    if flat.numel() <= _CHUNK:
        return [flat]
    return (flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK))


def _summarise_chunk(values: Tensor, format: Format) -> Statistics:
    count = values.numel()
    minimum, maximum = (bound.item() for bound in values.aminmax())
    if not math.isfinite(maximum - minimum):
        finite = values[values.isfinite()]
        return replace(summarise(finite, format), non_finite=count - finite.numel())
    peak = max(maximum, -minimum)
    if peak == 0:
        return Statistics(count, minimum=0.0, maximum=0.0, format=format)

    bits = values.view(torch.int32)
    exponents = _histogram((bits >> 23).to(torch.uint8))
    # One less than a magnitude's bits, wrapped, sorts zeros last and all else as before.
    below = (bits - 1).bitwise_and_(0x7FFFFFFF)
    smallest = float(np.int32(below.min().item() + 1).view(np.float32))
    zeros = int(exponents[0]) if smallest >= 2.0**-126 else count - int(values.count_nonzero())
    exponents[0] -= zeros

    beyond: Counter[tuple[str, str]] = Counter()
    for name, half_step, overflow in _LIMITS:
        if smallest <= half_step:
            beyond[name, "zero"] = _count(below < _bits(half_step))
        if peak >= overflow:
            beyond[name, "overflow"] = _count(values.abs() >= overflow)
    mean, squared_deviation = _moments(values if 1e-12 < peak < 1e12 else values.double())
    return Statistics(
        count=count,
        minimum=minimum,
        maximum=maximum,
        smallest=smallest,
        mean=mean,
        squared_deviation=squared_deviation,
        format=format,
        exponents=exponents,
        beyond=beyond,
    )


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def _count(chosen: Tensor) -> int:
    return int(np.count_nonzero(chosen.numpy()) if chosen.is_cpu else chosen.count_nonzero())


def _histogram(octets: Tensor) -> NDArray[np.int64]:
    if len(octets) < 1 << 17 or len(octets) % 2:
        counts = torch.bincount(octets, minlength=256)
    else:  # counting is serial, and twice as fast by pairs
        pairs = torch.bincount(octets.view(torch.uint16).int(), minlength=1 << 16).view(256, 256)
        counts = pairs.sum(0) + pairs.sum(1)
    return np.array(counts.cpu().numpy())


def _moments(values: Tensor) -> tuple[float, float]:
    mean = values.sum().item() / values.numel()
    squares, offset = values.dot(values).item(), mean * mean * values.numel()
    if offset < 0.9 * squares:
        return mean, squares - offset
    centred = values.double() - mean  # the difference above would cancel
    rest = centred.mean().item()
    return mean + rest, max(centred.dot(centred).item() - rest * rest * values.numel(), 0.0)
