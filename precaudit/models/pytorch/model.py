"""An eager module as a model that the audit can run."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from precaudit.errors import InputError, RunError, first_line
from precaudit.inputs import ANY_NAME, Batch, Input
from precaudit.models.graph import Graph
from precaudit.models.model import Output, Outputs, Pin, Replay, Weight
from precaudit.models.observer import Observer
from precaudit.models.plan import Plan, Wire
from precaudit.models.pytorch.caches import are_same
from precaudit.models.pytorch.calling import Caller
from precaudit.models.pytorch.census import Census, pools_between
from precaudit.models.pytorch.emulator import Emulator
from precaudit.models.pytorch.ledger import Ledger
from precaudit.models.pytorch.loan import Loan, random_state
from precaudit.models.pytorch.names import constant_of, module_of
from precaudit.models.pytorch.outputs import comparable, outputs_in
from precaudit.models.pytorch.replay import Products, Replayer
from precaudit.models.pytorch.rules import Rules
from precaudit.models.pytorch.scopes import install
from precaudit.models.pytorch.spared import spared_weights
from precaudit.models.pytorch.survey import Survey, Surveyor
from precaudit.models.pytorch.watcher import Watcher
from precaudit.numerics.devices import raise_device_fault
from precaudit.numerics.formats import Format
from precaudit.numerics.rounding import torch_dtype

_TOLERANCE = 1e-3


class TorchModel:
    """Implements `Model`. Its layers are known once an observer has watched an FP32 run."""

    unrunnable = None

    def __init__(
        self,
        caller: Caller,
        format: Format,
        name: str,
        files: Sequence[Path] = (),
        folder: Path | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.name, self.files, self.folder, self.device = name, files, folder, caller.device
        self.inputs: Sequence[Input] = caller.inputs
        self.caller, self._format, self.notes = caller, format, notes
        self._loan = Loan(caller.module, caller.device)
        self._owners = {
            name: name.rpartition(".")[0] for name, _ in caller.module.named_parameters()
        }
        self._spared = spared_weights(caller.module, torch_dtype(format))
        self._all_narrow = Rules.of(Plan(format), self._spared)
        self._ledger = Ledger(Survey(spared=self._all_narrow.stored_wide))
        self._rounded: dict[tuple[str, bool], Tensor] = {}
        self._most_calls = 0
        self._pools: frozenset[str] = frozenset()
        self._first: Batch | None = None
        self._described = self._describe_weights()
        self._modules: dict[str, str] = {}

    @property
    def weights(self) -> Mapping[str, Weight]:
        return self._described

    @property
    def learnt(self) -> int:
        return self._ledger.entries + self._most_calls

    @property
    def modules(self) -> Mapping[str, str]:
        return self._modules

    @property
    def wiring(self) -> tuple[Wire, ...]:
        return *self._ledger.wiring(self._owners), *self._spared

    def verify(self, batch: Batch) -> Sequence[str]:
        self._first = batch
        try:
            ours = self.run(batch)  # which bounds the loops of the narrow run that the next makes
            feed = self._feed(batch)
            with self._loan.lend(self._loan.reference):
                before, state = random_state(self.device), self._loan.state()
                plain = dict(outputs_in(self._call(feed, None)))
                is_random = not torch.equal(before, random_state(self.device))
                remembers = not are_same(state, self._loan.state())
            self._pools = self._find_pools(batch) if remembers else frozenset()
            self.run(batch, observer=Observer())
        except RunError as error:
            absent = [x.name for x in self.inputs if x.name not in {*batch, ANY_NAME}]
            without = f", and no {absent[0]}" if absent and "NoneType" in str(error) else ""
            raise InputError(
                f"{self.name} does not run in FP32 on the first batch: {error}\n"
                f"It was given {_outline(batch)}{without}. "
                "Check that the model runs on such a batch."
            ) from error
        if not ours:
            raise InputError(f"{self.name} returns no tensor. Wrap it in a module that does.")
        self._described = self._describe_weights()
        notes = [*self.notes, *self.caller.notes(batch)]
        if is_random:
            notes.append("The model draws random numbers in eval mode; every run used one seed.")
        if self._pools:
            notes.append(
                "The model's first call differs from its second, as where it fills a cache. So a "
                f"name such as {min(self._pools)} stands for every call of that operator there."
            )
        if differing := [name for name in ours if not _agree(ours[name].value, plain.get(name))]:
            notes.append(
                f"{differing[0]} differs in FP32 between a plain call and one whose operators are "
                "intercepted. The latter is the reference, and is how an applied plan runs."
            )
        return notes

    def run(
        self,
        batch: Batch,
        plan: Plan | None = None,
        observer: Observer | None = None,
        flush: bool = False,
    ) -> Outputs:
        rules = Rules.of(plan, plan.wiring or self.wiring) if plan else Rules(torch.float32)
        if observer is None:
            return self._run(batch, Emulator(rules, self._format, flush and plan is not None))
        weights = self._loan.weights
        if plan:  # its layers must not join the wiring, which earlier plans were measured with
            ledger = self._ledger.scratch()
            return self._run(batch, Watcher(rules, self._format, flush, observer, ledger, weights))
        survey = partial(self._survey, batch, self._ledger.survey)
        watcher = Watcher(rules, self._format, False, observer, self._ledger, weights, survey)
        outputs = self._run(batch, watcher)
        layers = (*self._ledger.seen, *(wire.layer for wire in self.wiring))
        self._modules = {layer: path for layer in layers if (path := module_of(layer))}
        return outputs

    def run_beside(self, batch: Batch, plan: Plan, twin: Plan, flush: bool) -> tuple[Outputs, bool]:
        return self.run(batch, plan, flush=flush), False  # Python cannot run a part of a model

    def replay(self, batch: Batch, plan: Plan) -> Replay:
        wiring = self.wiring
        layers = frozenset(wire.layer for wire in wiring) | plan.keep
        products: Products = {}

        def rerun(narrow: Set[str], flush: bool) -> Outputs:
            rules = Rules.of(replace(plan, keep=layers - narrow), wiring)
            return self._run(batch, Replayer(rules, self._format, flush, products))

        return rerun

    def pins(self, graph: Graph) -> Mapping[str, Pin]:
        return self._ledger.pins(graph, self._owners)

    def alternatives(self) -> Mapping[str, Plan]:
        """Each plan keeps what is FP32 when some weights are, and the code runs as written."""
        plans = {}
        for label, weights in self.caller.wide_weights(torch_dtype(self._format)).items():
            if weights and self._first:
                survey, usual = Survey(), self._ledger.survey
                self._survey(self._first, survey, weights)
                keep = frozenset(
                    wire.layer
                    for wire in self.wiring
                    if wire.layer in survey.wide
                    and (wire.layer not in usual.wide or not weights.isdisjoint(wire.needs))
                )
                plans[label] = Plan(self._format, keep)
        return {label: plan for label, plan in plans.items() if plan.keep}

    def _find_pools(self, batch: Batch) -> frozenset[str]:
        first, second = Census(), Census()
        calls = [(self._feed(batch), census) for census in (first, second)]
        with self._loan.lend(self._loan.reference):
            install(self.caller.module, lambda: mode)
            for feed, mode in calls:
                try:
                    self._call(feed, mode)
                except RunError:  # a model that carries a state may refuse one batch twice
                    return frozenset()
        return pools_between(first, second)

    def _survey(self, batch: Batch, survey: Survey, wide: frozenset[str] = frozenset()) -> None:
        rules = replace(self._all_narrow, stored_wide=self._all_narrow.stored_wide | wide)
        try:
            with torch.no_grad():
                self._run(batch, Surveyor(rules, self._format, survey))
        except RunError:
            return  # measuring all-narrow meets the same error, and reports it

    def _run(self, batch: Batch, mode: Emulator) -> Outputs:
        feed, is_reference = self._feed(batch), mode.rules.dtype == torch.float32
        mode.is_inference, mode.pools = True, mode.pools | self._pools
        if not is_reference and self._most_calls:
            # A loop that runs until it converges may never do so in a narrow format.
            mode.most_calls = 20 * self._most_calls + 1000
        with self._loan.lend(self._values(mode)):
            install(self.caller.module, lambda: mode)
            found = dict(outputs_in(self._call(feed, mode)))
            if is_reference:
                self._most_calls = max(self._most_calls, mode.calls)
            if is_reference and isinstance(mode, Watcher):
                self._ledger.outputs |= {name: mode.name_of(found[name]) for name in found}
            # A weight that is an output gets its own values back when the loan ends.
            return {
                name: Output(
                    comparable(value.view_as(value) if value.layout is torch.strided else value),
                    self._ledger.outputs.get(name, ""),
                    mode.ranking_of(value),
                )
                for name, value in found.items()
            }

    def _feed(self, batch: Batch) -> Mapping[str, Any]:
        return self.caller.prepare(batch, lambda: self._loan.lend(self._loan.reference))

    def _call(self, feed: Mapping[str, Any], mode: Emulator | None) -> Any:
        try:
            return self.caller.call(feed)
        except (Exception, SystemExit) as error:
            raise_device_fault(error)
            where = mode.place_of(error, "forward") if mode else "forward"
            cause = first_line(error)
            raise RunError(f"{where} raised {type(error).__name__}: {cause}") from error

    def _values(self, mode: Emulator) -> Mapping[str, Tensor]:
        """Return each weight as the mode's rules store it."""
        rules, reference = mode.rules, self._loan.reference
        if rules.dtype == torch.float32:
            return reference
        replaced = rules.replaced(reference)
        values = {**reference, **replaced}
        for name in values.keys() - rules.stored_wide:
            key = (name, mode.flush)
            if name in replaced:
                values[name] = mode.narrowed(values[name])
                continue
            if key not in self._rounded:
                rounded = self._rounded.setdefault((name, False), values[name].to(rules.dtype))
                flushed = mode.flushed(rounded)
                same = flushed is rounded or torch.equal(flushed, rounded)
                self._rounded[key] = rounded if same else flushed
            values[name] = self._rounded[key]
        return values | {name: values[name].float() for name in rules.widened & values.keys()}

    def _describe_weights(self) -> dict[str, Weight]:
        needs = self._ledger.needs
        readers = {name: layer for layer in reversed(needs) for name in needs[layer]}
        weights = {
            name: Weight(value, readers.get(name) or name.rpartition(".")[0] or name)
            for name, value in self._loan.reference.items()
            if value.layout is torch.strided
        }
        for layer, number in self._ledger.constants.items():
            weights[constant_of(layer)] = Weight(torch.tensor(float(number)), layer)
        return weights


def _outline(batch: Batch) -> str:
    return ", ".join(f"{name} as {x.dtype} {list(x.shape)}" for name, x in batch.items())


def _agree(ours: Tensor, plain: Tensor | None) -> bool:
    if plain is None or (plain := comparable(plain)).shape != ours.shape:
        return False
    plain = plain.to(ours.device)
    gap, size = (
        (x.double().nan_to_num(0, 0, 0)).norm() for x in (ours.double() - plain.double(), ours)
    )
    return bool(gap <= _TOLERANCE * size) or not ours.is_floating_point()
