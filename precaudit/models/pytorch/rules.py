"""A plan, spelled out for one model: what each layer and each weight does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from precaudit.models.plan import Plan, Replacement, Wire
from precaudit.models.pytorch.names import SPARED, WIDENED, is_pool, limit_of, series_of
from precaudit.numerics.formats import FP32
from precaudit.numerics.rounding import torch_dtype
from precaudit.numerics.scheme import Scheme


@dataclass(frozen=True)
class Rules:
    """A layer that is neither kept nor `narrow` runs as its author wrote it."""

    dtype: torch.dtype
    keep: frozenset[str] = frozenset()
    narrow: frozenset[str] = frozenset()
    stored_wide: frozenset[str] = frozenset()
    """The weights that kept layers read, and the layers whose results they overwrite."""
    with_limit: frozenset[str] = frozenset()
    """The layers that are called with the limit of some tensor's type."""
    kept_series: frozenset[str] = frozenset()
    replacements: tuple[Replacement, ...] = ()
    narrow_sums: bool = False
    scheme: Scheme | None = None
    quantised: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    pools: frozenset[str] = frozenset()
    widened: frozenset[str] = frozenset()
    """The weights that hold their narrow values in FP32."""

    @classmethod
    def of(cls, plan: Plan, wiring: Sequence[Wire]) -> "Rules":
        """A plan that keeps nothing casts nothing either: it is exactly `model.half()`."""
        keep = frozenset() if plan.format == FP32 else plan.keep
        wires = list(wiring) if keep else []
        return cls(
            torch_dtype(plan.format),
            keep,
            frozenset(w.layer for w in wires if w.casts and w.layer not in keep),
            frozenset(
                need for w in wiring if w.layer in keep or w.layer == SPARED for need in w.needs
            ),
            frozenset(w.layer for w in wires if limit_of(w.layer) in w.needs),
            frozenset(map(series_of, keep)),
            plan.replacements,
            plan.narrow_sums,
            plan.scheme,
            plan.quantised,
            frozenset(w.layer for w in wiring if is_pool(w.layer)),
            frozenset(need for w in wiring if w.layer == WIDENED for need in w.needs),
        )

    def keeps(self, layer: str) -> bool:
        """A loop that outruns the calibration's makes new layers, which may repeat a kept one."""
        return layer in self.keep or (
            layer not in self.narrow and series_of(layer) in self.kept_series
        )

    def replaced(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the FP32 weights that the replacements change."""
        changed: dict[str, Tensor] = {}
        for replacement in self.replacements:
            if (name := replacement.weight) in weights:
                changed[name] = replacement.apply(changed.get(name, weights[name]))
        return changed
