"""Run plans on the calibration data and measure them against FP32."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from precaudit.audit.comparison import Comparison, Heads
from precaudit.audit.measurement import Measurement
from precaudit.audit.options import Options
from precaudit.audit.profile import Profile
from precaudit.audit.progress import Progress
from precaudit.audit.reference import Reference
from precaudit.audit.team import ALONE, Team
from precaudit.data.dataset import Dataset
from precaudit.errors import RunError
from precaudit.models.candidate import Candidate
from precaudit.models.model import Model, Outputs, Pin
from precaudit.models.observer import Observer
from precaudit.models.plan import Plan, Replacement, Wire

Record: TypeAlias = Callable[[int, Outputs], Sequence[Any] | None]
"""Is shown a batch's number and outputs, and may return something to keep for each sample."""


@dataclass
class Bench:
    """A profiled model with its data: everything that later stages ask their questions of."""

    model: Model
    data: Dataset
    reference: Reference
    profile: Profile
    options: Options
    progress: Progress
    team: Team = ALONE
    trace: bool = True  # whether the errors along the depth are wanted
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

    @cached_property
    def _wiring(self) -> tuple[Wire, ...]:
        return self.model.wiring

    def for_storage(self) -> "Bench":
        """Return the bench for the layers around the products. It shares this one's runs."""
        return replace(self, options=self.options.for_storage())

    def load(self, measurement: Measurement) -> float:
        return measurement.load(self.options.max_error)

    def all_narrow(self, replacements: Sequence[Replacement] = ()) -> dict[bool, Measurement]:
        """Measure the model with every layer narrow, by whether subnormals are flushed.

        Where `replacements` change no output, the plan that makes them is measured too.
        """
        plan, modes = Plan(self.options.storage), self.options.flush_modes
        twin = replace(plan, replacements=tuple(replacements)) if replacements else None
        return {flush: self.measure(plan, flush, "Measuring all-narrow", twin) for flush in modes}

    def on_target(self, plan: Plan) -> Plan:
        """Return a plan as the hardware that the options describe would run it."""
        return replace(plan, narrow_sums=self.options.accumulate == "fp16")

    def only(self, narrow: Iterable[str], replacements: Sequence[Replacement] = ()) -> Plan:
        """Return the plan in which just these layers are narrow."""
        return Plan(self.options.storage, self.choices.difference(narrow), tuple(replacements))

    def measure(self, plan: Plan, flush: bool, stage: str, twin: Plan | None = None) -> Measurement:
        """Measure a plan on all the data, and with it a `twin` that turns out to act the same."""
        if (plan, flush) not in self._measured:
            comparison, _ = self.compare_all(plan, flush, stage, twin=twin)
            self._measured[plan, flush] = comparison.result()
            if comparison.twin:
                self._measured[comparison.twin, flush] = self._measured[plan, flush]
        return self._measured[plan, flush]

    def compare_all(
        self,
        plan: Plan,
        flush: bool,
        stage: str,
        candidate: Candidate | None = None,
        record: Record | None = None,
        twin: Plan | None = None,
    ) -> tuple[Comparison, list[Any]]:
        """Run all the data, each rank its share. `record` is the metric's, which every rank has."""
        how = flush, candidate is not None, record is not None
        others = self.team.ask("compare", plan, twin, self._wiring, self.heads, *how)
        ours = self.progress(
            self.team.share(len(self.data)), stage + ", subnormals flushed" * flush
        )
        comparison = Comparison(self.heads, twin)
        records = self.compare(comparison, plan, ours, flush, None, candidate, record)
        for theirs, further in others:
            comparison.absorb(theirs)
            records += further
        return comparison, records

    def probe(
        self,
        plan: Plan | None,
        batches: Iterable[int],
        flush: bool | None = None,
        observer: Observer | None = None,
        candidate: Candidate | None = None,
        seen: Record | None = None,
    ) -> Measurement:
        """Measure a plan on some batches, by default with subnormals flushed if they may be."""
        flush = any(self.options.flush_modes) if flush is None else flush
        comparison = Comparison(self.heads)
        self.compare(comparison, plan, batches, flush, observer, candidate, seen)
        return comparison.result()

    def compare(
        self,
        comparison: Comparison,
        plan: Plan | None,
        batches: Iterable[int],
        flush: bool,
        observer: Observer | None,
        candidate: Candidate | None,
        record: Record | None,
    ) -> list[Any]:
        """Add runs to `comparison`, and return what `record` made of their outputs.

        A `candidate` runs in place of the model.
        """
        records, plan = list[Any](), plan and self.on_target(plan)
        for index in batches:
            batch = self.data[index]
            try:
                if plan and (twin := comparison.twin):
                    outputs, alike = self.model.run_beside(batch, plan, self.on_target(twin), flush)
                    comparison.twin = twin if alike else None
                else:
                    outputs = (candidate or self.model).run(batch, plan, observer, flush)
            except RunError as error:
                comparison.fail(index, _failure(error))
            else:
                comparison.add(index, batch, self.data.sizes[index], self.reference[index], outputs)
                records += (record and record(index, outputs)) or ()
            if comparison.is_settled and not (record or observer):
                break
        return records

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
