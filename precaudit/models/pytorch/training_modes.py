"""The two ways to train narrow, with the arithmetic of a GPU's kernels in both directions."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from precaudit.models.observer import Role
from precaudit.models.pytorch.emulator import Emulator
from precaudit.models.pytorch.imposer import Args, Function, Keywords
from precaudit.models.pytorch.names import INPUT
from precaudit.models.pytorch.nests import floats_in, map_floats
from precaudit.models.pytorch.operators import CASTS, destination, is_product, role_of
from precaudit.models.pytorch.rules import Rules
from precaudit.models.trainer import Watch
from precaudit.numerics.formats import Format
from precaudit.numerics.rounding import torch_dtype

# CUDA's lists, from ATen/autocast_mode.h, beside the products and the losses.
_NARROW_NAMES = (
    "addr gru gru_cell linalg_multi_dot linalg_vecdot lstm lstm_cell prelu rnn_relu rnn_relu_cell "
    "rnn_tanh rnn_tanh_cell"
)
_WIDE_NAMES = (
    "acos asin cdist cosh cosine_similarity cross_entropy cumprod cumsum dist erfinv exp expm1 "
    "group_norm interpolate kl_div layer_norm linalg_matrix_norm linalg_norm linalg_vector_norm "
    "log log10 log1p log2 log_softmax logsumexp norm pdist pow prod reciprocal renorm rms_norm "
    "rsqrt sinh softmax softmin softplus square sum tan"
)
_AUTOCAST_NARROW, _AUTOCAST_WIDE = set(_NARROW_NAMES.split()), set(_WIDE_NAMES.split())
_DEVICES = ("cpu", "cuda")


class Whole(Emulator):
    """Runs a model whose weights and inputs are narrow, as after `model.half()`.

    `weights` has the name of each weight that trains, by its id.
    """

    def __init__(self, format: Format, weights: Mapping[int, str], watch: Watch | None) -> None:
        super().__init__(Rules(torch_dtype(format)), format)
        self.weights, self.watch = weights, watch
        self.narrow_weights = set(weights.values())

    @contextmanager
    def running(self) -> Iterator[None]:
        yield

    def perform(self, layer: str, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        result = self.impose(layer, op, func, args, kwargs)
        if self.watch:
            is_new = destination(op, args, kwargs) is None
            for tensor in floats_in(result):
                self.watch(layer, op, _owner(tensor) if is_new else tensor)
        return result

    def impose(self, layer: str, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        return super().perform(layer, op, func, args, kwargs)

    def compute(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        if func is functional.scaled_dot_product_attention:
            return _attend(*args, **kwargs)
        is_table = op == "embedding" and not kwargs.get("sparse")
        if (is_table or role_of(op) is Role.NORM) and self._is_narrow(args):
            # A CPU's kernels sum these weights' gradients in the narrow type, and a GPU's do not.
            return self.narrowed(self._in_fp32(func, args, kwargs))
        return super().compute(op, func, args, kwargs)

    def _is_narrow(self, args: Args) -> bool:
        return any(tensor.dtype == self.rules.dtype for tensor in floats_in(args)[:1])


class Autocast(Whole):
    """Runs an FP32 model as `torch.autocast("cuda")` does. A CPU's autocast has other lists."""

    def __init__(self, format: Format, weights: Mapping[int, str], watch: Watch | None) -> None:
        super().__init__(format, weights, watch)
        self.narrow_weights = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        """The real switches are on for the model's code, which may read them or turn one off."""
        with torch.autocast("cpu", self.rules.dtype, cache_enabled=False):
            before = torch.is_autocast_enabled("cuda")
            torch.set_autocast_enabled("cuda", True)
            try:
                yield
            finally:
                torch.set_autocast_enabled("cuda", before)

    def impose(self, layer: str, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        is_on = all(map(torch.is_autocast_enabled, _DEVICES))
        operands = floats_in((args, kwargs))
        is_mixed = len({tensor.dtype for tensor in operands if tensor.ndim}) > 1
        with torch.autocast("cpu", enabled=False):
            if is_on and op not in CASTS and destination(op, args, kwargs) is None:
                if is_product(op) or op in _AUTOCAST_NARROW:
                    held = (id(x if x._base is None else x._base) for x in operands)
                    self.narrow_weights |= {self.weights[x] for x in held if x in self.weights}
                    return self.run_narrow(op, func, args, kwargs)
                if op == "batch_norm":  # whose FP32 weights leave it in the type of its input
                    return self.compute(op, func, args, kwargs)
                if op in _AUTOCAST_WIDE or op.endswith("_loss") or is_mixed:
                    args, kwargs = map_floats(self._widened, (args, kwargs))
            return func(*args) if op == INPUT else self.compute(op, func, args, kwargs)

    def _widened(self, tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.dtype == self.rules.dtype else tensor


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A fused kernel keeps the scores in FP32, and narrows their gradient for its matmuls."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query.float() @ key.float().mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if scores.requires_grad:
        scores.register_hook(partial(_through, query.dtype))  # type: ignore[no-untyped-call]
    if is_causal:
        attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        is_added = attn_mask.is_floating_point()
        scores = scores + attn_mask if is_added else scores.where(attn_mask, -math.inf)
    unseeing = scores.isneginf().all(-1, keepdim=True)
    shares = scores.masked_fill(unseeing, 0).softmax(-1).masked_fill(unseeing, 0)
    return (functional.dropout(shares, dropout_p) @ value.float()).to(value.dtype)


def _owner(tensor: Tensor) -> Tensor:
    """`linear` returns a view, and a view loses its hooks when it is overwritten."""
    base = tensor._base
    return base if base is not None and base.numel() == tensor.numel() else tensor


def _through(dtype: torch.dtype, gradient: Tensor) -> Tensor:
    return gradient.to(dtype).to(gradient.dtype)
