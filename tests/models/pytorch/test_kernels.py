import pytest
import torch
from torch.nn import functional

from precaudit.models.pytorch.kernels import FASTER

linear, max_pool2d = FASTER[functional.linear], FASTER[functional.max_pool2d]


def operands(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]


def assert_alike(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("bias", [(), [(128,)], [(1, 128)]], ids=str)
@pytest.mark.parametrize("shape", [(256, 96), (4, 64, 96), (2, 2, 64, 96), (96,)], ids=str)
def test_a_linear_layer_has_torchs_values_layout_and_gradients(shape, bias):
    args = operands(shape, (128, 96), *bias)
    ours, theirs = linear(*args), functional.linear(*args)

    assert_alike(ours, theirs)
    assert ours.stride() == theirs.stride()
    assert_alike(*(torch.autograd.grad(y.relu_().square().mean(), args) for y in (ours, theirs)))


def test_a_linear_layer_takes_operands_with_any_strides():
    x, weight = operands((96, 4, 64), (256, 192))
    views = x.permute(1, 2, 0), weight[::2, ::2]
    assert_alike(linear(*views), functional.linear(*views))
    assert_alike(linear(x[:, 0, 0].expand(512, 96), views[1])[7], views[1] @ x[:, 0, 0])


def test_autocast_and_transforms_reach_torchs_own_linear():
    x, weight = operands((2, 256, 96), (128, 96))
    with torch.autocast("cpu", torch.bfloat16):
        assert linear(x, weight).dtype == torch.bfloat16
    assert_alike(torch.vmap(lambda row: linear(row, weight))(x), x @ weight.T)


def test_a_mismatch_gets_torchs_own_error():
    x, weight, bias = operands((256, 96), (128, 96), (128,))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        linear(x, weight.T)
    with pytest.raises(RuntimeError, match="same dtype"):
        linear(x, weight, bias.half())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("shape", [(2, 19, 9, 11), (2, 1, 9, 11), (2, 19, 3, 3)], ids=str)
def test_a_pool_has_torchs_values_and_layout(shape, layout, dtype):
    x = operands(shape)[0].detach().to(dtype).contiguous(memory_format=layout)
    x[0, 0, 1, 1], x[1, 0, 2, 2] = torch.nan, -torch.inf
    ours, theirs = (pool(x, 3, 2, ceil_mode=True) for pool in (max_pool2d, functional.max_pool2d))

    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    assert ours.stride() == theirs.stride()
