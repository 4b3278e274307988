import gfloat
import numpy as np
import pytest
import torch
from gfloat.formats import format_info_mxfp8_e4m3

from precaudit.numerics.formats import BASES, E4M3, E5M2, FP32, MXFP8
from precaudit.numerics.rounding import round_to
from precaudit.numerics.scaling import Axes, encode, quantise, scale_for, scale_of
from precaudit.numerics.scheme import Scheme


def spread(*shape, seed=0):
    rng = np.random.default_rng(seed)
    rows = 2.0 ** rng.uniform(-30, 30, (shape[0], 1))
    return np.float32(rng.normal(size=shape) * rows * 2.0 ** rng.uniform(-12, 0, shape))


@pytest.mark.parametrize("length", [32, 96, 45])
def test_mxfp8_agrees_with_gfloat(length):
    values = spread(40, length)
    values[0] = 0
    blocks = [np.pad(row, (0, -length % 32)).reshape(-1, 32) for row in values.astype(float)]
    expected = np.float32(
        [
            [
                gfloat.quantize_block(format_info_mxfp8_e4m3, x, gfloat.compute_scale_amax)
                for x in row
            ]
            for row in blocks
        ]
    ).reshape(40, -1)[:, :length]

    scheme = Scheme(MXFP8, FP32)
    np.testing.assert_array_equal(quantise(torch.tensor(values), scheme, Axes(-1)), expected)
    np.testing.assert_array_equal(quantise(torch.tensor(values.T), scheme, Axes(0)), expected.T)


def test_a_block_scale_that_is_rounded_up_clips_nothing():
    values = torch.tensor([[500.0, 1.0], [448.0, 1.0]])
    down, up = (quantise(values, Scheme(MXFP8, FP32, saturate=s), Axes(1)) for s in (True, False))
    assert down.tolist() == [[448, 1], [448, 1]]
    assert up.tolist() == [[512, 1], [448, 1]]


@pytest.mark.parametrize("base", BASES.values(), ids=str)
@pytest.mark.parametrize("format", [E4M3, E5M2], ids=str)
@pytest.mark.parametrize("power_of_two", [False, True])
def test_a_scale_is_a_normal_of_the_base_and_just_holds_the_peak(base, format, power_of_two):
    peaks = torch.tensor(2.0 ** np.random.default_rng(0).uniform(-40, 15, 500)).float()

    scales = scale_for(peaks, Scheme(format, base, power_of_two=power_of_two))

    assert torch.equal(round_to(scales, base, flush=True), scales)
    assert (peaks / scales <= format.largest * (1 + 1e-6)).all()
    filled = (peaks / scales)[scales > base.smallest_normal] / format.largest
    assert filled.min() >= (0.5 if power_of_two else 0.99)
    assert (torch.frexp(scales).mantissa == 0.5).all() == power_of_two


def test_scales_per_channel_save_a_small_channel_beside_a_large_one():
    weight = torch.tensor([[1e4, 9e3], [1e-3, 2e-3]])
    whole, apart = (
        quantise(weight, Scheme(E4M3, FP32, scales), Axes(1, 0)) for scales in ("tensor", "channel")
    )
    assert not whole[1].any()
    torch.testing.assert_close(apart, weight, rtol=1 / 16, atol=0)


def test_a_product_of_quantised_operands_is_torchs_own_fp8_kernel():
    scheme, generator = Scheme(E4M3, FP32), torch.Generator().manual_seed(0)
    a, b = (3 * torch.randn(32, 64, generator=generator) for _ in range(2))
    scales = [scale_of(x, scheme, Axes(1)) for x in (a, b)]
    codes = [(x / s).to(torch.float8_e4m3fn) for x, s in zip((a, b), scales, strict=True)]

    real = torch._scaled_mm(codes[0], codes[1].T, *scales, out_dtype=torch.float32)

    assert torch.equal(encode(a, scales[0], scheme), codes[0].float())
    ours = quantise(a, scheme, Axes(1)) @ quantise(b, scheme, Axes(1)).T
    torch.testing.assert_close(ours, real, rtol=1e-4, atol=1e-3)
