"""Labels as a loss takes them: a tensor for each batch, of int64 classes or float32 targets."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from precaudit.data.dataset import Dataset
from precaudit.data.labels.classes import number_classes
from precaudit.data.labels.read import Labels


def targets(labels: Labels, data: Dataset, classes: Sequence[str]) -> tuple[list[Any], str]:
    """Return each batch's labels, and a note on how they were paired and numbered."""
    values, note = list(labels.values), labels.note
    if any(isinstance(value, str | bytes) for value in values):
        if not (classes and set(values) <= set(classes)) and (numbers := _numbers(values)):
            values = numbers
        else:
            numbered = number_classes(labels, data.sources, classes, None)
            values, note = list(numbered.numbers), f"{note} {numbered.note}".strip()
    bounds = pairwise(accumulate(data.sizes, initial=0))
    return [_stacked(values[start:end]) for start, end in bounds], note


def _numbers(words: Sequence[Any]) -> list[Any] | None:
    """Text files hold numbers as words. One fraction among them makes them all floats."""
    for kind in (np.int64, np.float64):
        try:
            return list(np.array([str(word) for word in words]).astype(kind))
        except (OverflowError, ValueError):
            continue
    return None


def _stacked(values: Sequence[Any]) -> Any:
    """Records become a dict of tensors, and labels of differing sizes a list of them."""
    if all(isinstance(value, Mapping) for value in values):
        return {key: _stacked([value.get(key) for value in values]) for key in values[0]}
    try:
        return _tensor(values)
    except ValueError:
        return [_tensor(value) for value in values]


def _tensor(value: Any) -> Any:
    array = np.array(value)
    types = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}
    kind = types.get(array.dtype.kind)
    return torch.from_numpy(array.astype(kind)) if kind else value
