"""Reach the tensors in nested arguments and results, in ways that torch.compile can trace."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def tensors_in(value: Any) -> list[Tensor]:
    """Every operator call passes here several times, so only containers cost a recursion."""
    if isinstance(value, dict):
        value = list(value.values())
    found: list[Tensor] = []
    for item in value if isinstance(value, (list, tuple)) else [value]:
        if isinstance(item, (list, tuple, dict)):
            found += tensors_in(item) if len(item) else []
        elif isinstance(item, Tensor):
            found.append(item)
    return found


def floats_in(value: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(value) if tensor.is_floating_point()]


def map_floats(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Return `value` with each float tensor changed, in the order of `floats_in`."""
    if isinstance(value, Tensor):
        return change(value) if value.is_floating_point() else value
    if type(value) is tuple:  # a call's arguments, which need no search first
        return tuple([map_floats(change, item) for item in value])
    if not (isinstance(value, (list, tuple, dict)) and len(value) and floats_in(value)):
        return value
    if isinstance(value, dict):
        changed = {key: map_floats(change, item) for key, item in value.items()}
        return changed if type(value) is dict else type(value)(**changed)
    items = [map_floats(change, item) for item in value]
    return type(value)(*items) if hasattr(value, "_make") else type(value)(items)


def retype(value: Any, old: torch.dtype, new: torch.dtype) -> Any:
    """Return `value` with its tensors of one type cast to another."""
    return map_floats(lambda tensor: tensor.to(new) if tensor.dtype == old else tensor, value)


def map_settings(
    change: Callable[[Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return a call's arguments, each changed."""
    return tuple([change(arg) for arg in args]), {key: change(kwargs[key]) for key in kwargs}
