"""Impose a plan on a running module, call by call.

The audit measures plans through this class and `apply` ships it, so the two cannot drift apart.
Everything here must stay traceable by torch.compile.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from precaudit.models.pytorch.names import INPUT, constant_of, layer_name, pool_of
from precaudit.models.pytorch.nests import floats_in, map_floats, map_settings, retype
from precaudit.models.pytorch.operators import CASTS, COMPOSITES, TRANSPARENT, destination, operator
from precaudit.models.pytorch.products import map_operands
from precaudit.models.pytorch.rules import Rules
from precaudit.numerics.scaling import Axes, quantise

Function: TypeAlias = Callable[..., Any]
Args: TypeAlias = tuple[Any, ...]
Keywords: TypeAlias = dict[str, Any]

FP32_MAX = torch.finfo(torch.float32).max


class Frame(NamedTuple):
    """One call of a module, and how many layers of each operator it has run."""

    path: str
    counts: dict[str, int]


class Imposer(TorchFunctionMode):
    """Names each call on floats, and runs it in FP32, narrow or as written."""

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self.rules, self.pools = rules, rules.pools
        self.frames: list[Frame] = []

    def __torch_function__(
        self, func: Function, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        op, kwargs = operator(func), kwargs or {}
        if op.rstrip("_") in TRANSPARENT:
            return self.pass_through(op, func, args, kwargs)
        if op in COMPOSITES:
            with self:
                return COMPOSITES[op](*args, **kwargs)
        path, counts = self.frames[-1]
        # The operators of an exported program need not line up with those of its source.
        label = f"aten.{op}" if isinstance(func, torch._ops.OpOverload) else op
        index = counts.get(label, 0)
        result = self.perform(self.name(path, label, index), op, func, args, kwargs)
        if floats_in((args, kwargs, result)):
            counts[label] = index + 1
        return result

    def name(self, path: str, op: str, index: int) -> str:
        if self.pools and (pool := pool_of(path, op)) in self.pools:
            return pool
        return layer_name(path, op, index)

    def enter(self, path: str) -> None:
        """The model is entered twice if it has hooks, whose layers are counted with its own."""
        again = not path and self.frames and not self.frames[-1].path
        self.frames.append(self.frames[-1] if again else Frame(path, {}))

    def notice(self, module: nn.Module, args: Args, kwargs: Keywords) -> None:
        """Learn what the module that was just entered is called with."""

    def review(self) -> None:
        """Look back on the call of the module that is about to return."""

    def admit(self, name: str, value: Any) -> Any:
        """Return one of the model's inputs in the type that the plan gives it."""
        layer = layer_name("", INPUT, name)
        return map_floats(lambda x: self.perform(layer, INPUT, _same, (x,), {}), value)

    def pass_through(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        if op == "unflatten":  # the compiler cannot trace the method
            return torch.unflatten(*args, **kwargs)
        # An exported program asserts the types that it was traced in.
        return None if op == "assert_tensor_metadata" else func(*args, **kwargs)

    def compute(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        return func(*args, **kwargs)

    def narrowed(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.rules.dtype) if tensor.dtype == torch.float32 else tensor

    def perform(self, layer: str, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        rules = self.rules
        if rules.replacements:
            args, kwargs = map_settings(lambda x: self._replaced(layer, x), args, kwargs)
        target, is_kept = destination(op, args, kwargs), rules.keeps(layer)
        if layer in rules.with_limit:
            dtype = torch.float32 if is_kept else rules.dtype
            args, kwargs = map_settings(lambda x: self._limit(x, dtype), args, kwargs)
        if layer in rules.quantised:
            args, kwargs = map_operands(partial(self._quantised, layer), op, args, kwargs)
        if is_kept:
            result = self.run_wide(op, func, args, kwargs)
        elif op == INPUT:
            result = self.narrowed(args[0])
        elif op in CASTS:
            result = self.compute(op, func, args, kwargs)
        elif layer in rules.narrow:
            result = self.run_narrow(op, func, args, kwargs)
        elif rules.keep and _is_mixed(floats_in((args, kwargs)), rules.dtype):
            result = self.run_wide(op, func, args, kwargs)
        else:
            result = self.compute(op, func, args, kwargs)
        if target is None and layer in rules.stored_wide:
            return retype(result, rules.dtype, torch.float32)
        return result

    def run_wide(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        narrow = self.rules.dtype
        if op == ("half" if narrow == torch.float16 else "bfloat16"):
            return args[0].float()
        args, kwargs = map_settings(lambda x: torch.float32 if x is narrow else x, args, kwargs)
        result = self._run_cast(
            lambda x: x.float() if x.dtype == narrow else x, op, func, args, kwargs
        )
        return retype(result, narrow, torch.float32) if op in CASTS else result

    def run_narrow(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        # Beside a real tensor, torch takes a 0-d one as a plain number and does not round it.
        spared = op in ("add", "div", "mul", "sub") and any(x.ndim for x in floats_in(args))
        result = self._run_cast(
            lambda x: x if spared and not x.ndim else self.narrowed(x), op, func, args, kwargs
        )
        return (
            map_floats(self.narrowed, result) if destination(op, args, kwargs) is None else result
        )

    def _run_cast(
        self,
        cast: Callable[[Tensor], Tensor],
        op: str,
        func: Function,
        args: Args,
        kwargs: Keywords,
    ) -> Any:
        """Run a call on cast operands. What it overwrites keeps its memory and its type."""
        target = destination(op, args, kwargs)
        if target is not None and op == "setitem":  # a copy of the whole would cost too much
            value = map_floats(lambda x: cast(x).to(target.dtype), args[2])
            return self.compute(op, func, (target, args[1], value), kwargs)
        args, kwargs = map_floats(cast, args), map_floats(cast, kwargs)
        result = self.compute(op, func, args, kwargs)
        written = destination(op, args, kwargs)
        if target is None or written is None or written.dtype == target.dtype:
            return result
        return target.copy_(written)

    def _quantised(self, layer: str, side: int, axes: Axes, operand: Tensor) -> Tensor:
        scheme, scales = self.rules.scheme, self.rules.quantised[layer]
        assert scheme is not None
        values = self.narrowed(operand).detach().float()
        return self.narrowed(quantise(values, scheme, axes, scales[side]))

    def _replaced(self, layer: str, value: Any) -> Any:
        if is_number(value):
            for replacement in self.rules.replacements:
                here = replacement.weight == constant_of(layer)
                if here and abs(value - replacement.old) <= 1e-6 * abs(replacement.old):
                    return replacement.new
        return value

    def _limit(self, value: Any, dtype: torch.dtype) -> Any:
        """Make `finfo(x.dtype).min` that of the layer's own type, whichever `x` has."""
        if isinstance(value, float) and abs(value) in (FP32_MAX, torch.finfo(self.rules.dtype).max):
            return value / abs(value) * torch.finfo(dtype).max
        return value


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _is_mixed(tensors: list[Tensor], narrow: torch.dtype) -> bool:
    types = [tensor.dtype for tensor in tensors if tensor.ndim]
    return narrow in types and torch.float32 in types
