"""What metrics have in common: a record for each sample, and a paired comparison of two runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from precaudit.audit.finding import count
from precaudit.audit.result import Flip
from precaudit.data.dataset import Dataset
from precaudit.data.items import listing
from precaudit.data.labels.read import Labels
from precaudit.errors import InputError
from precaudit.models.model import Outputs

Records: TypeAlias = Sequence[Any]
Scorer: TypeAlias = Callable[[NDArray[np.int64]], float]
"""Gives the score of the samples with these indices, among which some may repeat."""


@dataclass(frozen=True)
class Task:
    """What there is to score. `output` is --scored-output, and `classes` are the model's names."""

    data: Dataset
    labels: Labels | None
    classes: Sequence[str] = ()
    output: str | None = None

    def samples(self, batch: int) -> range:
        start = sum(self.data.sizes[:batch])
        return range(start, start + self.data.sizes[batch])

    def scored_output(self, outputs: Outputs) -> str:
        named = [name for name in outputs if "logit" in name.lower()]
        usual = ["logits"] if "logits" in outputs else named or list(outputs)
        choices = [self.output] if self.output else usual
        if len(choices) != 1 or choices[0] not in outputs:
            raise InputError(
                f"The model's outputs are {listing(list(outputs))}. Name the one to score with "
                "--scored-output."
            )
        return choices[0]


class Metric(ABC):
    """Where labels or outputs do not suit a metric, its methods raise InputError."""

    name: str
    resamples = 1000
    note = ""

    def __init__(self, task: Task) -> None:
        self.task = task

    def learn(self, fp32: Iterable[Outputs]) -> None:  # noqa: B027
        """Look at as many of FP32's batches as it takes to know what the outputs mean."""

    @abstractmethod
    def records(self, batch: int, outputs: Outputs) -> Records:
        """Return what the score needs of each real sample in a batch."""

    def narrow_records(self, batch: int, outputs: Outputs) -> Records:
        """FP32's outputs suited the metric, so a refusal is the narrow run's failure."""
        try:
            return self.records(batch, outputs)
        except (InputError, KeyError):
            return ()

    @abstractmethod
    def scorer(self, records: Records) -> Scorer: ...

    @abstractmethod
    def vet(self, fp32: Records, max_drop: float | None) -> None:
        """Raise unless the labels suit FP32's answers, and are enough to show `max_drop`."""

    def score(self, records: Records) -> float:
        return self.scorer(records)(np.arange(len(records)))

    def drop(self, fp32: float, narrow: float) -> float:
        return fp32 - narrow

    def words(self, score: float) -> str:
        return f"{score:.2%}"

    def drop_words(self, drop: float) -> str:
        return f"{100 * drop:.3g}%"

    def flips(self, fp32: Records, narrow: Records) -> Sequence[Flip]:
        return ()

    def interval(self, fp32: Records, narrow: Records) -> tuple[float, float] | None:
        """A percentile bootstrap, in which both runs are scored on the same draws of samples."""
        size, random = len(fp32), np.random.default_rng(0)
        before, after = self.scorer(fp32), self.scorer(narrow)
        draws = (random.integers(size, size=size) for _ in range(self.resamples * (size > 1)))
        drops = [self.drop(before(draw), after(draw)) for draw in draws]
        if not (drops and np.isfinite(drops).all()):
            return None
        low, high = np.quantile(drops, [0.025, 0.975])
        return float(low), float(high)

    def need_enough(self, worth: float, max_drop: float | None) -> None:
        """Raise if one sample, which is `worth` this much of the score, would decide the gate."""
        have = len(self.task.data.sources)
        if max_drop and (needed := math.ceil(round(have * worth / max_drop, 6))) > have:
            raise InputError(
                f"With {count(have, 'sample')}, one answer moves {self.name} by "
                f"{self.drop_words(worth)}, more than the {self.drop_words(max_drop)} that "
                f"--max-drop allows. Give at least {needed:,} samples, or allow more."
            )
