import math
import struct
from fractions import Fraction

import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat.formats import format_info_ocp_e4m3, format_info_ocp_e5m2

from precaudit.numerics.exact import Number, block_scale, decode, encode, parse
from precaudit.numerics.formats import E4M3, E5M2, FORMATS, FP16, FP32, MXFP8, TF32

TYPED = [format for format in FORMATS.values() if format.dtype and not format.block]


def number(value):
    size = abs(float(value))
    return Number(math.copysign(1, value) < 0, Fraction(size) if math.isfinite(size) else size)


def values_of(format):
    """Every code of an 8-bit format, and of a wider one the edges of each binade."""
    codes = np.arange(1 << format.bits).astype(f"u{format.bits // 8}")
    codes = codes[(format.bits == 8) | ((codes + 2) % (1 << format.mantissa_bits) < 4)]
    with np.errstate(invalid="ignore"):
        return codes, codes.view(getattr(ml_dtypes, format.dtype, np.float16)).astype(np.float32)


def around(values, format):
    """The values, the midpoints above them, and the FP32 neighbours of those."""
    finite = np.unique(values[np.isfinite(values)]).astype(np.float64)
    middles = np.float32([*(finite[1:] + finite[:-1]) / 2, format.overflow, -format.overflow])
    beside = [np.nextafter(middles, np.float32(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([values, middles, *beside, np.float32([np.inf, -np.inf, -0.0])])


@pytest.mark.parametrize("format", TYPED, ids=str)
def test_codes_and_midpoints_agree_with_ml_dtypes(format):
    codes, values = values_of(format)
    assert [repr(float(decode(int(c), format))) for c in codes] == [*map(repr, values.tolist())]
    given = around(values, format)
    with np.errstate(all="ignore"):
        expected = given.astype(getattr(ml_dtypes, format.dtype, np.float16)).astype(float)
    stored = [float(decode(encode(number(x), format), format)) for x in given]
    assert [*map(repr, stored)] == [*map(repr, expected.tolist())]


@pytest.mark.parametrize(
    ("format", "info"), [(E4M3, format_info_ocp_e4m3), (E5M2, format_info_ocp_e5m2)]
)
def test_saturation_agrees_with_gfloat(format, info):
    for x in around(values_of(format)[1], format).tolist():
        stored = float(decode(encode(number(x), format, saturate=True), format))
        assert repr(stored) == repr(float(gfloat.round_float(info, x, sat=True)))


def test_fp32_agrees_with_struct_and_tf32_with_its_top_bits():
    random = np.random.default_rng(0)
    for x in (random.normal(size=500) * 10 ** random.uniform(-47, 37, 500)).tolist():
        (code,) = struct.unpack("I", struct.pack("f", x))
        assert encode(number(x), FP32) == code
        assert decode(code >> 13, TF32) == decode(code >> 13 << 13, FP32)


@pytest.mark.parametrize("peak", [1e-50, 0.1, 448.0, 500.0, 512.0, 1e50])
def test_a_blocks_scale_agrees_with_gfloat(peak):
    assert block_scale(Fraction(peak), MXFP8) == gfloat.compute_scale_amax(8, np.array([peak]))


def test_text_is_rounded_once():
    text = "2049.0000000000000000001"
    assert (np.float16(float(text)), float(decode(encode(parse(text), FP16), FP16))) == (2048, 2050)


@pytest.mark.parametrize(
    ("text", "value"),
    [(".5", 0.5), ("5.", 5), ("-1_0E+1", -100), ("0x1.8p3", 12), ("-0X.8", -0.5), ("2^-3", 0.125)],
)
def test_numbers_are_read_as_people_write_them(text, value):
    assert float(parse(text)) == value
