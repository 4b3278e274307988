"""What each torch function is called and what it does.

A function that is in no table is an ordinary layer, so nothing has to be listed to be audited.
"""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from torch import Tensor
from torch.nn import functional

from precaudit.models.observer import Role


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TRANSPARENT = _words(
    "adjoint alias as_strided broadcast_tensors broadcast_to chunk contiguous cpu cuda detach "
    "diagonal expand expand_as flatten get getitem moveaxis movedim narrow permute ravel reshape "
    "reshape_as select slice split split_with_sizes squeeze swapaxes swapdims t tensor_split "
    "transpose unbind unflatten unfold unsqueeze view view_as "
    "alpha_dropout dropout dropout1d dropout2d dropout3d feature_dropout "
    "data_ptr dim element_size format hash is_complex is_contiguous is_floating_point iter len "
    "ndimension nelement numel repr requires_grad set size storage_offset stride sym_size "
    "assert_tensor_metadata grad"
)
"""Calls that are no layers. A cast ahead of a view would cut it off from the memory it shares."""

CASTS = _words("bfloat16 double float half to type type_as to_copy")
NUMBER_READERS = _words("bool float int item numpy tolist")
"""Calls that give a tensor's values to Python."""
RANDOM = _words("exponential_ normal normal_ rand rand_like randn randn_like uniform_")
UNINITIALISED = _words("empty empty_like empty_strided new_empty new_empty_strided")
SELECTIONS = _words("cat clone embedding max_pool1d max_pool2d max_pool3d neg relu relu_ stack")
"""Calls that give only zeros and their operands' magnitudes, and so no new subnormal."""
RANKINGS = _words("argmax argmin argsort max min sort topk")

_OPERATORS = {
    Role.VIEW: "bfloat16 float half input to to_copy type type_as",
    Role.MOVE: "cat clone copy fill flip index_copy index_fill index_put masked_fill "
    "masked_scatter pad pixel_shuffle pixel_unshuffle repeat repeat_interleave roll setitem "
    "stack tile tril triu where zero",
    Role.PICK: "embedding gather index index_select masked_select take take_along_dim",
    Role.CLAMP: "abs adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d amax amin clamp "
    "clamp_max clamp_min hardtanh max max_pool1d max_pool2d max_pool3d maximum min minimum neg "
    "relu relu6",
    Role.ADD: "add sub",
    Role.MULTIPLY: "mul",
    Role.DIVIDE: "div reciprocal",
    Role.POWER: "pow rsqrt square",
    Role.ROOT: "sqrt",
    Role.MATMUL: "addbmm addmm addmv baddbmm bilinear bmm dot einsum linear matmul mm mv outer "
    "grouped_mm grouped_mm_fallback tensordot",
    Role.CONVOLUTION: "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d "
    "convolution",
    Role.SUM: "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d "
    "avg_pool3d cumsum linalg_norm linalg_vector_norm mean nanmean nansum norm std std_mean sum "
    "var var_mean",
    Role.NORM: "batch_norm group_norm instance_norm layer_norm rms_norm",
    Role.SOFTMAX: "log_softmax scaled_dot_product_attention softmax",
    Role.EXP: "exp exp2 expm1",
    Role.LOG: "log log10 log2",
    Role.PERIODIC: "cos sin tan",
    Role.COMPARE: "eq ge gt isfinite isinf isnan le lt ne",
    Role.RANK: "argmax argmin argsort sort topk",
}
_ROLES = {op: role for role, ops in _OPERATORS.items() for op in ops.split()}

# Eager mode and torch.compile report one expression under different names.
_SPELLINGS = {
    "add": "radd",
    "cat": "concat concatenate",
    "clamp": "clip",
    "div": "divide rdiv rtruediv true_divide truediv",
    "floor_divide": "floordiv rfloordiv",
    "matmul": "rmatmul",
    "mul": "multiply rmul",
    "neg": "negative",
    "pow": "rpow",
    "remainder": "mod rmod",
    "sub": "rsub subtract",
}
_SYNONYMS = {other: op for op, others in _SPELLINGS.items() for other in others.split()}
_AUGMENTED = {
    f"__i{op}__": f"{_SYNONYMS.get(op, op)}_"
    for op in ("add", "div", "floordiv", "mod", "mul", "pow", "sub", "truediv")
}


def operator(function: Callable[..., Any]) -> str:
    """Return a function's name. That of an in-place form ends in an underscore."""
    name: str = getattr(function, "__name__", "call").split(".")[0]
    if name in _AUGMENTED:
        return _AUGMENTED[name]
    plain = name.strip("_")
    in_place = name.endswith("_") and not name.endswith("__")
    return _SYNONYMS.get(plain, plain) + ("_" if in_place else "")


# The compiler cannot trace a built-in's name. This is what `torch.compiler.assume_constant_result`
# does, without the second that importing the compiler takes.
vars(operator)["_dynamo_marked_constant"] = True


def role_of(op: str) -> Role:
    return _ROLES.get(op.rstrip("_"), Role.OTHER)


def is_product(op: str) -> bool:
    return role_of(op) in (Role.MATMUL, Role.CONVOLUTION) or op == "scaled_dot_product_attention"


def destination(op: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Tensor | None:
    """Return the float tensor that a call overwrites, if any."""
    in_place = op.endswith("_") or op == "setitem" or kwargs.get("inplace") is True
    target = args[0] if in_place and args else kwargs.get("out")
    return target if isinstance(target, Tensor) and target.is_floating_point() else None


def _never(*tensors: object) -> bool:
    return False


def _opened(function: Any) -> Callable[..., Any]:
    """Torch's own code for a function, less the check that hands it to a mode as one call."""
    checks = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
    scope = function.__globals__ | dict.fromkeys(checks, _never)
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


COMPOSITES: Mapping[str, Callable[..., Any]] = {
    name: _opened(getattr(functional, name))
    for name in ("multi_head_attention_forward", "normalize")
}
"""Functions whose insides are layers of their own."""
