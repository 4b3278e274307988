"""Matrix products."""

import torch
from torch import Tensor

from precaudit.models.matmul import matmul
from precaudit.models.onnx.operators.table import lowers

lowers("MatMul")(matmul)


@lowers("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = matmul(a.T if transA else a, b.T if transB else b)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return y.to(a.dtype)


@lowers("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation.replace(" ", ""), *operands).to(operands[0].dtype)


@lowers("Det")
def det(x: Tensor) -> Tensor:
    return x.det()
