"""What a job returns. Every report is a view of this."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from precaudit.audit.bench import Bench
from precaudit.audit.cost import Cost, price
from precaudit.audit.finding import Finding
from precaudit.audit.measurement import Measurement
from precaudit.audit.options import Options
from precaudit.audit.profile import Range
from precaudit.audit.regions import Region
from precaudit.models.graph import Graph
from precaudit.models.model import Model
from precaudit.models.plan import Plan
from precaudit.numerics.statistics import Statistics


@dataclass(frozen=True)
class Outcome:
    """A plan as measured on all the data. `measurements` is by whether subnormals were flushed."""

    measurements: Mapping[bool, Measurement]
    cost: Cost
    max_error: float

    @classmethod
    def of(cls, bench: Bench, plan: Plan, stage: str, until_failure: bool = False) -> "Outcome":
        runs = {}
        for flush in bench.options.flush_modes:
            runs[flush] = bench.measure(plan, flush, stage)
            if until_failure and bench.load(runs[flush]) > 1:
                break
        return cls(runs, price(bench.profile.graph, plan), bench.options.max_error)

    @property
    def error(self) -> float:
        """The relative L2 error, with subnormals kept unless only flushing was asked for."""
        return next(iter(self.measurements.values())).error

    @property
    def worst(self) -> Measurement:
        return max(self.measurements.values(), key=lambda m: m.load(self.max_error))

    @property
    def passed(self) -> bool:
        return self.worst.load(self.max_error) <= 1


@dataclass(frozen=True)
class WeightResult:
    name: str
    layer: str
    statistics: Statistics


def weight_results(model: Model, seen: Mapping[str, Statistics]) -> tuple[WeightResult, ...]:
    return tuple(WeightResult(name, w.layer, seen[name]) for name, w in model.weights.items())


@dataclass(frozen=True)
class OperandResult:
    """One operand of a product, quantised. `scale` is the largest where it has several.

    Of its values, the clipped ones lie past the format's limit, and the flushed ones become zero.
    """

    peak: float
    scale: float
    clipped_share: float
    subnormal_share: float
    flushed_share: float
    snr_db: float


@dataclass(frozen=True)
class ProductResult:
    """`snr_db` is for both operands' noise together. Of E4M3 and E5M2, `suits` gives less."""

    left: OperandResult
    right: OperandResult
    snr_db: float
    suits: str | None


@dataclass(frozen=True)
class LayerResult:
    """One layer, and the values that it writes.

    `sensitivity` is the output error with only this layer narrow: from a run if
    `sensitivity_measured`, and otherwise an estimate. `flush_sensitivity` estimates what flushing
    its subnormals adds. `headroom` is how many times its peak fits below the format's limit.

    The errors follow one batch. With everything narrow, `own_error` is what the layer adds to
    exact inputs, `accumulated_error` is how far its outputs are off by then, and `amplification`
    is that over its inputs' error, where it is large. `plan_error` is accumulated under the plan.

    In a format for products, `product` describes each that could be `quantised`.
    """

    name: str
    op: str
    module: str | None
    narrow: bool
    statistics: Statistics
    headroom: float
    peak_sample: str | None
    sensitivity: float | None = None
    sensitivity_measured: bool = False
    flush_sensitivity: float | None = None
    own_error: float | None = None
    accumulated_error: float | None = None
    amplification: float | None = None
    plan_error: float | None = None
    quantised: bool = False
    product: ProductResult | None = None


@dataclass(frozen=True)
class FrontierPoint:
    """What another budget would keep. `error` is an estimate, scaled to the measured plan's."""

    max_error: float
    error: float
    kept: int
    cost: Cost


@dataclass(frozen=True)
class Flip:
    """A sample with its label, and the classes that FP32 and the narrow model give it."""

    sample: str
    label: str
    fp32: str
    narrow: str


@dataclass(frozen=True)
class Score:
    """A metric in FP32 and narrow, on the same samples. A positive `drop` is a loss.

    `interval` is the drop's paired 95% confidence interval. `flipped` has every sample whose
    answer changed, those that lost a right answer first.
    """

    metric: str
    fp32: float
    narrow: float
    drop: float
    interval: tuple[float, float] | None = None
    flipped: tuple[Flip, ...] = ()


@dataclass(frozen=True)
class Gate:
    """A condition beside the budget. `message` gives the figure and the limit in a sentence."""

    name: str
    passed: bool
    message: str
    value: float | None = None
    limit: float | None = None
    score: Score | None = None

    @property
    def verdict(self) -> bool | None:
        """None for a score that was held to no limit."""
        return None if self.passed and self.limit is None else self.passed


@dataclass(frozen=True)
class Digest:
    """The SHA-256 of one input of a job, such as its model or its data."""

    role: str
    name: str
    sha256: str


@dataclass(frozen=True)
class Provenance:
    """What it takes to repeat a job, beside its `Options`."""

    versions: Mapping[str, str]
    options: Mapping[str, object]
    inputs: tuple[Digest, ...]


@dataclass(frozen=True)
class Result:
    """Without calibration data there are only `weights` and `findings`.

    `planned` measures the recommended plan in a scan, and the candidate in a check. `rivals` are
    the results for the other formats that were compared with this, the recommended one.
    """

    model: str
    options: Options
    weights: tuple[WeightResult, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    samples: int = 0
    synthetic: bool = False
    layers: tuple[LayerResult, ...] = ()
    plan: Plan | None = None
    regions: tuple[Region, ...] = ()
    all_narrow: Outcome | None = None
    planned: Outcome | None = None
    alternatives: Mapping[str, Outcome] = field(default_factory=dict)
    frontier: tuple[FrontierPoint, ...] = ()
    gates: tuple[Gate, ...] = ()
    rivals: tuple["Result", ...] = ()
    job: Literal["scan", "check"] = "scan"
    candidate: str | None = None  # the file that a check judged; None for all-narrow
    provenance: Provenance | None = None
    ranges: Mapping[str, Range] | None = field(default=None, repr=False, compare=False)
    graph: Graph | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, bench: Bench, notes: Iterable[str]) -> "Result":
        """Return what the profile alone says, for the later stages to fill in."""
        model, data, profile = bench.model, bench.data, bench.profile
        return cls(
            model.name,
            bench.options,
            weight_results(model, {name: profile.statistics(name) for name in model.weights}),
            findings=(),
            notes=(*data.notes, *notes),
            samples=sum(data.sizes),
            synthetic=data.synthetic,
            ranges=profile.ranges,
            graph=profile.graph,
        )

    @property
    def passed(self) -> bool | None:
        """Whether the plan meets the budget and every gate; None if nothing was measured."""
        if self.planned is None:
            return None
        return self.planned.passed and all(gate.passed for gate in self.gates)

    @property
    def keep_fp32(self) -> list[str]:
        """The names of the layers that the plan keeps in FP32, region by region."""
        return [name for region in self.regions for name in region.layers]

    @property
    def keep_above(self) -> list[str]:
        """In a format for products, the names of those that stay above it, in the base or FP32."""
        return [layer.name for layer in self.layers if layer.product and not layer.quantised]

    def layer(self, name: str) -> LayerResult | None:
        return self._layers_by_name.get(name)

    @cached_property
    def _layers_by_name(self) -> Mapping[str, LayerResult]:
        return {layer.name: layer for layer in self.layers}
