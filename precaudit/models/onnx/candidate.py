"""A mixed ONNX file from any tool, as a stand-in for its FP32 original."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from precaudit.errors import InputError, RunError
from precaudit.inputs import Batch
from precaudit.models.model import Output, Outputs
from precaudit.models.observer import Observer
from precaudit.models.onnx.candidate_run import (
    NARROW,
    CheckedTypedRun,
    TypedRun,
    Typing,
    stored,
    torch_type,
)
from precaudit.models.onnx.control import CONTROL
from precaudit.models.onnx.fallback import Fallback
from precaudit.models.onnx.fp8 import find_fp8
from precaudit.models.onnx.model import OnnxModel
from precaudit.models.onnx.outputs import tensors_in
from precaudit.models.onnx.prepare import prepare
from precaudit.models.onnx.read import bodies, read_model
from precaudit.models.onnx.runtime import Skeleton, placed, stored_tensors, to_engine
from precaudit.models.onnx.slots import TYPE_CODES
from precaudit.models.onnx.steps import compile_graph
from precaudit.models.onnx.write import runtime_objection
from precaudit.models.plan import Plan
from precaudit.numerics.formats import FP16, FP32, Format


class MixedFile:
    """The file alone. `format` is the 16-bit type that it uses most, or None if it has none."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self.model, self.files = read_model(path)
        try:
            prepare(self.model)
        except (ValueError, ir.passes.PassError) as error:
            raise self.invalid(str(error)) from error
        used = Counter(NARROW[dtype] for dtype in _stated_types(self.model) if dtype in NARROW)
        self.format: Format | None = max(used, key=used.__getitem__, default=None)
        self.fp8 = find_fp8(self.model, self.format or FP32)

    def invalid(self, cause: str) -> InputError:
        return InputError(f"{self.name} is not a valid graph: {cause}. Convert the model again.")


class OnnxCandidate:
    """Implements `Candidate`."""

    def __init__(self, file: MixedFile, original: OnnxModel) -> None:
        self.files: Sequence[Path] = file.files
        self._file, self._original, graph = file, original, file.model.graph
        self._main = compile_graph(graph, file.model.opset_imports, file.format or FP16)
        if missing := sorted(set(self._main.captures) - {*self._main.inputs, *graph.initializers}):
            raise file.invalid(f"it reads {missing[0]!r}, which nothing computes")
        _refuse_opaque_bodies(file)
        weights = stored_tensors(graph, original.device)
        self._typing = Typing(file.name, file.model.opset_imports, weights, file.fp8.casts)
        self._fallback = Fallback(file.model, original.device)
        required = [spec.name for spec in original.inputs if not spec.optional]
        fed = [v.name or "" for v in graph.inputs if v.name in required or not v.is_initializer()]
        self._inputs = _paired(fed, required)
        self._outputs = _paired(original.output_names, self._main.outputs)

    @property
    def weights(self) -> Set[str]:
        return self._typing.weights.keys()

    @property
    def narrow(self) -> Set[str]:
        return self._typing.narrow

    @property
    def casts(self) -> Set[str]:
        return self._typing.casts

    @property
    def quantised(self) -> Set[str]:
        return {product.layer for product in self._file.fp8.products}

    @cached_property
    def objection(self) -> str | None:
        return runtime_objection(Skeleton.of(self._file.model).proto)

    def verify(self, batch: Batch) -> Sequence[str]:
        if self._original.fallbacks:  # it may be there that a lowering was found to be wrong
            with suppress(RunError):  # measuring meets the same error, and reports it
                self._execute(batch, None, None, False, CheckedTypedRun)
        notes = [
            f"Took {self._file.name}'s {theirs!r} for {ours!r}."
            for theirs, ours in (*self._inputs.items(), *((b, a) for a, b in self._outputs.items()))
            if theirs != ours
        ]
        if extra := [name for name in self._main.outputs if name not in self._outputs.values()]:
            notes.append(f"Only {self._file.name} has the output {extra[0]!r}; it is not judged.")
        return notes

    def run(
        self,
        batch: Batch,
        plan: Plan | None = None,
        observer: Observer | None = None,
        flush: bool = False,
    ) -> Outputs:
        values = self._execute(batch, plan, observer, flush, TypedRun)
        return {
            part: Output(value, theirs)
            for ours, theirs in self._outputs.items()
            for part, value in tensors_in(ours, self._typing.wide(theirs, values[theirs], flush))
        }

    def _execute(
        self,
        batch: Batch,
        plan: Plan | None,
        observer: Observer | None,
        flush: bool,
        kind: type[TypedRun],
    ) -> Mapping[str, Any]:
        self._fallback.restart()
        keep = plan.keep if plan else frozenset()
        values: dict[str, Any] = {**dict.fromkeys(self._main.inputs), **self._typing.weights}
        for value in self._file.model.graph.inputs:
            name = value.name or ""
            if (source := self._inputs.get(name, name)) in batch:
                rounds = not keep.issuperset(user.name for user in value.consumers())
                given = placed(to_engine(batch[source]), self._original.device)
                values[name] = self._fed(value, given, rounds, flush)
            elif not (value.is_initializer() or isinstance(value.type, ir.OptionalType)):
                raise InputError(
                    f"{self._file.name} takes {name!r}, which {self._original.name} does not. "
                    "Give the FP32 model that it was made from."
                )
        start = partial(kind, typing=self._typing, flush=flush, strict=not keep)
        run = start(values, self._fallback, lambda layer: layer not in keep, observer=observer)
        run.fp16_sums = bool(plan and plan.narrow_sums)
        run.execute(self._main)
        return run.values

    def _fed(self, declared: ir.Value, value: Any, rounds: bool, flush: bool) -> Any:
        if not (isinstance(value, Tensor) and isinstance(declared.type, ir.TensorType)):
            return value
        shape = list(value.shape if declared.shape is None else declared.shape)
        if len(shape) != value.ndim or any(
            isinstance(size, int) and 0 <= size != actual
            for size, actual in zip(shape, value.shape, strict=True)
        ):
            raise InputError(
                f"{self._file.name} takes {declared.name!r} as {declared.shape}, and the data has "
                f"{list(value.shape)}. Give data of that shape; --batch-size sets its samples."
            )
        value = (
            value.to(ir.tensor_adapters.to_torch_dtype(declared.type.dtype)) if rounds else value
        )
        return stored(value, value.dtype if rounds else torch.float32, flush)


def _paired(wanted: Sequence[str], offered: Sequence[str]) -> dict[str, str]:
    """Pair names that are equal, and then the rest in order if there are as many of each."""
    left = [name for name in wanted if name not in offered]
    spare = [name for name in offered if name not in wanted]
    renamed = dict(zip(left, spare, strict=True)) if len(left) == len(spare) else {}
    return {name: renamed.get(name, name) for name in wanted if name in offered or renamed}


def _stated_types(model: ir.Model) -> Iterator[torch.dtype | None]:
    """Yield the types from which all others follow."""
    for value in (*model.graph.inputs, *model.graph.initializers.values()):
        yield torch_type(value.const_value.dtype if value.const_value else value.dtype or 0)
    for node in model.graph.all_nodes():
        for name, attribute in node.attributes.items():
            if name in TYPE_CODES and attribute.type == ir.AttributeType.INT:
                yield torch_type(attribute.value)
            elif attribute.type == ir.AttributeType.TENSOR:
                yield torch_type(attribute.value.dtype)


def _refuse_opaque_bodies(file: MixedFile) -> None:
    """ONNX Runtime would run these subgraphs whole, in FP32, and so hide their faults."""
    for node in file.model.graph.all_nodes():
        old_scan = node.op_type == "Scan" and file.model.opset_imports[""] < 9
        if file.format and list(bodies(node)) and (old_scan or node.op_type not in CONTROL):
            raise InputError(
                f"The subgraphs of {node.name} ({node.op_type}) in {file.name} cannot be run with "
                "true rounding. Check each of them as a model of its own."
            )
