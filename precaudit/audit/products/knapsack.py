"""Choose the products with the most work whose squared errors, which add up, fit an allowance."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

_ALTERNATIVES = 16


@dataclass(frozen=True)
class Knapsack:
    prices: Mapping[str, float]
    work: Mapping[str, int]

    @cached_property
    def order(self) -> Sequence[str]:
        """The products by their price per multiply-add."""
        return sorted(self.prices, key=lambda x: (self.prices[x] / max(self.work[x], 1), x))

    def spent(self, names: Iterable[str]) -> float:
        return math.fsum(self.prices.get(name, 0.0) for name in names)

    def within(self, allowance: float) -> set[str]:
        """Go down the order, and try whether a large product that it skips is worth some others."""
        plain = self._fill(self.order, allowance)
        skipped = [name for name in self.order if name not in plain][:_ALTERNATIVES]
        others = (self._fill(dict.fromkeys([x, *self.order]), allowance) for x in skipped)
        return max([plain, *others], key=lambda taken: sum(self.work[x] for x in taken))

    def _fill(self, order: Iterable[str], allowance: float) -> set[str]:
        taken = set()
        for name in order:
            if self.prices[name] <= allowance:
                allowance -= self.prices[name]
                taken.add(name)
        return taken
