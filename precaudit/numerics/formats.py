"""The float formats, as frozen data."""

from dataclasses import dataclass, replace
from typing import Literal

from precaudit.errors import InputError


@dataclass(frozen=True)
class Format:
    """A binary float format with subnormals. `dtype` is its name in torch and in ml_dtypes.

    `specials` says where Inf and NaN are. In "ieee" they take the whole top exponent. "fn" has no
    Inf, and NaN is the code of all ones. "fnuz" has no Inf either, NaN takes the place of -0, and
    the bias is one higher.

    A format `for_products` holds only the operands of matmuls and convolutions. With a `block`,
    each run of that many values along a sum shares a power-of-two scale. `budget` is the default
    for the relative error of a model's outputs.
    """

    name: str
    dtype: str | None
    exponent_bits: int
    mantissa_bits: int
    specials: Literal["ieee", "fn", "fnuz"] = "ieee"
    for_products: bool = False
    block: int = 0
    budget: float = 0.01

    def __str__(self) -> str:
        return self.name.upper()

    @property
    def family(self) -> str:
        """A short name, such as FP8."""
        return str(self).partition("-")[0]

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def is_fp8(self) -> bool:
        """Whether a value takes one byte, as in MXFP8 too."""
        return self.bits == 8

    @property
    def has_inf(self) -> bool:
        return self.specials == "ieee"

    @property
    def is_scaled(self) -> bool:
        """Whether its range is so short that each tensor gets a scale from calibration."""
        return self.is_fp8 and not self.block

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - (self.specials != "fnuz")

    @property
    def max_exponent(self) -> int:
        return (1 << self.exponent_bits) - 1 - self.has_inf - self.bias

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal value."""
        return 1 - self.bias

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next value."""
        return 2.0**-self.mantissa_bits

    @property
    def largest(self) -> float:
        return (2 - self.epsilon * (2 if self.specials == "fn" else 1)) * 2.0**self.max_exponent

    @property
    def overflow(self) -> float:
        """The midpoint past `largest`. It overflows too, except in "fn", which rounds it down."""
        return self.largest + self.epsilon / 2 * 2.0**self.max_exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * self.epsilon


FP32 = Format("fp32", "float32", 8, 23)
FP16 = Format("fp16", "float16", 5, 10)
BF16 = Format("bf16", "bfloat16", 8, 7)
TF32 = Format("tf32", None, 8, 10, for_products=True)
E4M3 = Format("fp8-e4m3", "float8_e4m3fn", 4, 3, "fn", for_products=True, budget=0.05)
E5M2 = Format("fp8-e5m2", "float8_e5m2", 5, 2, for_products=True, budget=0.1)
E4M3FNUZ = replace(E4M3, name="fp8-e4m3fnuz", dtype="float8_e4m3fnuz", specials="fnuz")
E5M2FNUZ = replace(E5M2, name="fp8-e5m2fnuz", dtype="float8_e5m2fnuz", specials="fnuz")
MXFP8 = replace(E4M3, name="mxfp8", block=32)

FORMATS = {f.name: f for f in (FP16, BF16, TF32, E4M3, E5M2, E4M3FNUZ, E5M2FNUZ, MXFP8)}
"""The formats that a model can be audited in."""

HALVES = {name: format for name, format in FORMATS.items() if not format.for_products}
"""Those that a whole model can be stored in."""

BASES = {**HALVES, FP32.name: FP32}
"""What the rest of a model can run in, around products in another format."""


def format_named(name: str, among: dict[str, Format] = FORMATS, option: str = "--format") -> Format:
    if str(name).lower() not in among:
        *others, last = among
        raise InputError(f"{option} takes {', '.join(others)} or {last}, not {name!r}.")
    return among[str(name).lower()]
