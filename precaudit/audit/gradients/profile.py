"""Statistics of every FP32 gradient, and what a narrow forward pass does."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from precaudit.audit.gradients.result import GradientOptions
from precaudit.audit.gradients.runs import Runs
from precaudit.errors import InputError
from precaudit.numerics.formats import Format
from precaudit.numerics.rounding import round_to, torch_dtype
from precaudit.numerics.statistics import EXPONENT_BIAS, Statistics, summarise

OPTIMISERS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "sgd": lambda gradient: gradient,
    "adam": lambda gradient: gradient / (gradient.abs() + 1e-8),
}
"""Each one's first step, at a learning rate of 1 and torch's defaults."""


class GradientProfile:
    """Layers are in the order that they run. `narrow` names the layers and the weights whose
    gradients are stored narrow, and `overflowing` the layers whose narrow values overflow."""

    def __init__(self, runs: Runs, options: GradientOptions) -> None:
        self.options = options
        self.ops: dict[str, str] = {}
        self.layers: dict[str, Statistics] = defaultdict(Statistics)
        self.weights: dict[str, Statistics] = defaultdict(Statistics)
        self.narrow: set[str] = set()
        self.overflowing: dict[str, None] = {}
        self.updates: Counter[str] = Counter()
        self.swallowed: dict[str, Counter[str]] = defaultdict(Counter)
        self._infinite: set[str] = set()
        self._faint: set[str] = set()
        for batch in runs.batches("Profiling gradients"):
            for name, gradient in runs.calibrate(batch, self._watch_wide).items():
                self.weights[name] += summarise(gradient, options.format)
                self._update(name, runs.trainer.weights[name], gradient)
            narrow_weights = runs.step(batch, options.format, watch=self._watch_narrow).narrow
            self.narrow |= narrow_weights
        if not runs.judged:
            raise InputError("The loss gives no weight a gradient. Make it depend on the outputs.")

    @property
    def at_risk(self) -> dict[str, Statistics]:
        return {x: seen for x, seen in (self.layers | self.weights).items() if x in self.narrow}

    @property
    def forward_underflows(self) -> bool:
        """Whether a narrow layer's values are all subnormal on some batch."""
        return not self._faint.isdisjoint(self.narrow)

    def _watch_wide(self, layer: str, op: str, value: Tensor) -> None:
        self.ops.setdefault(layer, op)
        if _overflows(value):
            self._infinite.add(layer)
        elif 0 < _greatest(value.detach().abs()) < self.options.format.smallest_normal:
            self._faint.add(layer)
        if value.grad_fn is not None:  # a hook on a weight would outlive the run
            value.register_hook(partial(self._count, layer))  # type: ignore[no-untyped-call]

    def _count(self, layer: str, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.layers[layer] += summarise(gradient.to_dense().float(), self.options.format)

    def _watch_narrow(self, layer: str, op: str, value: Tensor) -> None:
        if value.dtype == torch_dtype(self.options.format):
            self.narrow.add(layer)
            if layer not in self._infinite and _overflows(value):
                self.overflowing[layer] = None

    def _update(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        if rate := self.options.learning_rate:
            stored, moves = round_to(weight, self.options.format), gradient != 0
            self.updates[name] += int(moves.count_nonzero())
            for optimiser, direction in OPTIMISERS.items():
                after = round_to(stored - rate * direction(gradient), self.options.format)
                self.swallowed[optimiser][name] += int((moves & (after == stored)).count_nonzero())


def _overflows(value: Tensor) -> bool:
    """-Inf is how masks are written. Where it does harm, the gradients show it."""
    return not _greatest(value) < math.inf


def _greatest(value: Tensor) -> float:
    return float(value.detach().max()) if value.layout is torch.strided and value.numel() else 0.0


def zeroed_share(seen: Statistics, format: Format, scale: float) -> float:
    return seen.share(int(seen.exponents[_bins(scale) < format.smallest_subnormal / 2].sum()))


def norm_lost(seen: Statistics, format: Format, scale: float) -> float:
    """Estimate the relative L2 error of underflow alone. A small value is lost whole, and a
    subnormal one is off by up to half a step."""
    squares = 2 * _bins(scale) ** 2  # at the geometric middle of each bin
    errors = np.minimum(squares, format.smallest_subnormal**2 / 12)
    lost = (seen.exponents * errors)[_bins(scale) < format.smallest_normal].sum()
    return math.sqrt(lost / (seen.exponents * squares).sum()) if lost else 0.0


def _bins(scale: float) -> np.ndarray:
    """Where each bin of a histogram of exponents begins, once it is scaled."""
    return scale * 2.0 ** (np.arange(256) - EXPONENT_BIAS)
