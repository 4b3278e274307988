"""Undo what a run caches deep in a module's attributes, as in a helper object.

A table that the FP32 run left there would spare the narrow run its own, and hide its error.
"""

from types import ModuleType
from typing import Any, TypeAlias

from torch import Tensor, nn

_Holder: TypeAlias = list[Any] | dict[Any, Any]

_DEEPEST = 5
_LONGEST = 1000  # such as a vocabulary, which is not worth a search in every run


class Cache:
    """An attribute that may be one, and what it held when this was made."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._tensors, holders = _contents(value)
        self.saved: list[tuple[_Holder, Any]] = [
            (holder, list(holder) if isinstance(holder, list) else dict(holder))
            for holder in holders
        ]

    def restore(self) -> None:
        """An attribute whose tensors are unchanged is left alone: it may be a logger or a queue."""
        if _contents(self._value)[0].keys() == self._tensors.keys():
            return
        for holder, saved in self.saved:
            holder.clear()
            if isinstance(holder, list):
                holder.extend(saved)
            else:
                holder.update(saved)


def caches_of(model: nn.Module) -> list[Cache]:
    """Leaves out a module's flat lists and dicts, of which a loan gives each run a copy."""
    caches = {id(value): Cache(value) for value in _attributes(model)}
    return [cache for key, cache in caches.items() if any(id(x) != key for x, _ in cache.saved)]


def state_of(model: nn.Module) -> list[Any]:
    """Return each attribute, and each tensor in one."""
    return [x for value in _attributes(model) for x in (value, *_contents(value)[0].values())]


def _attributes(model: nn.Module) -> list[Any]:
    return [value for module in model.modules() for value in vars(module).values()]


def _contents(value: Any) -> tuple[dict[int, Tensor], list[_Holder]]:
    """Return the tensors in `value` by their ids, and the lists and dicts that could take more."""
    tensors: dict[int, Tensor] = {}
    holders: dict[int, _Holder] = {}
    level = [value]
    for _ in range(_DEEPEST):
        deeper: list[Any] = []
        for item in level:
            if isinstance(item, Tensor):
                tensors[id(item)] = item
            elif isinstance(item, tuple):
                deeper += item[:_LONGEST]
            elif not isinstance(item, nn.Module | ModuleType | type):
                holder = item if isinstance(item, list | dict) else getattr(item, "__dict__", None)
                if isinstance(holder, list | dict) and len(holder) <= _LONGEST:
                    holders[id(holder)] = holder
                    deeper += holder if isinstance(holder, list) else holder.values()
        level = list({id(item): item for item in deeper}.values())
    return tensors, list(holders.values())
