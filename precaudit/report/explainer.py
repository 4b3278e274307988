"""What `precaudit formats` prints: the formats, and what a number becomes in each."""

import math
import textwrap
from collections.abc import Iterator
from decimal import Context
from fractions import Fraction
from typing import NamedTuple

from precaudit.errors import InputError
from precaudit.numerics import exact
from precaudit.numerics.exact import Number, Pattern
from precaudit.numerics.formats import FORMATS, FP32, Format
from precaudit.report.table import Table
from precaudit.report.text import printable, shorten

_ALL = (FP32, *FORMATS.values())
_WIDTH = 80
_NAN = {"ieee": "many", "fn": "2", "fnuz": "1"}
_HEADER = ("format", "stored", "error", "relative", "spacing", "kind", "bits")


class _Row(NamedTuple):
    cells: tuple[str, ...]
    is_tie: bool = False


def overview() -> list[str]:
    rows = [
        [
            _name(format),
            f"1+{format.exponent_bits}+{format.mantissa_bits}",
            f"{format.largest:.5g}",
            f"{format.smallest_normal:.3g}",
            f"{format.smallest_subnormal:.3g}",
            f"{format.epsilon:.3g}",
            "yes" if format.has_inf else "no",
            _NAN[format.specials],
        ]
        for format in _ALL
    ]
    header = ("format", "layout", "largest", "min normal", "min subnormal", "epsilon", "Inf", "NaN")
    notes = [
        "A layout counts the bits of sign, exponent and mantissa. Epsilon is the gap above 1. "
        "NaN counts its codes. The FNUZ forms of FP8 have no -0.",
        *(
            f"{format}'s row is one element. A block of {format.block} shares a scale from "
            "2^-127 to 2^127, which its largest value sets."
            for format in _ALL
            if format.block
        ),
    ]
    return [*Table(header, rows, "llrrrrll").lines(), "", *_wrapped(notes)]


def explain(text: str) -> list[str]:
    """Return a title, a table and notes. Text that is no number raises InputError."""
    given, title = exact.parse(text), shorten(printable(text.strip()), _WIDTH // 2)
    if isinstance(given, Pattern):
        return _pattern(given, title)
    rows = {format: _row(given, format) for format in _ALL}
    notes = []
    if ties := [_name(format) for format, row in rows.items() if row.is_tie]:
        notes.append(f"A tie in {', '.join(ties)}, which goes to the even mantissa.")
    if clipped := [*_saturated(given)]:
        notes.append(f"A saturating cast gives {', '.join(clipped)}.")
    notes += [_block_note(given, format) for format in _ALL if format.block]
    return [title, *_fitted([row.cells for row in rows.values()]), *_wrapped(notes)]


def _pattern(pattern: Pattern, title: str) -> list[str]:
    """A pattern is read in the narrowest formats that have room for every digit written."""
    widths = [format.bits for format in _ALL if format.bits >= pattern.bits]
    if not widths:
        raise InputError(f"{title} has {pattern.bits} bits. Give at most {FP32.bits}.")
    rows = [
        _cells(pattern.code, format)
        for format in _ALL
        if format.bits == min(widths) and not format.block
    ]
    table = Table(("format", "value", *_HEADER[-3:]), rows, "lrrll")
    padded = ", with zeros in front" * (min(widths) > pattern.bits)
    return [f"{title} as {min(widths)} bits{padded}", *table.lines()]


def _row(given: Number, format: Format) -> _Row:
    scale, size = Fraction(1), given.size
    if format.block and isinstance(size, Fraction):
        scale = exact.block_scale(size, format)
    saturate = bool(format.block) and isinstance(size, Fraction)
    code = exact.encode(Number(given.negative, size / scale), format, saturate)
    name, value, step, kind, bits = _cells(code, format, scale)
    stored, error, relative, is_tie = exact.decode(code, format).size, "-", "-", False
    if isinstance(size, Fraction) and isinstance(stored, Fraction):
        gap = stored * scale - size
        # Far outside a format, the error is the number itself, which the title shows.
        is_lost = bool(gap) and stored * scale * 10**9 < size
        error = "all" if is_lost else _digits(-gap if given.negative else gap, 3)
        relative = f"{_digits(100 * abs(gap) / size if size else gap, 3)}%"
        half = exact.spacing(stored, format) * scale / 2
        is_tie = 2 * abs(gap) == exact.spacing(size / scale, format) * scale
        if size and not stored:
            kind = "flushed"
        elif abs(gap) > half:
            kind, is_tie = "clipped", False
    elif isinstance(size, Fraction) or (math.isinf(size) and not format.has_inf):
        kind = "overflow"
    return _Row((name, value, error, relative, step, kind, bits), is_tie)


def _cells(code: int, format: Format, scale: Fraction = Fraction(1)) -> tuple[str, ...]:
    """A code's format, value, spacing, kind and bits."""
    negative, size = exact.decode(code, format)
    bits, end = f"{code:0{format.bits}b}", 1 + format.exponent_bits
    if isinstance(size, Fraction):
        value, step = _digits(size * scale, 9), _power(exact.spacing(size, format) * scale)
        kind = "normal" if size >= format.smallest_normal else "subnormal" if size else "zero"
    else:
        value, step, kind = ("Inf", "-", "infinite") if math.isinf(size) else ("NaN", "-", "NaN")
    sign = "-" * (negative and value != "NaN")
    return _name(format), sign + value, step, kind, f"{bits[0]} {bits[1:end]} {bits[end:]}"


def _saturated(given: Number) -> Iterator[str]:
    for format in _ALL:
        clipped = exact.encode(given, format, saturate=True)
        if format.is_scaled and clipped != exact.encode(given, format):
            yield f"{float(exact.decode(clipped, format)):g} in {_name(format)}"


def _block_note(given: Number, format: Format) -> str:
    if not (isinstance(given.size, Fraction) and given.size):
        return ""
    scale = exact.binade(exact.block_scale(given.size, format))
    return (
        f"{format} is shown as the largest of its block of {format.block}, whose scale is then "
        f"2^{scale}. Beside a larger value it may be subnormal or flushed."
    )


def _fitted(rows: list[tuple[str, ...]]) -> Iterator[str]:
    """Where a table is too wide, the relative error stands alone and long bits go below."""
    table = Table(_HEADER, rows, "lrrrrll")
    if any(len(line) > _WIDTH for line in table.lines()[2:]):
        header, *cut = ([*row[:2], *row[3:]] for row in (_HEADER, *rows))
        table = Table(header, cut, "lrrrll")
    for line, (*_, bits) in zip(table.lines(), (_HEADER, *rows), strict=True):
        if len(line) <= _WIDTH:
            yield line
        else:  # the end of a mantissa, under its start
            end = len(line) - len(bits.split()[-1]) // 2
            yield from (line[:end], " " * (len(line) - len(bits.split()[-1])) + line[end:])


def _name(format: Format) -> str:
    return str(format).removeprefix("FP8-")


def _digits(value: Fraction, most: int) -> str:
    """An error of 8176 is no shorter as 8180, so a few more whole digits are all written."""
    most = max(most, len(str(int(abs(value))))) if abs(value) < 10**6 else most
    rounded = Context(prec=most).divide(value.numerator, value.denominator).normalize()
    return f"{rounded:f}" if -5 < rounded.adjusted() < max(most, 6) else f"{rounded:e}"


def _power(step: Fraction) -> str:
    return _digits(step, 6) if 2**-4 <= step <= 2**16 else f"2^{exact.binade(step)}"


def _wrapped(notes: list[str]) -> list[str]:
    return [line for note in notes for line in textwrap.wrap(note, _WIDTH, break_on_hyphens=False)]
