from dataclasses import replace

import gfloat
import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from gfloat.formats import format_info_binary32
from onnx.reference import ReferenceEvaluator

from precaudit.numerics.formats import FORMATS, TF32
from precaudit.numerics.rounding import round_to

ELEMENTS = [format for format in FORMATS.values() if format.dtype and not format.block]
EVERY_FORMAT = pytest.mark.parametrize(
    ("format", "dtype"), [(f, np.dtype(f.dtype)) for f in ELEMENTS], ids=map(str, ELEMENTS)
)


def codes_and_midpoints(dtype):
    """Every code, every midpoint (that to the overflow too), and each one's FP32 neighbours."""
    with np.errstate(all="ignore"):
        codes = (
            np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
            .view(dtype)
            .astype(np.float32)
        )
        finite = np.unique(codes[np.isfinite(codes)]).astype(np.float64)
        beyond = 2 * finite[-1] - finite[-2]
        steps = np.concatenate([[-beyond], finite, [beyond]])
        middles = ((steps[1:] + steps[:-1]) / 2).astype(np.float32)
    ends = np.float32([np.inf, -np.inf])
    return np.concatenate([codes, middles, *(np.nextafter(middles, end) for end in ends)])


@EVERY_FORMAT
@pytest.mark.parametrize("flush", [False, True])
def test_rounding_equals_ml_dtypes_on_every_code_and_midpoint(format, dtype, flush):
    values = codes_and_midpoints(dtype)
    with np.errstate(all="ignore"):
        expected = values.astype(dtype).astype(np.float32)
    if flush:
        expected[np.abs(expected) < float(ml_dtypes.finfo(dtype).tiny)] = 0

    actual = round_to(torch.from_numpy(values), format, flush).numpy()

    np.testing.assert_array_equal(actual, expected)
    if not flush and format.specials != "fnuz":
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@EVERY_FORMAT
def test_limits_are_those_of_ml_dtypes(format, dtype):
    info = ml_dtypes.finfo(dtype)
    ours = (format.largest, format.smallest_normal, format.smallest_subnormal, format.epsilon)
    assert ours == tuple(map(float, (info.max, info.tiny, info.smallest_subnormal, info.eps)))
    edge = np.nextafter(np.float32(format.overflow), np.float32([0, np.inf]))
    with np.errstate(over="ignore"):
        assert np.isfinite(edge.astype(dtype).astype(np.float32)).tolist() == [True, False]


@pytest.mark.parametrize("format", [f for f in ELEMENTS if f.bits == 8], ids=str)
@pytest.mark.parametrize("saturate", [True, False])
def test_saturation_is_that_of_onnx_cast(format, saturate):
    values = np.append(codes_and_midpoints(np.dtype(format.dtype)), np.float32([1e9, -np.inf]))
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(format.dtype))
    cast = onnx.helper.make_node("Cast", ["x"], ["y"], to=code, saturate=saturate)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(cast).run(None, {"x": values})

    actual = round_to(torch.from_numpy(values), format, saturate=saturate)

    np.testing.assert_array_equal(actual, expected.astype(np.float32))


def test_tf32_equals_gfloat_on_every_code_and_midpoint():
    layout = replace(format_info_binary32, k=19, precision=11, num_high_nans=2**10 - 1)
    steps = np.arange(1 << 20, dtype=np.uint32) << 12
    values = np.concatenate([steps, steps + 1, steps - 1]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = gfloat.round_ndarray(layout, values.astype(np.float64))

    np.testing.assert_array_equal(round_to(torch.from_numpy(values), TF32), expected)
