"""What quantising does to each operand, on FP32's own values."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from precaudit.audit.bench import Bench
from precaudit.audit.products.calibration import overshoot
from precaudit.audit.result import OperandResult, ProductResult
from precaudit.models.observer import Observer, Operand
from precaudit.numerics.formats import E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, Format
from precaudit.numerics.scaling import encode, scale_of
from precaudit.numerics.scheme import Scheme


def measure_noise(
    bench: Bench,
    scheme: Scheme,
    products: Mapping[str, Sequence[float | None]],
    first: int,
) -> dict[str, ProductResult]:
    """Look at the batch `first`, and at the one that is furthest out of range if any is."""
    ranges = bench.profile.operands
    overshoots = {
        (layer, side): overshoot(ranges[layer, side], scale, scheme)
        for layer, scales in products.items()
        for side, scale in enumerate(scales)
        if (layer, side) in ranges
    }
    worst = max(overshoots, key=overshoots.__getitem__, default=None)
    extra = [ranges[worst].peak_batch] if worst and overshoots[worst] > 1 else []
    meter = _Meter(scheme, products)
    for batch in bench.progress(list(dict.fromkeys([first, *extra])), "Measuring operands"):
        bench.model.run(bench.data[batch], observer=meter)

    def described(layer: str) -> ProductResult:
        tallies = [meter.tallies[layer, side] for side in (0, 1)]
        left, right = (
            tally.result(scheme.format, ranges[layer, side].statistics.peak)
            for side, tally in enumerate(tallies)
        )
        noise = {f: sum(tally.noise_share(f) for tally in tallies) for f in _rivals(scheme.format)}
        suits = min(noise, key=noise.__getitem__).name if len(noise) > 1 else None
        return ProductResult(left, right, _decibels(noise[scheme.format]), suits)

    return {layer: described(layer) for layer in products if (layer, 0) in ranges}


def _rivals(format: Format) -> Sequence[Format]:
    """A format and its sibling, which trades a bit of precision for one of range or back."""
    pairs = ((E4M3, E5M2), (E4M3FNUZ, E5M2FNUZ))
    return next((pair for pair in pairs if format in pair), (format,))


@dataclass
class _Tally:
    scale: float = 0.0
    count: int = 0
    clipped: int = 0
    subnormal: int = 0
    flushed: int = 0
    signal: float = 0.0
    noise: dict[Format, float] = field(default_factory=lambda: defaultdict(float))

    def noise_share(self, format: Format) -> float:
        share = self.noise[format] / (self.signal or 1.0)
        return math.inf if math.isnan(share) else share

    def result(self, format: Format, peak: float) -> OperandResult:
        whole, snr = max(self.count, 1), _decibels(self.noise_share(format))
        shares = self.clipped / whole, self.subnormal / whole, self.flushed / whole
        return OperandResult(peak, self.scale, *shares, snr)


class _Meter(Observer):
    def __init__(self, scheme: Scheme, scales: Mapping[str, Sequence[float | None]]) -> None:
        self._scheme, self._scales = scheme, scales
        self.tallies: dict[tuple[str, int], _Tally] = defaultdict(_Tally)

    def multiply(self, operand: Operand, value: Tensor) -> Tensor:
        if operand.layer in self._scales and value.numel():
            tally = self.tallies[operand.layer, operand.side]
            if not (operand.is_weight and tally.count):
                self._add(tally, operand, value.nan_to_num(0, 0, 0))
        return value

    def _add(self, tally: _Tally, operand: Operand, values: Tensor) -> None:
        own, fixed = self._scheme.format, self._scales[operand.layer][operand.side]
        tally.count += values.numel()
        tally.signal += _squared(values)
        for format in _rivals(own):
            scheme = replace(self._scheme, format=format)
            its = fixed and (fixed * own.largest / format.largest if scheme.is_calibrated else 1.0)
            scale = scale_of(values, scheme, operand.axes, its)
            codes = encode(values, scale, scheme)
            if format == own:
                sizes, live = codes.abs(), int(codes.count_nonzero())
                tally.scale = max(tally.scale, float(scale.max()))
                tally.clipped += int((values.abs() > scale * own.largest).count_nonzero())
                tally.subnormal += live - int((~(sizes < own.smallest_normal)).count_nonzero())
                tally.flushed += int(values.count_nonzero()) - live
            tally.noise[format] += _squared(codes.mul_(scale).sub_(values))


def _squared(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values, dtype=torch.float64)) ** 2


def _decibels(noise_share: float) -> float:
    return -10 * math.log10(noise_share) if noise_share else math.inf
