"""Run a mixed graph in its own types: narrow storage, and FP32 arithmetic inside an operator.

Types follow the tensors, as in a runtime. What a file declares of its inner values is not
consulted, since converters leave that missing or stale.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from precaudit.errors import InputError
from precaudit.models.observer import Call, Port, Role, Work
from precaudit.models.onnx.crosscheck import CheckedRun
from precaudit.models.onnx.engine import Run
from precaudit.models.onnx.slots import TYPE_CODES, type_variables
from precaudit.models.onnx.steps import Block, Step
from precaudit.models.onnx.work import work_of
from precaudit.numerics.formats import HALVES
from precaudit.numerics.rounding import flush_subnormals, torch_dtype

NARROW = {torch_dtype(format): format for format in HALVES.values()}

_FLOATS = {torch.float32, *NARROW}
_CACHE_BYTES = 1 << 30
_CASTS = ("Cast", "CastLike")
# The input whose type a result takes, where the schema does not tie the two together.
_FOLLOWS = {
    **dict.fromkeys(("Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike"), 0),
    **dict.fromkeys(("CastLike", "DequantizeLinear"), 1),
}


def torch_type(code: int) -> torch.dtype | None:
    """The float type of 16 or 32 bits that an ONNX type code stands for."""
    floats = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    return ir.tensor_adapters.to_torch_dtype(ir.DataType(code)) if code in floats else None


class Typing:
    """What the runs of one mixed graph share."""

    def __init__(
        self, name: str, opsets: Mapping[str, int], weights: Mapping[str, Any], fp8_casts: Set[str]
    ) -> None:
        self.name, self.opsets, self.weights = name, opsets, weights
        self.fp8_casts = fp8_casts
        self.narrow, self.casts = set(fp8_casts), set(fp8_casts)
        self._constants = dict(weights)
        self._results: dict[object, list[torch.dtype | None]] = {}
        self._cache: dict[str, Tensor] = {}
        self._flush, self._room = False, _CACHE_BYTES

    def wide(self, name: str, value: Any, flush: bool) -> Any:
        """Return a narrow tensor, or a sequence of them, in FP32."""
        if isinstance(value, list):
            return [self.wide("", item, flush) for item in value]
        if _type_of(value) not in NARROW:
            return value
        if self._constants.get(name, name) is not value:
            return value.float()
        if flush != self._flush:
            self._flush, self._cache, self._room = flush, {}, _CACHE_BYTES
        if name in self._cache:
            return self._cache[name]
        wide = stored(value, value.dtype, flush).float()
        if wide.nbytes <= self._room:
            self._room -= wide.nbytes
            self._cache[name] = wide
        return wide

    def transposed(self, step: Step, inputs: Sequence[Any]) -> Any:
        """Return a weight's transpose, such as a tied head's, which is then widened only once."""
        if not (step.node.op_type == "Transpose" and step.lowering):
            return None
        if self.weights.get(step.inputs[0].tensor) is not inputs[0] or not _type_of(inputs[0]):
            return None
        return self._constants.setdefault(step.outputs[0].tensor, step.lowering(*inputs))

    def results(self, step: Step, inputs: Sequence[Any], strict: bool) -> list[torch.dtype | None]:
        """Return the type of each result, should it be a float."""
        types = tuple(map(_type_of, inputs))
        if (key := (step, types, strict)) not in self._results:
            self._results[key] = self._infer(step, types, strict)
        return self._results[key]

    def _infer(
        self, step: Step, types: Sequence[torch.dtype | None], strict: bool
    ) -> list[torch.dtype | None]:
        reads, writes = type_variables(step.node, self.opsets)
        bound: dict[str | None, torch.dtype] = {}
        for variable, dtype in zip(reads, types, strict=True):
            if variable and dtype and bound.setdefault(variable, dtype) != dtype and strict:
                first, second = (NARROW.get(x, "FP32") for x in (bound[variable], dtype))
                raise InputError(
                    f"{self.name} is not a valid graph: {step.name} ({step.node.op_type}) reads "
                    f"{first} and {second} where it takes one type. Convert the model again."
                )
        other = None
        if told := [step.attributes[k] for k in TYPE_CODES if step.attributes.get(k)]:
            other = torch_type(told[0])
        elif step.node.op_type in _FOLLOWS:
            other = types[_FOLLOWS[step.node.op_type]]
        elif "Sequence" in step.node.op_type or "Optional" in step.node.op_type:
            other = next(filter(None, types), None)
        return [bound.get(variable, other) for variable in writes]


@dataclass
class TypedRun(Run):
    """`is_narrow` tells the layers that round to their types; the others give FP32."""

    typing: Typing = field(kw_only=True)
    flush: bool = False
    strict: bool = True
    fp16_sums: bool = False
    _unquantised: dict[str, Tensor] = field(default_factory=dict)

    def enter(self, step: Step, body: Block, inputs: Sequence[Any]) -> list[Any]:
        self._rounded.clear()  # or a trip would return the results of the trip before it
        return super().enter(step, body, inputs)

    def _take(self, step: Step) -> None:
        given = [self.values[port.tensor] if port.tensor else None for port in step.inputs]
        if not step.reads_values or step.bodies:  # these only pass values on, in any type
            names = (port.tensor for port in step.outputs)
            self.values.update(zip(names, self.compute(step, given), strict=False))
            return
        types = self.typing.results(step, given, self.strict)
        rounds = self.is_narrow(step.name)
        if rounds and (turned := self.typing.transposed(step, given)) is not None:
            inputs, results = given, [turned]
        else:
            inputs = [
                self.typing.wide(port.tensor, value, self.flush)
                for port, value in zip(step.inputs, given, strict=True)
            ]
            results = [
                stored(value, (dtype if rounds else torch.float32) or _type_of(value), self.flush)
                for value, dtype in zip(self._exact(step, inputs, types), types, strict=False)
            ]
        self.values.update(zip((port.tensor for port in step.outputs), results, strict=False))
        if self.observer:
            self._tell(step, given, inputs, results)

    def _exact(
        self, step: Step, inputs: list[Any], types: Sequence[torch.dtype | None]
    ) -> Sequence[Any]:
        """Return a step's results before they are rounded."""
        is_fence = step.node.op_type == "Sum" and len(inputs) == 1
        if (step.node.op_type in _CASTS or is_fence) and types[0] and _type_of(inputs[0]):
            self.typing.casts.add(step.name)
            return inputs[:1]
        if step.name in self.typing.fp8_casts:
            source = step.inputs[0].tensor
            if source in self._unquantised:
                return [self._unquantised[source]]
            if not self.is_narrow(step.name) and _type_of(inputs[0]):
                self._unquantised[step.outputs[0].tensor] = inputs[0]
        self.narrow_sums = self.fp16_sums and torch.float16 in types
        return self.compute(step, inputs)

    def _tell(
        self, step: Step, given: Sequence[Any], inputs: Sequence[Any], results: Sequence[Any]
    ) -> None:
        assert self.observer
        read = [(port, inputs[index]) for index, port in _floats(step.inputs, given)]
        written = [(port, results[index].float()) for index, port in _floats(step.outputs, results)]
        deciding = results if written else given
        if step.name in self.typing.casts:
            deciding = [given[0], *results]
        if not NARROW.keys().isdisjoint(map(_type_of, deciding)):
            self.typing.narrow.add(step.name)
        for port, value in written:
            self.observer.write(step.name, port, value)
        if read or written:
            work = work_of(step.node, inputs, written[0][1]) if written else Work()
            role = Role.VIEW if step.name in self.typing.casts else step.role
            self.observer.ran(Call(step.name, step.node.op_type, role, read, written, work))


class CheckedTypedRun(TypedRun, CheckedRun):
    """Drops each lowering that disagrees with ONNX Runtime."""


def stored(value: Any, dtype: torch.dtype | None, flush: bool) -> Any:
    """Return a float tensor, or a sequence of them, as `dtype` holds it."""
    if isinstance(value, list):
        return [stored(item, dtype, flush) for item in value]
    if dtype is None or _type_of(value) is None:
        return value
    value = value.to(dtype)
    return flush_subnormals(value, NARROW[dtype]) if flush and dtype in NARROW else value


def _type_of(value: Any) -> torch.dtype | None:
    if isinstance(value, list) and value:
        return _type_of(value[0])
    return value.dtype if isinstance(value, Tensor) and value.dtype in _FLOATS else None


def _floats(ports: Sequence[Port], values: Sequence[Any]) -> list[tuple[int, Port]]:
    """A port that holds a narrow tensor is not fixed, whatever the opset allows."""
    return [
        (index, Port(port.tensor, port.fixed and value.dtype not in NARROW))
        for index, (port, value) in enumerate(zip(ports, values, strict=False))
        if port.tensor and isinstance(value, Tensor) and value.dtype in _FLOATS
    ]
