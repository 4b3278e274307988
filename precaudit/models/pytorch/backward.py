"""Let autograd follow a run, whatever the model does about gradients."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from precaudit.models.pytorch.emulator import Emulator
from precaudit.models.pytorch.imposer import Args, Function, Keywords
from precaudit.models.pytorch.nests import map_floats
from precaudit.models.pytorch.rules import Rules
from precaudit.numerics.devices import raise_device_fault
from precaudit.numerics.formats import Format

_REQUIRES_GRAD = vars(torch._C.TensorBase)["requires_grad"].__get__


class Differentiable(Emulator):
    """If it is made with gradients on, they are on in every operator and off for the model's code.

    So the model takes the path that it takes in inference, checkpoints nothing, and cannot hide a
    rounding error behind `no_grad` or `detach`.
    """

    def __init__(self, rules: Rules, format: Format, flush: bool) -> None:
        super().__init__(rules, format, flush)
        self.records = torch.is_grad_enabled()
        self._outside: list[bool] = []

    def __enter__(self) -> Self:
        self._outside.append(torch.is_grad_enabled())
        torch.set_grad_enabled(False)
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        torch.set_grad_enabled(self._outside.pop())

    def __torch_function__(
        self, func: Function, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        if not self.records:
            return super().__torch_function__(func, types, args, kwargs)
        if func == _REQUIRES_GRAD and not torch.is_grad_enabled():
            return isinstance(args[0], nn.Parameter) and args[0].requires_grad
        with torch.inference_mode(False), torch.enable_grad():
            return super().__torch_function__(func, types, args, kwargs)

    def pass_through(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        if self.records and op == "detach":
            return args[0]
        return super().pass_through(op, func, args, kwargs)

    def compute(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        if self.records:
            return super().compute(op, lambda *a, **k: _differentiably(func, a, k), args, kwargs)
        return super().compute(op, func, args, kwargs)


def _differentiably(func: Function, args: Args, kwargs: Keywords) -> Any:
    """Where no gradient can flow, the audit measures the layers ahead of the call instead."""
    if func is functional.batch_norm and args[1] is not None and not kwargs["training"]:
        return _batch_norm(
            args[0], args[1], args[2], kwargs["weight"], kwargs["bias"], kwargs["eps"]
        )
    # The backward pass of an operator such as `torch.cond` traces the model's code.
    if not isinstance(func, torch._ops.HigherOrderOperator):
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            raise_device_fault(error)
    with torch.no_grad():
        return func(*map_floats(Tensor.detach, args), **kwargs)


def _batch_norm(x: Any, mean: Any, variance: Any, weight: Any, bias: Any, eps: float) -> Any:
    """Torch's own gives no gradient for the running statistics, which a narrow model rounds."""
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    shape = (-1, *[1] * (x.ndim - 2))
    return torch.addcmul(shift.view(shape), x, scale.view(shape))
