"""How the operands of a product are brought into a format, as frozen data."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from precaudit.numerics.formats import Format

Scales: TypeAlias = Literal["tensor", "channel", "none"]


@dataclass(frozen=True)
class Scheme:
    """An operand is divided by its scale, rounded to `format`, multiplied back and held in `base`.

    With `scales` of "channel", a weight has one for each output channel. Without `saturate`, a
    value past the format's limit becomes NaN or Inf, and a block's scale is rounded up to avoid it.
    """

    format: Format
    base: Format
    scales: Scales = "tensor"
    power_of_two: bool = False
    saturate: bool = True

    @property
    def is_calibrated(self) -> bool:
        return self.format.is_scaled and self.scales != "none"

    def __str__(self) -> str:
        if self.format.block:
            rule = "down, with saturation" if self.saturate else "up"
            return f"scales for blocks of {self.format.block}, rounded {rule}"
        if not self.format.is_scaled:
            return "operands rounded to nearest"
        scales = "power-of-two scales" if self.power_of_two else "scales"
        scales = f"{scales} per {self.scales}" if self.is_calibrated else "no scales"
        return f"{scales}, {'' if self.saturate else 'no '}saturation"
