"""Undo what a run stores in a module's lists, dicts and helper objects, or beside its code.

A table that the FP32 run left there would spare the narrow run its own, and hide its error. It is
undone in place, because a hook's closure may hold the same dict. Lists and dicts are read and
written through their base class, since a subclass may import, count or refuse on access.
"""

import inspect
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from types import ModuleType
from typing import Any, TypeAlias

from torch import Tensor, nn

_Holder: TypeAlias = list[Any] | dict[Any, Any]

_DEEPEST = 5
_WIDEST = 1000  # a vocabulary or a data set is not worth a search in every run
_MOST_SLOTS = 8
_PLAIN = (list, dict, OrderedDict, defaultdict)
_NOT_THE_USERS = ("builtins", "torch")
_TORCHS_OWN = frozenset(vars(nn.Module()))


class Snapshot:
    """The tensors in a value by their ids, and the items of each list and dict in it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.tensors: dict[int, Tensor] = {}
        self.holders: list[tuple[_Holder, list[Any]]] = []
        level, seen = [value], set()
        for _ in range(_DEEPEST):
            deeper: list[Any] = []
            for item in level:
                if id(item) not in seen:
                    seen.add(id(item))
                    deeper += self._visit(item)
            level = deeper[: 4 * _WIDEST]

    def restore(self) -> None:
        """An object whose tensors are unchanged is left alone: it may be a logger or a queue."""
        changed = [(x, items) for x, items in self.holders if not are_same(items, _items(x))]
        if changed and Snapshot(self.value).tensors.keys() == self.tensors.keys():
            changed = [(x, items) for x, items in changed if x is self.value and type(x) in _PLAIN]
        for holder, items in changed:
            _refill(holder, items)

    def _visit(self, item: Any) -> list[Any]:
        kind = type(item)
        if issubclass(kind, Tensor):
            self.tensors[id(item)] = item
        if issubclass(kind, tuple):
            return [*item[:_WIDEST]]
        if issubclass(kind, Tensor | nn.Module | ModuleType | type):
            return []
        parts: Any = item, getattr(item, "__dict__", None) if kind.__dictoffset__ else None
        found = [
            (x, _items(x))
            for x in parts
            if issubclass(type(x), list | dict) and _base(x).__len__(x) <= _WIDEST
        ]
        self.holders += found
        return [inner for _, items in found for inner in items]


class SharedCaches:
    """The class attributes and globals of a model's code that had room for a tensor at first."""

    def __init__(self, model: nn.Module) -> None:
        kinds = {kind for module in model.modules() for kind in type(module).__mro__}
        kinds = {kind for kind in kinds if kind.__module__.split(".")[0] not in _NOT_THE_USERS}
        self._places = [
            (owner, name)
            for owner in {*kinds, *filter(None, map(inspect.getmodule, kinds))}
            for name, value in vars(owner).items()
            if _is_vacant(value)
        ]

    def snapshots(self) -> list[Snapshot]:
        return [Snapshot(vars(owner).get(name)) for owner, name in self._places]

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Only a place whose tensors change is restored, so a log or a count goes on."""
        before = self.snapshots()
        try:
            yield
        finally:
            for place, old, new in zip(self._places, before, self.snapshots(), strict=True):
                if old.tensors.keys() != new.tensors.keys():
                    old.restore()
                    setattr(*place, old.value)


def attributes_of(model: nn.Module) -> dict[int, Snapshot]:
    """Return a snapshot of each attribute that torch does not manage, by the attribute's id."""
    values = {
        id(value): value
        for module in model.modules()
        for name, value in vars(module).items()
        if name not in _TORCHS_OWN
    }
    return {key: Snapshot(value) for key, value in values.items()}


def are_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _is_vacant(value: Any) -> bool:
    is_small = type(value) in _PLAIN and len(value) <= _MOST_SLOTS
    return value is None or (is_small and not Snapshot(value).tensors)


def _base(holder: _Holder) -> Any:
    return next(base for base in (list, OrderedDict, dict) if isinstance(holder, base))


def _items(holder: _Holder) -> list[Any]:
    """A dict's keys and values alternate."""
    if isinstance(holder, list):
        return list.copy(holder)
    return [*chain.from_iterable(list(_base(holder).items(holder)))]


def _refill(holder: _Holder, items: list[Any]) -> None:
    base = _base(holder)
    base.clear(holder)
    if isinstance(holder, list):
        list.extend(holder, items)
    else:
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(holder, key, value)
