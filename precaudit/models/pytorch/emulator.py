"""The audit's narrow run: real narrow types and kernels, with the slow ones stood in for."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from precaudit.errors import RunError
from precaudit.models.model import Ranking
from precaudit.models.narrow_sums import narrow_sums
from precaudit.models.pytorch.imposer import Args, Frame, Function, Imposer, Keywords
from precaudit.models.pytorch.kernels import FASTER
from precaudit.models.pytorch.nests import floats_in, map_floats, tensors_in
from precaudit.models.pytorch.operators import (
    RANDOM,
    RANKINGS,
    SELECTIONS,
    UNINITIALISED,
    destination,
    is_product,
    role_of,
)
from precaudit.models.pytorch.rules import Rules
from precaudit.models.pytorch.stock import takes_fast_path
from precaudit.numerics.formats import Format
from precaudit.numerics.rounding import flush_subnormals


class Emulator(Imposer):
    """Runs a narrow product as `op(x.float(), w.float()).half()`, as a kernel with an FP32
    accumulator does, and several times faster than a CPU's own half kernel.

    With `flush`, the subnormals of every narrow result become zero.
    """

    def __init__(self, rules: Rules, format: Format, flush: bool = False) -> None:
        super().__init__(rules)
        self.format, self.flush = format, flush
        self.failed: tuple[Exception, str] | None = None
        self.calls, self.most_calls = 0, math.inf
        self.is_inference = False
        self._fast_attention: Frame | None = None
        self._rankings: list[tuple[Tensor, Ranking]] = []

    def notice(self, module: nn.Module, args: Args, kwargs: Keywords) -> None:
        if self.is_inference and takes_fast_path(module, args, kwargs):
            self._fast_attention = self.frames[-1]

    def place_of(self, error: BaseException, otherwise: str) -> str:
        """Name the layer that raised `error`, if one did."""
        return self.failed[1] if self.failed and self.failed[0] is error else otherwise

    def ranking_of(self, indices: Tensor) -> Ranking | None:
        return next((ranking for known, ranking in self._rankings if known is indices), None)

    def perform(self, layer: str, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        self.calls += 1
        if self.calls > self.most_calls:
            raise RunError("a loop that ends in FP32 does not end")
        try:
            return super().perform(layer, op, FASTER.get(func, func), args, kwargs)
        except Exception as error:  # the model may mean to catch it, so it passes unchanged
            self.failed = error, layer
            raise

    def narrowed(self, tensor: Tensor) -> Tensor:
        return self.flushed(super().narrowed(tensor)) if tensor.dtype == torch.float32 else tensor

    def compute(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        if self.rules.narrow_sums and not role_of(op).exact:
            types = {kwargs["dtype"]} if kwargs.get("dtype") else {x.dtype for x in floats_in(args)}
            if types == {self.rules.dtype}:
                with narrow_sums():
                    return self._compute(op, func, args, kwargs)
        return self._compute(op, func, args, kwargs)

    def _compute(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        target, narrow = destination(op, args, kwargs), self.rules.dtype
        if target is None and self._is_emulated(op, args, kwargs):
            fast = self.frames[-1] is self._fast_attention
            if fast and func is functional.scaled_dot_product_attention:
                func = self._attend_with_narrow_scores
            return map_floats(self.narrowed, self._in_fp32(func, args, kwargs))
        if op in RANDOM and target is not None and op.endswith("_") and target.dtype == narrow:
            return target.copy_(self.narrowed(self._in_fp32(func, args, kwargs)))
        result = func(*args, **kwargs)
        if op in UNINITIALISED:  # leftover bytes would pass for the model's values
            return result.zero_()
        if op in RANKINGS:
            self._note_ranking(op, args, kwargs, result)
        if not self.flush or op in SELECTIONS:
            return result
        if target is not None:
            if target.dtype == narrow:
                target.copy_(self.flushed(target))
            return result
        if args and result is args[0]:
            return result
        return map_floats(lambda x: self.flushed(x) if x.dtype == narrow else x, result)

    def _is_emulated(self, op: str, args: Args, kwargs: Keywords) -> bool:
        """Operands of mixed types go to the real kernel, which may well refuse them."""
        narrow = self.rules.dtype
        if not (is_product(op) or op in RANDOM):
            return False
        if op in ("bilinear", "einsum") and len(floats_in(args)) > 2:
            return False  # a chain of products, whose steps are rounded and can overflow
        types = {tensor.dtype for tensor in floats_in((args, kwargs))}
        # One seed gives other noise in another type, which is no error of rounding.
        asked = kwargs.get("dtype")
        return asked is narrow if asked else types == {narrow}

    def _in_fp32(self, func: Function, args: Args, kwargs: Keywords) -> Any:
        kwargs = kwargs | {"dtype": torch.float32} if kwargs.get("dtype") else kwargs
        return func(*map_floats(Tensor.float, args), **map_floats(Tensor.float, kwargs))

    def _attend_with_narrow_scores(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, causal: bool
    ) -> Tensor:
        scores = self.narrowed(self.narrowed(q * q.shape[-1] ** -0.5).float() @ k.mT).float()
        mask = scores.new_full(scores.shape[-2:], -math.inf).triu(1) if causal else mask
        return functional.scaled_dot_product_attention(
            q * 0, k, v, scores if mask is None else scores + mask
        )

    def flushed(self, tensor: Tensor) -> Tensor:
        dense = tensor.layout is torch.strided
        return flush_subnormals(tensor, self.format) if self.flush and dense else tensor

    def _note_ranking(self, op: str, args: Args, kwargs: Keywords, result: Any) -> None:
        at = 2 if op == "topk" else 1
        default = -1 if op in ("argsort", "sort", "topk") else None
        axis = args[at] if len(args) > at else kwargs.get("dim", kwargs.get("axis", default))
        indices = tensors_in(result)[-1:]
        if isinstance(axis, int) and floats_in(args[:1]) and args[0].ndim and indices:
            self._rankings.append((indices[0], Ranking(args[0].float(), axis)))
