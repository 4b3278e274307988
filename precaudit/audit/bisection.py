"""Find by measurement the errors that gradients cannot see.

No gradient crosses a ranking, a comparison or an operator that ONNX Runtime ran, and none foresees
a division by a value that has become zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from precaudit.audit.bench import Bench
from precaudit.audit.cut import Frontier
from precaudit.audit.measurement import Measurement
from precaudit.models.plan import Replacement

_NEGLIGIBLE = 0.1**2  # of the budget, squared
_CERTAIN = 100.0  # stands in for an infinite load
_WIDTH, _WIDTH_WHEN_FAILING = 4, 16  # groups that one round splits


@dataclass(frozen=True)
class Trial:
    """Layers that, narrow, take `excess` more of the budget (squared) than was predicted."""

    layers: Sequence[str]
    measurement: Measurement
    excess: float


def excess(load: float, estimated: float, known: float) -> float:
    """Return the part of a squared load that is a surprise: estimates may be off by twice."""
    return load**2 - estimated if load**2 > 4 * estimated + known + _NEGLIGIBLE else 0.0


@dataclass(frozen=True)
class Bisector:
    """Runs groups of layers narrow on some batches, and teaches the frontier what it finds."""

    bench: Bench
    frontier: Frontier
    batches: Sequence[int]
    replacements: Sequence[Replacement]
    flush: bool

    def try_out(self, groups: Sequence[Sequence[str]], stage: str) -> list[Trial]:
        sets = [frozenset(group) for group in groups]
        wide = self.bench.only((), self.replacements)
        measured = self.bench.trials(sets, self.batches, wide, self.flush, stage)
        trials = []
        for group, measurement in zip(groups, measured, strict=True):
            load = self.bench.load(measurement)
            load = _CERTAIN * len(group) if load == float("inf") else load
            predicted = self.frontier.predict(self.bench.choices.difference(group))
            trials.append(Trial(group, measurement, excess(load, *predicted)))
        return trials

    def blame(self, trials: Sequence[Trial]) -> list[Trial]:
        """Halve the most harmful groups down to single layers, and penalise what is left.

        The rounds number the logarithm of the layers, so a diffuse error stays in groups.
        """
        found: list[Trial] = []
        pending = [trial for trial in trials if trial.excess]
        while pending:
            pending.sort(key=lambda trial: (len(trial.layers) == 1, -trial.excess))
            width = min(max(sum(t.excess > 1 for t in pending), _WIDTH), _WIDTH_WHEN_FAILING)
            wholes = [trial for trial in pending[:width] if len(trial.layers) > 1]
            found += pending[len(wholes) :]
            parts = self.try_out([half for t in wholes for half in split(t.layers, 2)], "Bisecting")
            halves = list(zip(parts[::2], parts[1::2], strict=True))
            chaotic, pending = self._fail_throughout(halves), []
            for whole, pair, stop in zip(wholes, halves, chaotic, strict=True):
                guilty = [] if stop else [half for half in pair if half.excess]
                pending += guilty
                found += [] if guilty else [whole]
        for trial in found:
            self.frontier.penalise(dict.fromkeys(trial.layers, trial.excess / len(trial.layers)))
        return found

    def _fail_throughout(self, halves: Sequence[tuple[Trial, Trial]]) -> list[bool]:
        """Ahead of an unstable step, every layer fails, so there is no culprit to look for.

        The sign of it is that both halves fail, and so does a layer picked blindly from each.
        """
        suspects = [all(t.excess > 1 and len(t.layers) > 2 for t in pair) for pair in halves]
        picks = [
            [t.layers[len(t.layers) // 2]] for pair in compress(halves, suspects) for t in pair
        ]
        failed = (trial.excess > 1 for trial in self.try_out(picks, "Bisecting"))
        return [suspect and next(failed) & next(failed) for suspect in suspects]


def split(layers: Sequence[str], parts: int) -> list[Sequence[str]]:
    """Cut a list into that many runs of nearly equal length."""
    return [layers[k * len(layers) // parts : (k + 1) * len(layers) // parts] for k in range(parts)]
