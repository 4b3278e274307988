"""Borrow the user's module for a run, and give it back exactly as it was.

Weights are swapped in place, as `model.half()` does it. In a copy, a closure or a list that refers
to the original would go on using FP32 weights, and hide their rounding.
"""

import random
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from precaudit.models.pytorch.caches import SharedCaches, Snapshot, attributes_of
from precaudit.numerics.devices import CPU
from precaudit.user_code import own_random_state


def float_weights(model: nn.Module) -> dict[str, Tensor]:
    """The tensors that `model.half()` converts. A tied weight goes by its first name."""
    named = (*model.named_parameters(), *model.named_buffers())
    return {name: tensor for name, tensor in named if tensor.is_floating_point()}


class Loan:
    """Each run starts from the module's state at the time that this was made, on `device`."""

    def __init__(self, model: nn.Module, device: torch.device = CPU) -> None:
        self.weights, self._device = float_weights(model), device
        self.reference = {
            name: x.data.to(device, torch.float32) for name, x in self.weights.items()
        }
        """The weights in FP32."""
        self._states = [(module, vars(module)) for module in model.modules()]
        self._model, self._shared = model, SharedCaches(model)
        self._caches = {key: x for key, x in attributes_of(model).items() if x.holders}
        self._others = [
            (tensor, tensor.data.to(device))
            for tensor in (*model.parameters(), *model.buffers())
            if not tensor.is_floating_point()
        ]
        # Buffers hold counters and caches, and an embedding with `max_norm` rescales the rows that
        # it reads, so these may change in any run.
        renormed = (m.weight for m in model.modules() if getattr(m, "max_norm", None))
        self._written = {id(tensor) for tensor in (*model.buffers(), *renormed)}
        self._is_known = False

    @contextmanager
    def lend(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Hold the module in eval mode, with these values for its weights and a fixed seed.

        Whatever is set on it meanwhile is undone. One loan may be taken inside another.
        """
        swaps = [*((self.weights[name], values[name]) for name in self.weights), *self._others]
        data = [(tensor, tensor.data) for tensor, _ in swaps]
        states = [(module, vars(module)) for module, _ in self._states]
        caches = [Snapshot(cache.value) for cache in self._caches.values()]
        # Some models rescale their own weights, so the first run shows on copies which those are.
        on_trial, self._is_known = not self._is_known, True
        try:
            for tensor, value in swaps:
                tensor.data = _copy(value) if on_trial or id(tensor) in self._written else value
            for cache in self._caches.values():
                cache.restore()
            for module, state in self._states:
                # An overridden `train` may rewrite weights, as LoRA's merge does.
                fresh = {name: self._fresh(value) for name, value in state.items()}
                _set_state(module, fresh | {"training": False})
            with (
                self._shared.undone(),
                own_random_state(),
                torch.autocast("cpu", enabled=False),
                _uncompiled(),
                _on(self._device),
            ):
                random.seed(0)
                np.random.seed(0)
                torch.default_generator.manual_seed(0)
                yield
        finally:
            if on_trial:
                self._written |= {id(x) for x, value in swaps if not _is_same(x.data, value)}
            for module, state in states:
                _set_state(module, state)
            for cache in caches:
                cache.restore()
            for tensor, value in data:
                tensor.data = value

    def state(self) -> list[Any]:
        """Return objects that stay the very same ones unless the module stores something."""
        places = *attributes_of(self._model).values(), *self._shared.snapshots()
        own = *self._model.parameters(), *self._model.buffers()
        return [*own, *(x for place in places for x in (place.value, *place.tensors.values()))]

    def _fresh(self, value: Any) -> Any:
        kind = type(value)
        if kind in (dict, OrderedDict, list, set) and id(value) not in self._caches:
            return value.copy()
        return value.detach().to(self._device, copy=True) if kind is Tensor else value


def random_state(device: torch.device) -> Tensor:
    """The state of every torch generator that a run on `device` may draw from."""
    gpus = [] if device == CPU else [torch.get_device_module(device).get_rng_state(device)]
    return torch.cat([torch.get_rng_state(), *gpus])


@contextmanager
def _on(device: torch.device) -> Iterator[None]:
    """A GPU has a generator and an autocast of its own."""
    if device == CPU:
        yield
        return
    backend, own = (
        torch.get_device_module(device),
        torch.random.fork_rng([device], device_type=device.type),
    )
    with backend.device(device), own, torch.autocast(device.type, enabled=False):
        backend.manual_seed(0)
        yield


def _copy(tensor: Tensor) -> Tensor:
    with torch.inference_mode(tensor.is_inference()):
        return tensor.clone()


def _is_same(tensor: Tensor, other: Tensor) -> bool:
    return tensor.layout is torch.strided and torch.equal(tensor, other)


def _set_state(module: nn.Module, state: dict[str, Any]) -> None:
    object.__setattr__(module, "__dict__", state)


def _uncompiled() -> AbstractContextManager[Any]:
    """Importing the compiler takes a second, and a model that uses it has done so already."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance
