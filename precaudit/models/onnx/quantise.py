"""Put QuantizeLinear and DequantizeLinear before the operands of a plan's FP8 products."""

from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from precaudit.models import operands
from precaudit.models.onnx.fp8 import number_in
from precaudit.models.onnx.prepare import Names
from precaudit.models.onnx.products import product_axes
from precaudit.models.onnx.roles import role_of
from precaudit.models.onnx.runtime import onnx_type, to_engine, to_stored
from precaudit.numerics.scaling import encode, scale_of
from precaudit.numerics.scheme import Scheme

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


class Quantiser:
    """Products that read one tensor with one scale share its pair. A weight is stored in FP8."""

    def __init__(self, main: ir.Graph, scheme: Scheme, names: Names) -> None:
        self._main, self._scheme, self._names = main, scheme, names
        self._made: dict[tuple[object, ...], ir.Value] = {}

    def weight(self, node: ir.Node, side: int) -> None:
        """Replace an operand that is an FP32 initializer. It is converted when it is saved."""
        weight, pair = node.inputs[side], product_axes(node)
        assert weight and weight.const_value and pair
        values = to_engine(weight.const_value.numpy())
        axes = operands.fitted(pair[side], values.ndim)
        if (key := (node.graph, weight, axes)) not in self._made:
            scale = scale_of(values, self._scheme, axes)
            codes = ir.LazyTensor(
                lambda: to_stored(encode(values, scale, self._scheme), self._scheme.format),
                onnx_type(self._scheme.format),
                ir.Shape(values.shape),
            )
            inputs = [self._constant(f"{weight.name}_fp8", codes), *self._scale(weight, scale)]
            along = {"axis": (axes.channel or 0) % values.ndim} if scale.ndim else {}
            self._made[key] = self._before(node, "DequantizeLinear", weight, inputs, along)
        node.replace_input_with(side, self._made[key])

    def activation(self, node: ir.Node, side: int, scale: float) -> None:
        """Replace an operand that has the base's type by now."""
        value = node.inputs[side]
        assert value
        if (key := (node.graph, value, scale)) not in self._made:
            scaling = self._scale(value, torch.tensor(scale))
            saturate = {"saturate": int(self._scheme.saturate)}
            source = self._before(node, "Sum", value, [value], {}) if _needs_fence(value) else value
            codes = self._before(node, "QuantizeLinear", value, [source, *scaling], saturate)
            self._made[key] = self._before(node, "DequantizeLinear", value, [codes, *scaling], {})
        node.replace_input_with(side, self._made[key])

    def _scale(self, owner: ir.Value, scale: Tensor) -> list[ir.Value]:
        """Return the scale, and the zero point whose type names the format."""
        scale, scheme = scale.flatten() if scale.ndim else scale, self._scheme
        return [
            self._constant(f"{owner.name}_scale", to_stored(scale, scheme.base)),
            self._constant(f"{owner.name}_zero", to_stored(torch.zeros_like(scale), scheme.format)),
        ]

    def _constant(self, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        value = ir.val(
            self._names.fresh(name), tensor.dtype, tensor.shape.numpy(), const_value=tensor
        )
        self._main.register_initializer(value)
        return value

    def _before(
        self, user: ir.Node, op: str, owner: ir.Value, inputs: list[ir.Value], given: dict[str, Any]
    ) -> ir.Value:
        name = self._names.fresh(f"{owner.name}_{op}")
        result = ir.Value(name=name)
        assert user.graph is not None
        user.graph.insert_before(user, ir.node(op, inputs, given, outputs=[result], name=name))
        return result


def _needs_fence(value: ir.Value | None) -> bool:
    """Whether ONNX Runtime would rewrite what precedes a QuantizeLinear as if that gave integers.

    It drops a Relu, refuses a Clip, and divides a bias by the scales, which overflows FP16. A Sum
    of one term hides the pattern, and survives its optimiser as an Identity does not.
    """
    while value and (node := value.producer()):
        if node.op_type in ("Clip", "MaxPool", "Relu") or (product_axes(node) and node.inputs[2:]):
            return True
        if node.op_type == "Add" and any(map(product_axes, node.predecessors())):
            return True  # it becomes the product's bias
        value = _passed_on(node)
    return False


def _passed_on(node: ir.Node) -> ir.Value | None:
    """Return the input that an optimiser could put in the place of a node's result."""
    if role_of(node).moves or node.op_type == "Dropout":
        return node.inputs[0]
    if (neutral := _NEUTRAL.get(node.op_type)) is not None:
        others = [value for value in node.inputs if number_in(value) != neutral]
        return others[0] if len(others) == 1 else None
    return None
