"""Run compiled steps on torch, rounding where a plan says that a layer is narrow."""

from collections.abc import Callable, Container, Mapping, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from precaudit.errors import RunError
from precaudit.models.narrow_sums import narrow_sums
from precaudit.models.observer import Call, Observer, Operand, Port, Role, Work
from precaudit.models.onnx.control import CONTROL, MAX_TRIPS
from precaudit.models.onnx.fallback import Fallback
from precaudit.models.onnx.steps import Block, Step
from precaudit.models.onnx.work import work_of
from precaudit.models.operands import fitted
from precaudit.numerics.devices import raise_device_fault
from precaudit.numerics.scaling import Axes


def _is_fp32(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype is torch.float32


def _fp32_ports(ports: Sequence[Port], values: Sequence[Any]) -> list[tuple[Port, Tensor]]:
    pairs = zip(ports, values, strict=False)
    return [(port, value) for port, value in pairs if port.tensor and _is_fp32(value)]


def _same(ours: Any, theirs: Any) -> bool:
    both = isinstance(ours, Tensor) and isinstance(theirs, Tensor)
    return ours is theirs or (both and torch.equal(ours, theirs))


def _may_sum(step: Step) -> bool:
    return not (step.role.exact or all(port.fixed for port in step.outputs))


def _is_old_scan(step: Step) -> bool:
    """Before opset 9, Scan took an optional list of lengths first, and had a batch axis."""
    return step.node.op_type == "Scan" and len(step.inputs) != len(step.bodies["body"].inputs)


@dataclass
class Run:
    """One pass over one batch. Narrow tensors are held as FP32 tensors of narrow values."""

    values: dict[str, Any]
    fallback: Fallback
    is_narrow: Callable[[str], bool] = lambda layer: False
    rounder: Callable[[str, Tensor], Tensor] = lambda tensor, value: value
    observer: Observer | None = None
    narrow_sums: bool = False
    weights: Container[str] = ()
    scales: Mapping[str, Sequence[float | None]] = field(default_factory=dict)  # by layer
    quantiser: Callable[[str, Tensor, Axes, float | None], Tensor] = lambda _, value, *how: value
    entered: set[int] = field(default_factory=set)  # the ids of the blocks that ran
    _rounded: dict[str, Tensor] = field(default_factory=dict)  # the narrow twins of `values`
    _trips: int = 0

    @property
    def device(self) -> torch.device:
        return self.fallback.device

    def execute(self, block: Block, free: bool = True) -> None:
        self.entered.add(id(block))
        for step in block.steps:
            self._take(step)
            if free:
                self._free(step)

    def execute_beside(self, block: Block, twin: "Run") -> bool:
        """Also tell whether a `twin`, which starts from other weights, gives the very same outputs.

        It takes only the steps that read a value of its own, and gives up at a costly one.
        """
        apart = {name for name, value in twin.values.items() if not _same(value, self.values[name])}
        alike = True
        self.entered.add(id(block))
        for step in block.steps:
            differs = alike and not apart.isdisjoint(step.reads)
            alike &= not (differs and (step.product or step.bodies or not step.lowering))
            self._take(step)
            if differs and alike:
                twin.values |= {name: self.values[name] for name in set(step.reads) - apart}
                twin._take(step)
                made = (port.tensor for port in step.outputs)
                apart |= {x for x in made if not _same(twin.values.get(x), self.values.get(x))}
            self._free(step)
            twin._free(step)
        return alike and apart.isdisjoint(block.outputs)

    def resume(self, block: Block, earlier: Mapping[str, Any], narrow: Set[str]) -> None:
        """Take only the steps that are narrow or lie after one, reusing the `earlier` values."""
        changed: set[str] = set()
        self.values.update(earlier)
        for step in block.steps:
            if not (narrow.isdisjoint(step.layers) and changed.isdisjoint(step.reads)):
                self._take(step)
                changed.update(port.tensor for port in step.outputs)
                self._free(step)

    def enter(self, step: Step, body: Block, inputs: Sequence[Any]) -> list[Any]:
        """Run a body of a control-flow step. What crosses its border takes the step's type."""
        self._trips += 1
        if self._trips > MAX_TRIPS:
            raise RunError(f"{step.name} passed the limit of {MAX_TRIPS:,} loop trips in one run")
        fixed = all(port.fixed for port in step.outputs)
        narrow = self.is_narrow(step.name)
        ports = [Port(name, fixed) for name in body.inputs]
        self._show(step, [], self._write(step, ports, inputs, narrow, exact=True))
        self.execute(body)
        ports = [Port(name, fixed) for name in body.outputs]
        results = self._read(step, ports, narrow)
        if self.observer:
            self._show(step, _fp32_ports(ports, results), [])
        return results

    def compute(self, step: Step, inputs: list[Any]) -> Sequence[Any]:
        """Return a step's outputs, by its lowering if that takes these inputs."""
        if step.lowering:
            emulated = self.narrow_sums and self.is_narrow(step.name) and _may_sum(step)
            try:
                with narrow_sums() if emulated else nullcontext():
                    result = step.lowering(*inputs)
            except Exception as error:  # whatever torch refuses, ONNX Runtime runs or explains
                raise_device_fault(error)
            else:
                results = result if isinstance(result, tuple) else (result,)
                if not any(port.tensor for port in step.outputs[len(results) :]):
                    return results
        elif step.node.domain == "" and step.node.op_type in CONTROL and not _is_old_scan(step):
            return CONTROL[step.node.op_type](self, step, inputs)
        return self.delegate(step, inputs)

    def delegate(self, step: Step, inputs: list[Any]) -> Sequence[Any]:
        """Return a step's outputs as ONNX Runtime computes them."""
        try:
            return self.fallback(step.node, inputs, {n: self.values[n] for n in step.captures})
        except RunError as error:
            raise RunError(f"{step.name} ({step.node.op_type}) failed: {error}") from error

    def _take(self, step: Step) -> None:
        if not step.reads_values:
            results = self.compute(step, [self.values[step.inputs[0].tensor]])
            self.values[step.outputs[0].tensor] = results[0]
            return
        narrow = self.is_narrow(step.name)
        # Picking commutes with rounding, and a few rows cost less to round than a whole table.
        late = step.role is Role.PICK and step.inputs[0].tensor not in self._rounded
        if step.product:
            inputs = self._read_product(step, step.product, narrow)
        else:
            inputs = self._read(step, step.inputs, narrow and not late)
        results = self.compute(step, inputs)
        exact = narrow and not late and step.role.exact and any(map(_is_fp32, inputs))
        written = self._write(step, step.outputs, results, narrow, exact)
        if self.observer:
            work = work_of(step.node, inputs, written[0][1]) if written else Work()
            self._show(step, _fp32_ports(step.inputs, inputs), written, work)

    def _free(self, step: Step) -> None:
        for name in step.last_uses:
            self.values.pop(name, None)
            self._rounded.pop(name, None)

    def _read(self, step: Step, ports: Sequence[Port], narrow: bool) -> list[Any]:
        inputs = []
        for port in ports:
            name = port.tensor
            value = self.values[name] if name else None
            if (narrow or self.observer) and _is_fp32(value):
                assert value is not None
                if narrow and not port.fixed:
                    value = self._narrow_twin(name, value)
                if self.observer:
                    value = self.observer.read(step.name, port, value)
            inputs.append(value)
        return inputs

    def _narrow_twin(self, name: str, value: Tensor) -> Tensor:
        if name in self.weights:  # no step frees these, and they would double the model
            return self.rounder(name, value)
        if name not in self._rounded:
            self._rounded[name] = self.rounder(name, value)
        return self._rounded[name]

    def _read_product(self, step: Step, pair: Sequence[Axes], narrow: bool) -> list[Any]:
        """A weight that is quantised is not rounded first: a file stores it in FP8 alone."""
        scales, inputs = self.scales.get(step.name) if narrow else None, []
        for side, (port, axes) in enumerate(zip(step.inputs, pair, strict=False)):
            is_weight = port.tensor in self.weights
            (value,) = self._read(step, [port], narrow and not (scales and is_weight))
            if _is_fp32(value):
                operand = Operand(step.name, side, fitted(axes, value.ndim), is_weight)
                if self.observer:
                    value = self.observer.multiply(operand, value)
                if scales:
                    value = self.quantiser(port.tensor, value, operand.axes, scales[side])
            inputs.append(value)
        return inputs + self._read(step, step.inputs[2:], narrow)

    def _write(
        self, step: Step, ports: Sequence[Port], results: Sequence[Any], narrow: bool, exact: bool
    ) -> list[tuple[Port, Tensor]]:
        written = []
        for port, value in zip(ports, results, strict=False):
            name = port.tensor
            self._rounded.pop(name, None)
            if (narrow or self.observer) and name and _is_fp32(value):
                rounds = narrow and not port.fixed
                if rounds and not exact:
                    value = self.rounder(name, value)
                if self.observer:
                    value = self.observer.write(step.name, port, value)
                if rounds:
                    self._rounded[name] = value
                written.append((port, value))
            self.values[name] = value
        return written

    def _show(
        self,
        step: Step,
        inputs: Sequence[tuple[Port, Tensor]],
        outputs: Sequence[tuple[Port, Tensor]],
        work: Work = Work(),
    ) -> None:
        if self.observer and (inputs or outputs):
            self.observer.ran(Call(step.name, step.node.op_type, step.role, inputs, outputs, work))
