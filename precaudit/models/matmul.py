"""`a @ b` by the faster library. On AMD cores, oneDNN takes as little as half of MKL's time."""

from typing import Any, cast

import torch
from torch import Tensor

_HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")
# Below this many multiplications, oneDNN's set-up costs more than its kernel saves.
_ONEDNN_MIN_WORK = 2**21


def suits_onednn(a: Tensor, b: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and a.ndim >= b.ndim == 2
        and a.shape[-1] == b.shape[0]
        and a.numel() * b.shape[1] >= _ONEDNN_MIN_WORK
        and a.is_cpu
        and b.is_cpu
        and a.dtype == b.dtype == torch.float32
        and bool(torch.backends.mkldnn.enabled)
    )


class _OneDnnProduct(torch.autograd.Function):
    """`a @ b` for a matrix `b`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Any:
        wants_a, wants_b = ctx.needs_input_grad
        ctx.save_for_backward(a if wants_b else None, b if wants_a else None)
        # Strides other than a matrix's or its transpose's get oneDNN's slow reference kernel.
        weight = b.T if b.is_contiguous() else b.T.contiguous()
        product = torch.ops.mkldnn._linear_pointwise(a, weight, None, "none", [], "")
        return product.detach()  # autograd lets nobody overwrite a view that is made in here

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        return (
            None if b is None else matmul(gradient, b.T),
            None if a is None else matmul(a.flatten(0, -2).T, gradient.flatten(0, -2)),
        )


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if suits_onednn(a, b):
        return cast(Tensor, _OneDnnProduct.apply(a, b))  # type: ignore[no-untyped-call]
    return a @ b
