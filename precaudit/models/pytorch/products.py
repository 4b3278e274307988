"""The torch functions that multiply two operands, which a plan can have quantised.

Everything here must stay traceable by torch.compile.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from precaudit.models import operands
from precaudit.numerics.scaling import Axes

_MATRICES = operands.matrices()

# The position of the first operand, the keywords of the two, and their axes.
_PRODUCTS: dict[str, tuple[int, str, str, operands.Pair]] = {
    "linear": (0, "input", "weight", operands.matrices(right_is_transposed=True)),
    "matmul": (0, "input", "other", _MATRICES),
    "mv": (0, "input", "vec", _MATRICES),
    **dict.fromkeys(["mm", "bmm"], (0, "input", "mat2", _MATRICES)),
    **dict.fromkeys(["grouped_mm", "grouped_mm_fallback"], (0, "mat_a", "mat_b", _MATRICES)),
    "addmm": (1, "mat1", "mat2", _MATRICES),
    "addmv": (1, "mat", "vec", _MATRICES),
    **dict.fromkeys(["addbmm", "baddbmm"], (1, "batch1", "batch2", _MATRICES)),
    **{f"conv{k}d": (0, "input", "weight", operands.CONVOLUTION) for k in "123"},
    **{
        f"conv_transpose{k}d": (0, "input", "weight", operands.TRANSPOSED_CONVOLUTION)
        for k in "123"
    },
}


def map_operands(
    change: Callable[[int, Axes, Tensor], Tensor],
    op: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return a call's arguments with both operands changed, if it is a product."""
    product = _PRODUCTS.get(op.rstrip("_"))
    if op == "einsum" and isinstance(args[0], str) and (pair := operands.einsum(args[0])):
        if len(args) == 2:  # the operands may come as one list
            given = (args[0], *args[1])
            return (args[0], list(map_operands(change, op, given, {})[0][1:])), kwargs
        product = 1, "", "", pair
    if product is None:
        return args, kwargs
    first, left, right, pair = product
    positional, named = list(args), dict(kwargs)
    for side, keyword in enumerate((left, right)):
        holder: Any = positional if first + side < len(args) else named
        key = first + side if first + side < len(args) else keyword
        value = holder[key] if holder is positional or key in named else None
        if isinstance(value, Tensor) and value.is_floating_point():
            axes = operands.fitted(pair[side], value.ndim)
            if op.startswith("conv") and side == 0 and value.ndim == int(op[-2]) + 1:
                axes = Axes(0)  # it has no batch axis
            holder[key] = change(side, axes, value)
    return tuple(positional), named
