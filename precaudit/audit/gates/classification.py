"""Top-1, top-5 and F1, with a class for each sample or for each of its tokens or pixels."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from precaudit.audit.comparison import attention_mask
from precaudit.audit.gates.metric import Metric, Records, Scorer, Task
from precaudit.audit.result import Flip
from precaudit.data.labels.classes import IGNORED, Classes, number_classes
from precaudit.errors import InputError
from precaudit.models.model import Outputs

_NO_ANSWER = -1
_NORMAL_95 = 1.959964
_FEWEST_OF_A_CLASS = 8


class _Answers(NamedTuple):
    """Rows of a table: in `sample`, `times` positions of class `label` got `answer`."""

    sample: NDArray[np.int64]
    label: NDArray[np.int64]
    answer: NDArray[np.int64]
    right: NDArray[np.int64]
    times: NDArray[np.int64]

    @classmethod
    def of(cls, records: Records) -> "_Answers":
        samples = np.repeat(np.arange(len(records)), [len(record) for record in records])
        return cls(samples, *np.concatenate(records).T)


class Accuracy(Metric):
    """The share of labels that are among the `top` classes. A tie goes to the first class."""

    name, top = "top-1", 1
    _classes: Classes

    def __init__(self, task: Task) -> None:
        if task.labels is None:
            raise InputError(
                f"{self.name} needs labels, and the data has neither a `labels` array nor class "
                "folders. Pass --labels, or --metric perplexity for a language model."
            )
        super().__init__(task)
        self._labels, self._output, self._threshold = task.labels, "", 0.0

    def learn(self, fp32: Iterable[Outputs]) -> None:
        """A lone score is a probability only if it is in every batch: some logits look like one."""
        batches = iter(fp32)
        first = next(batches)
        self._output = self.task.scored_output(first)
        value, rows = first[self._output].value, self.task.data.rows[0]
        width = value.numel() // rows if value.is_floating_point() else None
        scores = (outputs[self._output].value for outputs in chain([first], batches))
        if width == 1 and not any(((x < 0) | (x > 1)).any() for x in scores):
            self._threshold = 0.5
        lone = all(np.size(np.asarray(label, object)) == 1 for label in self._labels.values)
        count = max(width, 2) if width and lone and value.squeeze().ndim <= 2 else None
        sources = self.task.data.sources
        self._classes = number_classes(self._labels, sources, self.task.classes, count)
        cut = f" Took {self._output} above {self._threshold:g} for class 1." * (width == 1)
        self.note = (self._classes.note + cut).strip()

    def records(self, batch: int, outputs: Outputs) -> Records:
        value, samples = outputs[self._output].value.cpu(), self.task.samples(batch)
        rows = self.task.data.rows[batch]
        value = value[None] if rows == 1 and value.shape[:1] != (1,) else value
        if value.shape[:1] != (rows,):
            raise self._misfit(samples[0], value)
        mask = attention_mask(self.task.data[batch], value)
        masks = [None] * rows if mask is None else mask.reshape(rows, -1)
        return [self._record(*each) for each in zip(samples, value, masks, strict=False)]

    def scorer(self, records: Records) -> Scorer:
        table = _Answers.of(records)

        def score(samples: NDArray[np.int64]) -> float:
            weights = table.times * np.bincount(samples, minlength=len(records))[table.sample]
            return self._weighted(table, weights) if weights.any() else math.nan

        return score

    def vet(self, fp32: Records, max_drop: float | None) -> None:
        if max_drop and max_drop >= 1:
            raise InputError(
                f"--max-drop {max_drop:g} allows {self.name} to fall by {max_drop:.0%}, so it "
                f"could never fail. Write {max_drop:g}% or {max_drop / 100:g}."
            )
        table = _Answers.of(fp32)
        if not table.times.any():
            raise InputError(f"No label in {self._labels.origin} counts. Label some samples.")
        if doubt := _doubt(table):
            raise InputError(
                f"The labels of {self._labels.origin} do not line up with the model: {doubt}. "
                "Check their order, how classes are numbered (--classes), and the preprocessing."
            )
        self.need_enough(self._worth(table), max_drop)

    def flips(self, fp32: Records, narrow: Records) -> Sequence[Flip]:
        def right(record: NDArray[np.int64]) -> int:
            return int(record[:, 2] @ record[:, 3])

        def words(record: NDArray[np.int64], column: int) -> str:
            if record[:, 3].sum() > 1:
                return f"{right(record):,} right" if column else f"{record[:, 3].sum():,} labels"
            number = int(record[0, column])
            return "NaN" if number == _NO_ANSWER else self._classes.name(number)

        runs = zip(self.task.data.sources, fp32, narrow, strict=True)
        changed = [(name, a, b) for name, a, b in runs if not np.array_equal(a, b)]
        changed.sort(key=lambda flip: right(flip[2]) >= right(flip[1]))
        return [Flip(name, words(a, 0), words(a, 1), words(b, 1)) for name, a, b in changed]

    def interval(self, fp32: Records, narrow: Records) -> tuple[float, float] | None:
        """Bonett and Price's adjusted Wald interval. With no flips, a bootstrap's has no width."""
        before, after = _Answers.of(fp32), _Answers.of(narrow)
        if np.bincount(before.sample, before.times).max() > 1:
            return super().interval(fp32, narrow)
        change, size = before.right - after.right, len(before.right) + 2
        lost, won = ((np.count_nonzero(change == sign) + 1) / size for sign in (1, -1))
        reach = _NORMAL_95 * math.sqrt((lost + won - (lost - won) ** 2) / size)
        return float(max(lost - won - reach, -1)), float(min(lost - won + reach, 1))

    def _weighted(self, table: _Answers, weights: NDArray[np.int64]) -> float:
        return float(weights @ table.right / weights.sum())

    def _worth(self, table: _Answers) -> float:
        return float(1 / table.times.sum())

    def _record(self, sample: int, value: Tensor, mask: Tensor | None) -> NDArray[np.int64]:
        labels, scores = self._paired(sample, value)
        counted = labels != IGNORED
        counted &= mask if mask is not None and mask.shape == labels.shape else True
        labels, scores = labels[counted], scores[counted]
        width = scores.shape[1] if scores.ndim == 2 else 1
        if self.top > 1 and width <= self.top:
            raise InputError(
                f"{self.name} needs scores for more than {self.top} classes, and {self._output} "
                f"has {width}. Use --metric top1."
            )
        if scores.ndim == 1:
            answers, right = scores.long(), scores == labels
        elif (labels >= width).any():
            raise self._misfit(sample, value)
        else:
            own = scores.gather(1, labels[:, None])
            ahead = (scores > own) | ((scores == own) & (torch.arange(width) < labels[:, None]))
            broken = scores.isnan().any(1)
            answers = scores.argmax(1).masked_fill(broken, _NO_ANSWER)
            right = (ahead.sum(1) < self.top) & ~broken
        rows = torch.stack([labels, answers, right], 1).numpy()
        return np.column_stack(np.unique(rows, axis=0, return_counts=True))

    def _paired(self, sample: int, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return a label for each position, and its answer or its row of scores."""
        labels, scores = torch.from_numpy(self._classes.numbers[sample]).squeeze(), value.squeeze()
        if scores.shape == labels.shape:
            if not scores.is_floating_point():
                return labels.reshape(-1), scores.reshape(-1)
            if not labels.ndim:
                return labels[None], torch.stack([torch.tensor(self._threshold), scores])[None]
            if labels.ndim == 1 and labels.sum() == labels.count_nonzero() == 1:
                return labels.argmax()[None], scores[None]
        elif scores.is_floating_point() and scores.ndim:
            for axis in (-1, 0):
                if (rows := scores.movedim(axis, -1)).shape[:-1] == labels.shape:
                    return labels.reshape(-1), rows.reshape(-1, rows.shape[-1])
        raise self._misfit(sample, value)

    def _misfit(self, sample: int, value: Tensor) -> InputError:
        label = self._classes.numbers[sample]
        return InputError(
            f"{self._output} has shape {list(value.shape)} for {self.task.data.sources[sample]}, "
            f"whose label has shape {list(label.shape)} and reaches {label.max(initial=0)}. Give a "
            "class for each row of scores, or score it with --metric file.py:function."
        )


class TopFive(Accuracy):
    name, top = "top-5", 5


class F1(Accuracy):
    """The unweighted mean of each class's F1, over the classes that are a label or an answer."""

    name = "macro F1"

    def interval(self, fp32: Records, narrow: Records) -> tuple[float, float] | None:
        return Metric.interval(self, fp32, narrow)

    def _weighted(self, table: _Answers, weights: NDArray[np.int64]) -> float:
        size = max(table.label.max(), table.answer.max()) + 1
        answered = table.answer >= 0
        mentions = np.bincount(table.label, weights, size)
        mentions += np.bincount(table.answer[answered], weights[answered], size)
        hits = np.bincount(table.label, weights * table.right, size)
        return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))

    def _worth(self, table: _Answers) -> float:
        """An answer counts most in the rarest class."""
        sizes = np.bincount(table.label, table.times)
        return float(1 / (np.count_nonzero(sizes) * sizes[sizes > 0].min()))


def _doubt(table: _Answers) -> str | None:
    """Labels in another order, or numbered another way, would hide a drop in a low score."""
    total, correct = table.times.sum(), table.times * (table.label == table.answer)
    size = max(table.label.max(), table.answer.max()) + 1
    labelled = np.bincount(table.label, table.times, size)
    answered = np.bincount(table.answer.clip(0), table.times, size)
    accuracy = correct.sum() / total
    chance = labelled @ answered / total**2 if np.count_nonzero(labelled) > 1 else 0.0
    luck = min(3 * math.sqrt(chance * (1 - chance) / total), (1 - chance) / 2)
    if accuracy <= chance + luck:
        return f"FP32 gets {accuracy:.1%} right, where guessing would get {chance:.1%}"
    never = np.bincount(table.label, correct, size) == 0
    moved: dict[Any, Any] = {}
    for label in np.flatnonzero(never & (labelled >= _FEWEST_OF_A_CLASS)):
        own = table.label == label
        answers = np.bincount(table.answer[own].clip(0), table.times[own])
        if answers.max() >= 0.75 * labelled[label]:
            moved[answers.argmax()] = label
    if len(moved) > 1 and labelled[list(moved.values())].sum() > 0.15 * total:
        answer, label = next(iter(moved.items()))
        return f"FP32 takes whole classes for others, such as {label} for {answer}"
    return None
