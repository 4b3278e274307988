"""How a batch of named arrays becomes a call of a module."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from precaudit.inputs import ANY_NAME, Batch, Input
from precaudit.numerics.devices import CPU

Borrow: TypeAlias = Callable[[], AbstractContextManager[None]]
"""Opens a block in which the module is the FP32 reference."""

_MOST_VARIADIC = 8


class Caller:
    """Feeds a module by the signature of its `forward`.

    A first parameter that is annotated as a dict, or is named like one, gets the whole batch.
    """

    def __init__(self, module: nn.Module, device: torch.device = CPU) -> None:
        self.module, self.device = module, device
        parameters = list(inspect.signature(module.forward).parameters.values())
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        kinds = {parameter.kind for parameter in parameters}
        self._leading = [p.name for p in named if p.kind <= p.POSITIONAL_OR_KEYWORD]
        inputs = [Input(p.name, optional=p.default is not p.empty) for p in named]
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            rest = [f"args{k}" for k in range(_MOST_VARIADIC)]
            self._leading += rest
            inputs += [Input(name, optional=True, positional=True) for name in rest]
        required = [spec.name for spec in inputs if not spec.optional]
        self._whole = required[0] if len(required) == 1 and _may_be_a_dict(named[0]) else None
        if self._whole or (inspect.Parameter.VAR_KEYWORD in kinds and not named):
            inputs.append(Input(ANY_NAME, optional=True))
        self.inputs: Sequence[Input] = inputs

    def prepare(self, batch: Batch, in_fp32: Borrow) -> dict[str, Any]:
        """Return fresh tensors, which the module may overwrite."""
        return {name: _tensor(array, self.device) for name, array in batch.items()}

    def call(self, feed: Mapping[str, Any]) -> Any:
        """Run the module, and return what counts as its outputs."""
        if self._whole and self._whole not in feed:
            return self.module(dict(feed))
        named, args = dict(feed), []
        for name in self._leading:
            if name not in named:
                break
            args.append(named.pop(name))
        return self.module(*args, **named)

    def wide_weights(self, dtype: torch.dtype) -> Mapping[str, frozenset[str]]:
        """For each other way of loading the model narrow, the weights that it leaves in FP32."""
        return {}

    def notes(self, batch: Batch) -> Sequence[str]:
        return ()


def _tensor(array: Any, device: torch.device) -> Tensor | list[Any]:
    if array.dtype == object:
        texts: list[Any] = array.tolist()
        return texts
    return torch.from_numpy(array.copy()).to(device)


def _may_be_a_dict(parameter: inspect.Parameter) -> bool:
    kind = typing.get_origin(parameter.annotation) or parameter.annotation
    if kind is parameter.empty or kind is Any:
        return parameter.name in ("batch", "data", "features", "inputs", "obs", "sample")
    if isinstance(kind, str):
        return "dict" in kind.lower() or "Mapping" in kind
    return isinstance(kind, type) and issubclass(kind, Mapping)
