"""Training steps on the calibration data, and how far a narrow one is from FP32's."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from precaudit.audit.gradients.result import Trial
from precaudit.audit.progress import Progress
from precaudit.data.dataset import Dataset
from precaudit.errors import InputError, RunError
from precaudit.models.trainer import Step, Trainer, Watch
from precaudit.numerics.formats import FP32, Format

_MOST_CACHED = 1 << 30  # bytes of FP32 gradients; those of further batches are computed again
_NOISE = 1e-3  # a gradient that FP32's own rounding moves by more is what is left of a zero
_ZERO = torch.zeros((), device="cpu")


class Runs:
    """`labels` has one entry for each batch."""

    def __init__(
        self, trainer: Trainer, data: Dataset, labels: Sequence[Any], progress: Progress
    ) -> None:
        self.trainer, self.data, self._labels, self._progress = trainer, data, labels, progress
        self._most_cached = _MOST_CACHED // max(sum(w.nbytes for w in trainer.weights.values()), 1)
        self._references: dict[int, Mapping[str, Tensor]] = {}
        self._trials: dict[tuple[Format, int], Trial] = {}
        self._norms: dict[str, float] = defaultdict(float)
        self._noise: dict[str, float] = defaultdict(float)

    def batches(self, stage: str) -> Iterable[int]:
        return self._progress(range(len(self.data)), stage)

    @property
    def judged(self) -> list[str]:
        """The weights whose gradients are neither zero nor noise, as a key's bias has."""
        return [name for name, norm in self._norms.items() if self._noise[name] < _NOISE * norm]

    def step(
        self, batch: int, format: Format, scale: float = 1, watch: Watch | None = None
    ) -> Step:
        try:
            return self.trainer.step(self.data[batch], self._labels[batch], format, scale, watch)
        except RunError as error:
            mend = "Check that it trains on such a batch"
            raise InputError(
                f"The model does not train in {format} on {self.data.source(batch)}: {error}\n"
                f"{mend if format == FP32 else 'If it trains under autocast, pass --autocast'}."
            ) from error

    def calibrate(self, batch: int, watch: Watch) -> Mapping[str, Tensor]:
        """Return a batch's FP32 gradients. Every batch passes here before any trial."""
        gradients = self.step(batch, FP32, watch=watch).gradients
        again = self.step(batch, FP32, scale=0.7).gradients  # the same sums, rounded otherwise
        for name, gradient in gradients.items():
            if not math.isfinite(norm := _norm(gradient)):
                raise InputError(
                    f"The gradient of {name} is Inf or NaN in FP32 on {self.data.source(batch)}. "
                    "Mend the loss or the data first."
                )
            self._norms[name] = math.hypot(self._norms[name], norm)
            self._noise[name] = math.hypot(self._noise[name], _norm(again[name] - gradient))
        if batch < self._most_cached:
            self._references[batch] = gradients
        return gradients

    def trial(self, format: Format, exponent: int) -> Trial:
        """Measure the loss scale 2^exponent."""
        if (format, exponent) not in self._trials:
            self._trials[format, exponent] = deque(self._measure(format, exponent), maxlen=1)[0]
        return self._trials[format, exponent]

    def holds(self, format: Format, exponent: int, limits: Mapping[str, float]) -> bool:
        """Whether each weight's error is within its limit. That may take only one batch."""
        if (format, exponent) not in self._trials:
            for so_far in self._measure(format, exponent):
                if so_far.beyond(limits):
                    return False
            self._trials[format, exponent] = so_far
        return not self._trials[format, exponent].beyond(limits)

    def _measure(self, format: Format, exponent: int) -> Iterator[Trial]:
        """Yield the trial after each batch. Errors are against all the batches' norms, so they
        only grow."""
        scale, gaps = 2.0**exponent, dict.fromkeys(self.judged, 0.0)
        whole = math.hypot(*(self._norms[name] for name in gaps))
        for batch in self.batches(f"{format} at a scale of 2^{exponent}"):
            narrow = self.step(batch, format, scale).gradients
            if not all(gradient.isfinite().all() for gradient in narrow.values()):
                yield Trial(format, scale, math.inf, {})
                return
            wide = self._references.get(batch) or self.step(batch, FP32).gradients
            for name in gaps:  # a router may send the two runs through different weights
                gap = narrow.get(name, _ZERO) - wide.get(name, _ZERO)
                gaps[name] = math.hypot(gaps[name], _norm(gap))
            errors = {name: gaps[name] / self._norms[name] for name in gaps}
            yield Trial(format, scale, math.hypot(*gaps.values()) / whole, errors)


def _norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values, dtype=torch.float64))
