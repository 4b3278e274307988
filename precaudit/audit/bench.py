"""Run plans on the calibration data and measure them against FP32."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from precaudit.audit.comparison import Comparison, Heads
from precaudit.audit.measurement import Measurement
from precaudit.audit.options import Options
from precaudit.audit.profile import Profile
from precaudit.audit.progress import Progress
from precaudit.audit.reference import Reference
from precaudit.data.dataset import Dataset
from precaudit.errors import RunError
from precaudit.models.candidate import Candidate
from precaudit.models.model import Model, Outputs, Pin
from precaudit.models.observer import Observer
from precaudit.models.plan import Plan, Replacement


@dataclass
class Bench:
    """A profiled model with its data: everything that later stages ask their questions of."""

    model: Model
    data: Dataset
    reference: Reference
    profile: Profile
    options: Options
    progress: Progress
    _measured: dict[tuple[Plan, bool], Measurement] = field(default_factory=dict)

    @cached_property
    def pins(self) -> Mapping[str, Pin]:
        return self.model.pins(self.profile.graph)

    @cached_property
    def choices(self) -> frozenset[str]:
        """The layers that a plan decides on."""
        layers = self.profile.graph.layers
        return frozenset(name for name in layers if not layers[name].fixed).union(self.pins)

    @cached_property
    def heads(self) -> Heads:
        return Heads.of(self.profile.graph)

    def load(self, measurement: Measurement) -> float:
        return measurement.load(self.options.max_error)

    def all_narrow(self) -> dict[bool, Measurement]:
        """Measure the model with every layer narrow, by whether subnormals are flushed."""
        plan, modes = Plan(self.options.storage), self.options.flush_modes
        return {flush: self.measure(plan, flush, "Measuring all-narrow") for flush in modes}

    def on_target(self, plan: Plan) -> Plan:
        """Return a plan as the hardware that the options describe would run it."""
        return replace(plan, narrow_sums=self.options.accumulate == "fp16")

    def only(self, narrow: Iterable[str], replacements: Sequence[Replacement] = ()) -> Plan:
        """Return the plan in which just these layers are narrow."""
        return Plan(self.options.storage, self.choices.difference(narrow), tuple(replacements))

    def measure(self, plan: Plan, flush: bool, stage: str) -> Measurement:
        """Measure a plan on all the data."""
        if (plan, flush) not in self._measured:
            stage += ", subnormals flushed" if flush else ""
            batches = self.progress(range(len(self.data)), stage)
            self._measured[plan, flush] = self.probe(plan, batches, flush)
        return self._measured[plan, flush]

    def probe(
        self,
        plan: Plan | None,
        batches: Iterable[int],
        flush: bool | None = None,
        observer: Observer | None = None,
        candidate: Candidate | None = None,
        seen: Callable[[int, Outputs], None] = lambda batch, outputs: None,
    ) -> Measurement:
        """Measure a plan on some batches, by default with subnormals flushed if they may be.

        A `candidate` runs in place of the model, and `seen` is shown each batch's outputs.
        """
        flush = any(self.options.flush_modes) if flush is None else flush
        comparison, plan = Comparison(self.heads), plan and self.on_target(plan)
        for index in batches:
            batch = self.data[index]
            try:
                outputs = (candidate or self.model).run(batch, plan, observer, flush)
            except RunError as error:
                comparison.fail(index, _failure(error))
            else:
                comparison.add(index, batch, self.data.sizes[index], self.reference[index], outputs)
                seen(index, outputs)
        return comparison.result()

    def trials(
        self,
        groups: Sequence[Set[str]],
        batches: Sequence[int],
        wide: Plan,
        flush: bool,
        stage: str,
    ) -> list[Measurement]:
        """Measure what each group of layers does when it alone is narrow, in a plan that is `wide`.

        Each batch runs once in FP32, and a trial starts from the activations before its group.
        """
        comparisons = [Comparison(self.heads) for _ in groups]
        for count, index in enumerate(batches if groups else (), 1):
            batch = self.data[index]
            rerun = self.model.replay(batch, self.on_target(wide))
            exact = rerun(frozenset(), False)
            pairs = list(zip(groups, comparisons, strict=True))
            for group, comparison in self.progress(pairs, f"{stage}, batch {count}/{len(batches)}"):
                try:
                    comparison.add(index, batch, self.data.sizes[index], exact, rerun(group, flush))
                except RunError as error:
                    comparison.fail(index, _failure(error))
            del rerun, exact  # or two batches' activations are alive at once
        return [comparison.result() for comparison in comparisons]


def _failure(error: RunError) -> str:
    return f"a run that stops, as {str(error).split(': ')[0]}"
