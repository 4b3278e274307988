"""Warn when a module under a plan runs other code than the scan saw."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Set
from functools import partial

import torch

from precaudit.models.plan import Plan
from precaudit.models.pytorch.imposer import Imposer
from precaudit.models.pytorch.names import INPUT, module_of, series_of
from precaudit.models.pytorch.rules import Rules


class Sentry(Imposer):
    """A shorter loop only lacks layers and a longer one only adds some, so it takes both."""

    def __init__(self, rules: Rules, known: Set[str], kept: dict[str, set[str]]) -> None:
        super().__init__(rules)
        self._known, self._kept = known, kept

    def review(self) -> None:
        path, counts = self.frames[-1]
        if torch.compiler.is_compiling() or not (kept := self._kept.get(path)):
            return
        ran = {self.name(path, op, k) for op, count in counts.items() for k in range(count)}
        if (gone := kept - ran) and (new := ran - self._known):
            self._kept.clear()  # for all the model's calls, so that it warns once
            warnings.warn(
                f"The plan keeps '{min(gone)}', which did not run, and does not know '{min(new)}', "
                "which did. So this call is not what was measured. Scan again if the code has "
                "changed, or with samples that take this branch.",
                stacklevel=1,
            )


def sentries(plan: Plan, rules: Rules) -> Callable[[], Imposer]:
    """Return what makes the imposer for each call of a model under `plan`."""
    known = {layer for layer, peak in plan.peaks if peak is not None}
    kept = defaultdict(set)
    for layer in known & rules.keep:
        if series_of(layer) != INPUT:
            kept[module_of(layer)].add(layer)
    return partial(Sentry, rules, known, dict(kept))
