"""How far a narrow run is from FP32, and whether that is within the budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

SAMPLE_ALLOWANCE = 5  # one sample may be this many times outside the budget
LEAST_AGREEMENT = 0.99
_WIDEST_MARGIN, _NARROWEST_MARGIN = 0.7, 0.87


@dataclass(frozen=True)
class OutputError:
    """One output against FP32, over all batches. A figure that does not apply is None.

    Errors are relative L2 errors: `unmasked` leaves out padding and mask fills, `centred` takes
    each row's mean off logits, and `worst_sample` is against the larger of that sample's norm and
    the median one. `top5` is how often FP32's top class is among the narrow run's top five.
    `agreement` is the share of an integer output that is unchanged, ties aside.
    """

    name: str
    error: float | None = None
    unmasked: float | None = None
    centred: float | None = None
    worst_sample: float | None = None
    max_error: float | None = None
    mse: float | None = None
    cosine: float | None = None
    top1: float | None = None
    top5: float | None = None
    agreement: float | None = None


@dataclass(frozen=True)
class Measurement:
    """A measured run. `faults` are the ways in which it failed outright: NaN, Inf or a shape.

    `spread` is the relative standard error, over the samples, of the largest L2 error: the plain,
    the unmasked or the centred one.
    """

    outputs: tuple[OutputError, ...]
    faults: tuple[str, ...] = ()
    worst_batch: int = 0
    spread: float = math.inf

    @property
    def margin(self) -> float:
        """The share of the budget that a plan may take, so that it holds on other samples too.

        It leaves room for two standard errors, and some for data that is not quite alike.
        """
        return min(max(1 / (1 + 2 * self.spread), _WIDEST_MARGIN), _NARROWEST_MARGIN)

    @property
    def error(self) -> float:
        """The worst float output's relative L2 error; Inf after a fault."""
        errors = (output.error for output in self.outputs if output.error is not None)
        return math.inf if self.faults else max(errors, default=0.0)

    @property
    def emphasis(self) -> float:
        """How many times the plain error the unmasked or the centred one is, at least 1."""
        errors = (e for output in self.outputs for e in (output.unmasked, output.centred) if e)
        return max(max(errors, default=0.0) / self.error, 1.0) if self.error else 1.0

    def load(self, max_error: float) -> float:
        """The share of the budget that its tightest term takes: above 1, the budget is not met."""
        return math.inf if self.faults else max((s for s, _ in self._terms(max_error)), default=0.0)

    def summary(self, max_error: float) -> str:
        """Say in a few words how far off the run is, by the term that matters most."""
        if self.faults:
            return self.faults[0]
        load, words = max(self._terms(max_error), default=(0.0, ""))
        has_floats = any(output.error is not None for output in self.outputs)
        decisive = load > 1 and self.error <= max_error
        if words and (decisive or not has_floats):
            return words
        real = max(
            ((x.error or 0.0) if x.unmasked is None else x.unmasked for x in self.outputs),
            default=0.0,
        )
        aside = f" ({percent(real)} at unmasked positions)" * (real <= max_error < self.error)
        return f"{percent(self.error)} error{aside}"

    def _terms(self, max_error: float) -> Iterator[tuple[float, str]]:
        limit = max(max_error, 1e-30)
        for output in self.outputs:
            for error, allowance, where in (
                (output.error, 1, ""),
                (output.unmasked, 1, " at unmasked positions"),
                (output.centred, 1, " in centred logits"),
                (output.worst_sample, SAMPLE_ALLOWANCE, " on one sample"),
            ):
                if error is not None:
                    yield error / allowance / limit, f"{percent(error)} error{where}"
            if output.agreement is not None:
                changed = 1 - output.agreement
                share = round(changed / (1 - LEAST_AGREEMENT), 9)
                yield share, f"{percent(changed)} of {output.name} changed"


def percent(share: float) -> str:
    """Write a share as a percentage of two or three significant digits."""
    if not math.isfinite(share):
        return "not finite"
    value = 100 * share
    if value >= 1e6 or 0 < value < 1e-4:
        return f"{value:.1e}%"
    return f"{value:,.0f}%" if value >= 99.95 else f"{value:.{3 if value >= 10 else 2}g}%"
