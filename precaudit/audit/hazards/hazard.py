"""A hazard is a finding with what every plan must do about it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from precaudit.audit.bench import Bench
from precaudit.audit.finding import Finding, Severity
from precaudit.audit.measurement import Measurement
from precaudit.audit.options import DEFAULT_MAX_ERROR
from precaudit.models.graph import Layer
from precaudit.models.plan import Replacement

NEAR_THE_LIMIT = "near the limit"


@dataclass(frozen=True)
class Hazard:
    """Plans keep the layers in `keep`, for `reason`, and make the `replacements`.

    `reaches` are the layers that a replaced constant passes through, and `batch` shows the fault.
    """

    finding: Finding
    keep: frozenset[str] = frozenset()
    reason: str = ""
    replacements: tuple[Replacement, ...] = ()
    reaches: frozenset[str] = frozenset()
    batch: int | None = None


def kept_by(hazards: Iterable[Hazard]) -> frozenset[str]:
    return frozenset().union(*(hazard.keep for hazard in hazards))


def replacements_of(hazards: Iterable[Hazard]) -> tuple[Replacement, ...]:
    return tuple(replacement for hazard in hazards for replacement in hazard.replacements)


def names(layers: Iterable[Layer]) -> tuple[str, ...]:
    return tuple(layer.name for layer in layers)


@dataclass(frozen=True)
class Effect:
    """What some layers were measured to do when they alone were narrow."""

    measurement: Measurement
    severity: Severity
    words: str

    @classmethod
    def of(
        cls,
        bench: Bench,
        layers: Iterable[str],
        batches: Sequence[int],
        replacements: Sequence[Replacement] = (),
    ) -> "Effect":
        measurement = bench.probe(bench.only(layers, replacements), dict.fromkeys(batches))
        # One batch can be outside a budget that all of the data meets.
        fails = bench.load(measurement) > 1 and any(
            bench.load(whole) > 1 for whole in bench.all_narrow().values()
        )
        words = f"Alone, this gives {measurement.summary(bench.options.max_error)}."
        return cls(measurement, "error" if fails else "warning", words)


def is_harmless(bench: Bench, measurement: Measurement) -> bool:
    """Whether a change is far too small to matter, however generous the budget."""
    return measurement.load(min(bench.options.max_error, DEFAULT_MAX_ERROR)) <= 0.05
