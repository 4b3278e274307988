"""Undo what a run stores in a module's lists, dicts and helper objects, or beside its code.

A table that the FP32 run left there would spare the narrow run its own, and hide its error. It is
undone in place, because a hook's closure may hold the same dict.
"""

import inspect
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeAlias

from torch import Tensor, nn

_Holder: TypeAlias = list[Any] | dict[Any, Any]

_DEEPEST = 5
_LONGEST = 1000  # such as a vocabulary, which is not worth a search in every run
_NOT_THE_USERS = ("builtins", "torch")
_TORCHS_OWN = frozenset(vars(nn.Module()))


class Cache:
    """An attribute that may be one, and what it held when this was made."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._tensors, holders = _contents(value)
        self._saved: list[tuple[_Holder, Any]] = [
            (x, list(x) if isinstance(x, list) else dict(x)) for x in holders
        ]

    def restore(self) -> None:
        """An object whose tensors are unchanged is left alone: it may be a logger or a queue."""
        saved = self._saved
        if _contents(self.value)[0].keys() == self._tensors.keys():
            saved = saved[:1] if type(self.value) in (list, dict, OrderedDict) else []
        for holder, items in saved:
            holder.clear()
            if isinstance(holder, list):
                holder.extend(items)
            else:
                holder.update(items)


class SharedCaches:
    """The class attributes and globals of a model's code that were None or empty at first."""

    def __init__(self, model: nn.Module) -> None:
        kinds = {kind for module in model.modules() for kind in type(module).__mro__}
        kinds = {kind for kind in kinds if kind.__module__.split(".")[0] not in _NOT_THE_USERS}
        self._places = [
            (owner, name, value)
            for owner in {*kinds, *filter(None, map(inspect.getmodule, kinds))}
            for name, value in vars(owner).items()
            if value is None
            or (type(value) in (list, dict, OrderedDict, defaultdict) and not value)
        ]

    def filled(self) -> list[tuple[Any, str, Any]]:
        """Return the owner, the name and the first value of each that holds a tensor by now."""
        return [
            x
            for x in self._places
            if (now := vars(x[0]).get(x[1])) is not None and _contents(now)[0]
        ]

    @contextmanager
    def undone(self) -> Iterator[None]:
        before = {(owner, name) for owner, name, _ in self.filled()}
        try:
            yield
        finally:
            for owner, name, first in self.filled():
                if (owner, name) not in before:
                    if first is not None:
                        first.clear()
                    setattr(owner, name, first)


def caches_of(model: nn.Module) -> dict[int, Cache]:
    """By the id of the attribute."""
    values = {
        id(value): value
        for module in model.modules()
        for name, value in vars(module).items()
        if name not in _TORCHS_OWN
    }
    return {key: Cache(value) for key, value in values.items() if _contents(value)[1]}


def state_of(model: nn.Module) -> list[Any]:
    """Return each attribute, and each tensor in one."""
    values = (value for module in model.modules() for value in vars(module).values())
    return [x for value in values for x in (value, *_contents(value)[0].values())]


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
