"""What an audit of gradients finds."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from precaudit.audit.result import Provenance
from precaudit.errors import InputError
from precaudit.numerics.formats import Format
from precaudit.numerics.statistics import Statistics

Obstacle: TypeAlias = Literal["forward-overflow", "not-finite", "too-wide", "inaccurate"]


@dataclass(frozen=True)
class GradientOptions:
    """Each field is the command-line option of the same name. A wrong value raises InputError."""

    format: Format
    autocast: bool = False
    tolerance: float = 0.01
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.tolerance < 1:
            raise InputError(f"--tolerance takes a share such as 0.01 or 1%, not {self.tolerance}.")
        if self.learning_rate is not None and not 0 < self.learning_rate < float("inf"):
            raise InputError(f"--learning-rate must be positive, not {self.learning_rate}.")


@dataclass(frozen=True)
class Trial:
    """A narrow forward and backward pass on every batch, against FP32's.

    `error` is the relative L2 error of all the weights' gradients together, and `errors` has each
    weight's. Where any gradient is Inf or NaN, the first is Inf and the second is empty.
    """

    format: Format
    scale: float
    error: float
    errors: Mapping[str, float]

    @property
    def is_finite(self) -> bool:
        return bool(self.errors)

    @property
    def worst(self) -> str:
        return max(self.errors, key=self.errors.__getitem__, default="")

    def beyond(self, limits: Mapping[str, float]) -> tuple[str, ...]:
        """The weights whose errors pass their limits, the worst first. After an overflow, all."""
        if not self.is_finite:
            return tuple(limits)
        names = (name for name, limit in limits.items() if self.errors[name] > limit)
        return tuple(sorted(names, key=lambda name: -self.errors[name]))


@dataclass(frozen=True)
class Gradient:
    """The FP32 gradient of a layer's output or of a weight, against the narrow format.

    `statistics` and `norm_lost` are without a loss scale, and the `scaled_` figures with the
    result's `best` one. Lost norms are estimates from the histogram. A gradient that is not
    `narrow` stays in FP32, where none of this befalls it.
    """

    name: str
    op: str | None
    narrow: bool
    statistics: Statistics
    norm_lost: float
    scaled_zeroed_share: float | None
    scaled_norm_lost: float | None


@dataclass(frozen=True)
class WeightGradient(Gradient):
    """Errors are measured, and None for a gradient that is only noise. `swallowed_` is the share
    of non-zero updates that leave a narrow weight as it was."""

    error: float | None
    scaled_error: float | None
    swallowed_sgd: float | None
    swallowed_adam: float | None


@dataclass(frozen=True)
class Search:
    """The least and the greatest safe scale, or else the `obstacle` and where it lies.

    `best` ran at the recommended scale, or without one at the greatest that does not overflow.
    """

    best: Trial | None = None
    safe_range: tuple[float, float] | None = None
    obstacle: Obstacle | None = None
    culprits: tuple[str, ...] = ()


@dataclass(frozen=True)
class GradientResult(Search):
    """`fallback` is BF16 without a scale, which is run where FP16 has no safe one."""

    _: KW_ONLY
    model: str
    options: GradientOptions
    samples: int
    batch_size: int
    unscaled: Trial
    fallback: Trial | None
    layers: tuple[Gradient, ...]
    weights: tuple[WeightGradient, ...]
    swallowed: Mapping[str, float]
    """For "sgd" and "adam", the share of all non-zero updates that narrow weights swallow."""
    notes: tuple[str, ...]
    provenance: Provenance

    @property
    def passed(self) -> bool:
        return self.safe_range is not None

    @property
    def scale(self) -> float | None:
        """The loss scale to use."""
        return self.best.scale if self.best and self.passed else None
