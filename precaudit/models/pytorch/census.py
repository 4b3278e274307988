"""Find the operators that a model's first call makes more or less often than its later ones.

A module that fills a cache does so, and numbering its layers would give one name to two of them.
"""

from collections import defaultdict

import torch

from precaudit.models.pytorch.emulator import Emulator
from precaudit.models.pytorch.imposer import Frame
from precaudit.models.pytorch.names import pool_of
from precaudit.models.pytorch.rules import Rules
from precaudit.numerics.formats import FP32


class Census(Emulator):
    """Runs one call in FP32, and counts each module's layers."""

    def __init__(self) -> None:
        super().__init__(Rules(torch.float32), FP32)
        self._entered: list[Frame] = []

    def enter(self, path: str) -> None:
        super().enter(path)
        self._entered.append(self.frames[-1])

    @property
    def counts(self) -> dict[str, set[int]]:
        found = defaultdict(set)
        for path, counts in self._entered:
            for op, count in counts.items():
                found[pool_of(path, op)].add(count)
        return found


def pools_between(first: Census, second: Census) -> frozenset[str]:
    before, after = first.counts, second.counts
    return frozenset(pool for pool in before.keys() & after.keys() if before[pool] != after[pool])
