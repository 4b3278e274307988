"""One number at a time, in exact arithmetic. Text that went through a float would round twice."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from precaudit.errors import InputError
from precaudit.numerics.formats import Format

_DECIMAL = re.compile(r"(?=\.?\d)(\d*)\.?(\d*)(?:e([-+]?\d+))?", re.ASCII)
_HEX_FLOAT = re.compile(r"0x(?=.*[.p])(?=\.?[\da-f])([\da-f]*)\.?([\da-f]*)(?:p([-+]?\d+))?", re.A)
_POWER = re.compile(r"2(?:\^|\*\*)([-+]?\d+)", re.ASCII)
_PATTERN = re.compile(r"0x[\da-f]+|0b[01]+", re.ASCII)
_LONGEST = 1000  # characters
_FARTHEST = 10_000  # an exponent beyond this leaves any such text far outside every format
_BLOCK_EXPONENTS = 127  # a shared scale is an E8M0


class Number(NamedTuple):
    """`size` is the magnitude: a Fraction, or a float for Inf and NaN."""

    negative: bool
    size: Fraction | float

    def __float__(self) -> float:
        return -float(self.size) if self.negative else float(self.size)


class Pattern(NamedTuple):
    """A code, and how many bits were written for it."""

    code: int
    bits: int


def parse(text: str) -> Number | Pattern:
    """Read a decimal, a hex float, a power of two, inf, nan or a bit pattern."""
    if len(text) > _LONGEST:
        raise InputError(f"{text[:20]!r}... is too long. Give at most {_LONGEST:,} characters.")
    signed = text.strip().lower().replace("_", "").replace("\N{MINUS SIGN}", "-")
    if _PATTERN.fullmatch(signed):
        return Pattern(int(signed, 0), len(signed[2:]) * (4 if signed[1] == "x" else 1))
    negative, word = signed.startswith("-"), re.sub(r"^[-+]", "", signed)
    if word in ("inf", "infinity", "nan"):
        return Number(negative, float(word))
    if match := _POWER.fullmatch(word):
        return Number(negative, _power(2, match[1]))
    for syntax, radix, base in ((_DECIMAL, 10, 10), (_HEX_FLOAT, 16, 2)):
        if match := syntax.fullmatch(word):
            whole, part, exponent = match.groups("0")
            digits = Fraction(int(whole + part, radix), radix ** len(part))
            return Number(negative, digits * _power(base, exponent))
    raise InputError(
        f"{text!r} is not a number. Write one like 2049, -1e-8, 2^-14, 0x1.8p3, inf or nan, "
        "or a bit pattern like 0x3C00 or 0b01111110."
    )


def encode(number: Number, format: Format, saturate: bool = False) -> int:
    """Return the code of the nearest value, ties to even.

    What overflows becomes Inf, or NaN in a format without Inf; with `saturate`, the largest value.
    """
    sign = 1 << (format.bits - 1)
    largest = _code(Fraction(format.largest), format)
    if isinstance(number.size, Fraction):
        code = min(_code(number.size, format), largest + (not saturate))
    elif math.isinf(number.size):
        code = largest + (not saturate)
    else:
        code = largest + 1 + (format.has_inf << (format.mantissa_bits - 1))
    # The code after the largest is Inf or NaN. In "fnuz" it is the sign bit alone, and -0 is 0.
    return code | sign if number.negative and (code or format.specials != "fnuz") else code


def decode(code: int, format: Format) -> Number:
    sign, code_of_size = divmod(code, 1 << (format.bits - 1))
    exponent, mantissa = divmod(code_of_size, 1 << format.mantissa_bits)
    units = mantissa + (bool(exponent) << format.mantissa_bits)
    size = units * Fraction(2) ** (max(exponent, 1) - format.bias - format.mantissa_bits)
    if format.specials == "fnuz" and sign and not size:
        return Number(False, math.nan)
    if size > format.largest:
        return Number(bool(sign), math.inf if format.has_inf and not mantissa else math.nan)
    return Number(bool(sign), size)


def spacing(size: Fraction, format: Format) -> Fraction:
    """The gap between the format's values at a magnitude, as if it had no largest."""
    exponent = binade(max(size, Fraction(format.smallest_normal)))
    return Fraction(2) ** (exponent - format.mantissa_bits)


def block_scale(peak: Fraction, format: Format) -> Fraction:
    """The scale that the OCP specification gives a block with this largest magnitude."""
    exponent = binade(peak) - format.max_exponent if peak else -_BLOCK_EXPONENTS
    return Fraction(2) ** max(-_BLOCK_EXPONENTS, min(exponent, _BLOCK_EXPONENTS))


def binade(size: Fraction) -> int:
    """The exponent of the power of two at or below a positive magnitude."""
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    return exponent - (size < Fraction(2) ** exponent)


def _code(size: Fraction, format: Format) -> int:
    """Codes count the values from zero, so a mantissa that rounds up carries into the exponent."""
    step = spacing(size, format)
    binades = binade(step / Fraction(format.smallest_subnormal))
    return (binades << format.mantissa_bits) + round(size / step)


def _power(base: int, exponent: str) -> Fraction:
    return Fraction(base) ** max(-_FARTHEST, min(int(exponent), _FARTHEST))
