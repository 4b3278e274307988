"""An ONNX file as a model that the audit can run."""

import math
import re
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from precaudit.errors import InputError, PrecauditError, RunError
from precaudit.inputs import Batch, Input
from precaudit.models.graph import Graph
from precaudit.models.model import Outputs, Pin, Replay, Weight
from precaudit.models.observer import Observer
from precaudit.models.onnx.convert import convert
from precaudit.models.onnx.crosscheck import CHECKED_RUNS, TOLERANCE, gap, runtime_results
from precaudit.models.onnx.engine import Run
from precaudit.models.onnx.opset import FP8_OPSET, raise_opset, useful_opsets
from precaudit.models.onnx.pins import find_pins
from precaudit.models.onnx.prepare import prepare
from precaudit.models.onnx.program import Program
from precaudit.models.onnx.read import read_model
from precaudit.models.onnx.widen import widen
from precaudit.models.onnx.write import check_loads, save
from precaudit.models.plan import Plan, Wire
from precaudit.numerics.devices import CPU
from precaudit.numerics.formats import Format

_SCOPES = "pkg.torch.onnx.name_scopes"


def load(
    path: Path, format: Format, has_fp8: bool = False, device: torch.device = CPU
) -> "OnnxModel":
    """Open an ONNX file, to be run in FP32 or under plans for `format`, and for FP8 below it."""
    model, files = read_model(path)
    return OnnxModel(model, format, path.name, files, has_fp8, device)


class OnnxModel:
    """Implements `Model` and `Writable`."""

    unrunnable = None

    def __init__(
        self,
        model: ir.Model,
        format: Format,
        name: str,
        files: Sequence[Path],
        has_fp8: bool = False,
        device: torch.device = CPU,
    ) -> None:
        self.name, self.files, self._format, self.device = name, files, format, device
        self.folder = files[0].parent if files else None
        try:
            prepare(model)
        except (ValueError, ir.passes.PassError) as error:
            raise InputError(f"{name} is not a valid graph ({error}); export it again") from error
        self.inputs: Sequence[Input] = [_describe(value) for value in model.graph.inputs]
        self._widening = widen(model)
        self._original = model
        self._opsets, self._obstacle = useful_opsets(model, format, has_fp8), ""
        self._has_fp8 = has_fp8
        self._program = self._next_program()
        known = {*self._program.main.inputs, *self._program.model.graph.initializers}
        if missing := sorted(set(self._program.main.captures) - known):
            raise InputError(
                f"{name} reads {missing[0]!r}, which nothing computes; export it again"
            )

    @property
    def weights(self) -> Mapping[str, Weight]:
        return self._program.weights

    @property
    def learnt(self) -> int:
        return len(self._program.entered)

    @cached_property
    def modules(self) -> Mapping[str, str]:
        # torch's exporter lists a node's enclosing modules, then the node, as a Python list.
        found = {}
        for node in self._original.graph.all_nodes():
            scopes = re.findall("'([^']*)'", node.metadata_props.get(_SCOPES, ""))
            if len(scopes) > 1 and scopes[-2]:
                found[node.name or ""] = scopes[-2]
        return found

    @property
    def output_names(self) -> Sequence[str]:
        return self._program.main.outputs

    @property
    def fallbacks(self) -> Set[str]:
        """The nodes that have run in ONNX Runtime."""
        return self._program.fallback.nodes

    def evaluate(self, feed: Mapping[str, Any], kind: type[Run] = Run) -> list[Any]:
        """Return the graph's FP32 results as they are: tensors, sequences or None."""
        run = self._program.start(feed, kind=kind)
        run.execute(self._program.main)
        return self._program.results(run)

    def verify(self, batch: Batch) -> Sequence[str]:
        while self._program.model is not self._original:
            try:
                return self._notes(self._crosscheck(batch))
            except PrecauditError as error:
                self._give_up_opset(self._program.model.opset_imports[""], error)
                self._program = self._next_program()
        try:
            return self._notes(self._crosscheck(batch))
        except RunError as error:
            raise InputError(
                f"{self.name} does not run in FP32 on the first batch: {error}\n"
                "Check that ONNX Runtime runs this model on this data."
            ) from error

    def _next_program(self) -> Program:
        """Compile the model at the highest useful opset that is left to try."""
        while self._opsets:
            opset = self._opsets.pop(0)
            try:
                return Program(raise_opset(self._original, opset), self._format, self.device)
            except RunError as error:
                self._give_up_opset(opset, error)
        return Program(self._original, self._format, self.device)

    def _give_up_opset(self, opset: int, error: PrecauditError) -> None:
        cause = str(error) if isinstance(error, RunError) else "the outputs change"
        limit = f"Some layers stay in FP32, as they take {self._format} only"
        if self._has_fp8 and opset == FP8_OPSET:
            limit = "No FP8 model can be written, as ONNX has FP8 only"
        self._obstacle = (
            f"{limit} from opset {opset}, and there {cause.splitlines()[0].rstrip('.')}."
        )

    def _crosscheck(self, batch: Batch) -> float:
        """Drop the lowerings that disagree with ONNX Runtime, and return the distance left."""
        ours = self.evaluate(batch)  # first, since only the engine stops an endless loop
        theirs = runtime_results(self._original, batch)
        distance = gap(ours, theirs)
        for kind in CHECKED_RUNS if distance > TOLERANCE else ():
            if gap(self.evaluate(batch, kind), theirs) > TOLERANCE:
                raise PrecauditError(f"the engine and ONNX Runtime disagree on {self.name}")
            if math.isfinite(distance := gap(self.evaluate(batch), theirs)):
                break
        return distance

    def _notes(self, distance: float) -> list[str]:
        notes = [self._obstacle] if self._obstacle else []
        if distance > 20 * TOLERANCE:
            notes.append(
                f"The model amplifies even FP32 rounding: every layer agrees with ONNX "
                f"Runtime's, yet the outputs differ from its by {distance:.2%}."
            )
        if self._widening.narrow:
            notes.append(
                f"{len(self._widening.narrow)} layers were narrow already. The reference runs "
                "their stored weights in FP32; scan the FP32 original to count their rounding too."
            )
        if (opset := self._program.model.opset_imports[""]) != self._original.opset_imports[""]:
            reason = "FP8" if self._has_fp8 and opset == FP8_OPSET else self._format
            notes.append(f"The opset is raised to {opset}, which {reason} needs.")
        return notes

    def run(
        self,
        batch: Batch,
        plan: Plan | None = None,
        observer: Observer | None = None,
        flush: bool = False,
    ) -> Outputs:
        run = self._program.start(batch, plan, observer, flush)
        run.execute(self._program.main)
        return self._program.outputs(run)

    def run_beside(self, batch: Batch, plan: Plan, twin: Plan, flush: bool) -> tuple[Outputs, bool]:
        run, other = (self._program.start(batch, each, flush=flush) for each in (plan, twin))
        try:
            alike = run.execute_beside(self._program.main, other)
        except RunError:  # which may be the twin's alone
            return self.run(batch, plan, flush=flush), False
        return self._program.outputs(run), alike

    def replay(self, batch: Batch, plan: Plan) -> Replay:
        program = self._program
        wide = program.start(batch, plan)
        wide.is_narrow = lambda layer: False
        wide.execute(program.main, free=False)

        def rerun(narrow: Set[str], flush: bool) -> Outputs:
            run = program.start(batch, plan, flush=flush)
            run.is_narrow = narrow.__contains__
            run.resume(program.main, wide.values, narrow)
            return program.outputs(run)

        return rerun

    def pins(self, graph: Graph) -> Mapping[str, Pin]:
        program = self._program
        islands = self._widening.islands
        return find_pins(program.model, program.main, graph, program.entered, islands)

    @property
    def wiring(self) -> tuple[Wire, ...]:
        return ()

    def alternatives(self) -> Mapping[str, Plan]:
        return {}

    @property
    def unwritable(self) -> str | None:
        is_too_old = self._has_fp8 and self._program.model.opset_imports[""] < FP8_OPSET
        return f"{self._obstacle} Export it at a later opset." if is_too_old else None

    def write(self, path: Path, plan: Plan, graph: Graph) -> None:
        if self.unwritable:  # which may have shown only when the raised model ran
            raise InputError(self.unwritable)
        self._program.release()
        mixed = convert(self._program.model, plan, graph)
        check_loads(mixed, self._original)
        save(mixed, path)


def _describe(value: ir.Value) -> Input:
    name = value.name or ""
    if not isinstance(value.type, ir.TensorType):
        return Input(name, optional=isinstance(value.type, ir.OptionalType))
    shape = None if value.shape is None else tuple(map(_axis, value.shape))
    return Input(name, value.type.dtype.numpy(), shape, optional=value.is_initializer())


def _axis(size: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(size, int):
        return size if size >= 0 else None  # some exporters write -1 for a dynamic axis
    return size.value
