"""Estimate, in one backward pass, what rounding each tensor would do to the outputs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from precaudit.audit.bench import Bench
from precaudit.audit.taps import Taps, squared_sum
from precaudit.models.graph import Layer
from precaudit.models.observer import Port, Role
from precaudit.models.plan import Replacement
from precaudit.numerics.accumulation import BLOCK
from precaudit.numerics.formats import Format
from precaudit.numerics.rounding import flush_subnormals, round_to

_CHUNK = 1 << 18


class Site(NamedTuple):
    """A place where a narrow layer rounds a tensor: as it reads it, or as it writes it."""

    layer: str
    tensor: str
    writes: bool


@dataclass(frozen=True)
class Estimates:
    """Squared relative output errors by site. Values that overflow are left out of them."""

    rounding: Mapping[Site, float]
    flushing: Mapping[Site, float]  # what flushing subnormals adds
    blind: Set[str]  # the layers with an input that no gradient reaches
    batches: int

    def squared(self, site: Site, flush: bool) -> float:
        return self.rounding.get(site, 0.0) + (self.flushing.get(site, 0.0) if flush else 0.0)


def estimate(
    bench: Bench,
    batches: Sequence[int],
    replacements: Sequence[Replacement],
    earlier: Estimates | None = None,
) -> Estimates:
    """Average over `batches`, and over those that `earlier` came from."""
    count = len(batches) + (earlier.batches if earlier else 0)
    taps = _SiteTaps(bench)
    taps.sweep(bench, batches, replacements, count)
    if bench.options.accumulate == "fp16":
        for site in (site for site in taps.rounding if site.writes):
            taps.rounding[site] *= _roundings(bench.profile.graph.layers.get(site.layer))
    blind = {site.layer for site in taps.sites - taps.reached if not site.writes}
    if earlier:
        blind = set(earlier.blind)  # it is on their batches that blind layers are measured
        for sums, before in ((taps.rounding, earlier.rounding), (taps.flushing, earlier.flushing)):
            for site, error in before.items():
                sums[site] += error * earlier.batches / count
    return Estimates(dict(taps.rounding), dict(taps.flushing), blind, count)


def _roundings(layer: Layer | None) -> float:
    """A growing sum is rounded at every step, and has half its final square on average."""
    if layer is None or layer.role is Role.NORM:  # a norm's sums only scale its result
        return 1.0
    return 1 + layer.longest.terms / (BLOCK if layer.multiply_adds else 1) / 2


class _SiteTaps(Taps[Site]):
    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self._format, self._ranges = bench.options.format, bench.profile.ranges
        self.rounding: dict[Site, float] = defaultdict(float)
        self.flushing: dict[Site, float] = defaultdict(float)
        self.sites: set[Site] = set()
        self.reached: set[Site] = set()
        edges = bench.profile.graph.edges.values()
        self._read_once = {
            e.name for e in edges if e.producer and len(e.consumers) == 1 and not e.is_output
        }
        self._pending: dict[str, tuple[Tensor, float, float]] = {}

    def read(self, layer: str, port: Port, value: Tensor) -> Tensor:
        return self._tap(Site(layer, port.tensor, writes=False), value)

    def write(self, layer: str, port: Port, value: Tensor) -> Tensor:
        return self._tap(Site(layer, port.tensor, writes=True), value)

    def credit(self, site: Site, value: Tensor, gradient: Tensor) -> Tensor:
        # A tensor with one reader has the same gradient where it is written.
        read = self._pending.pop(site.tensor, None)
        if not (site.writes and read and read[0].is_set_to(gradient)):
            read = self._weigh(site.tensor, value, gradient)
        if not site.writes and site.tensor in self._read_once:
            self._pending[site.tensor] = read
        gradient, rounding, flushing = read
        if rounding or site in self.reached or gradient.any():
            self.reached.add(site)
        self.rounding[site] += rounding * self.scale
        self.flushing[site] += flushing * self.scale
        return gradient

    def _weigh(self, tensor: str, value: Tensor, gradient: Tensor) -> tuple[Tensor, float, float]:
        seen = self._ranges.get(tensor)
        tiny = seen is None or seen.statistics.subnormal > 0
        rounding, flushing = _errors(value, gradient, self._format, tiny)
        if not math.isfinite(rounding + flushing):  # an overflow, or a root or a quotient at zero
            gradient = gradient.nan_to_num(0, 0, 0)
            in_range = value.where(value.abs() < self._format.overflow, 0)
            rounding, flushing = _errors(in_range, gradient.double(), self._format, tiny)
        return gradient, rounding, flushing

    def _tap(self, site: Site, value: Tensor) -> Tensor:
        if not value.numel():
            return value
        self.sites.add(site)
        return self.tap(site, value)


def _errors(value: Tensor, gradient: Tensor, format: Format, tiny: bool) -> tuple[float, float]:
    """Flushing moves every value towards zero, so its errors may add up and not cancel."""
    rounding = by_row = whole = 0.0
    if value.numel() > _CHUNK:
        axis = max(range(value.ndim), key=value.stride if value.shape[0] == 1 else lambda k: k == 0)
        step = max(_CHUNK * value.shape[axis] // value.numel(), 1)
        parts = zip(torch.split(value, step, axis), torch.split(gradient, step, axis), strict=True)
    else:
        parts = zip([value], [gradient], strict=True)
    for part, slope in parts:
        rounded = round_to(part, format)
        if tiny:
            rows = ((rounded - flush_subnormals(rounded, format)) * slope).sum(-1)
            by_row, whole = by_row + squared_sum(rows), whole + float(rows.sum())
        rounding += squared_sum(rounded.sub_(part) * slope)
    return rounding, max(by_row, whole * whole)
