"""What FP32 runs show of a model: its graph, and the range of every tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from precaudit.data.dataset import Dataset
from precaudit.models.graph import Graph
from precaudit.numerics.statistics import Statistics

MASKED_SCORE = -5e3


@dataclass
class Range:
    """A tensor's statistics, and where its largest and smallest magnitudes were seen.

    `peak_index` places the peak in its tensor, whose first axis is the sample's if `by_sample`.
    """

    statistics: Statistics = field(default_factory=Statistics)
    peak_batch: int = 0
    peak_index: tuple[int, ...] = ()
    by_sample: bool = False
    smallest_batch: int = 0
    is_weight: bool = False

    def peak_sample(self, data: Dataset) -> str:
        return data.source(self.peak_batch, self.peak_index[0] if self.by_sample else None)

    def absorb(self, later: "Range") -> None:
        if later.statistics.peak > self.statistics.peak:
            self.peak_batch, self.peak_index = later.peak_batch, later.peak_index
            self.by_sample = later.by_sample
        if later.statistics.smallest < self.statistics.smallest:
            self.smallest_batch = later.smallest_batch
        self.statistics += later.statistics
        self.is_weight &= later.is_weight


@dataclass(frozen=True)
class Profile:
    graph: Graph
    ranges: Mapping[str, Range]  # by tensor, weights included
    first_batch: Mapping[str, int]  # by layer
    masked_row_batch: int | None  # a batch in which a softmax saw a row with nothing unmasked
    operands: Mapping[tuple[str, int], Range]  # their extremes, by product and side

    def statistics(self, tensor: str) -> Statistics:
        return self.ranges[tensor].statistics
