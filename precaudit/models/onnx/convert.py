"""Rewrite a graph so that it stores and passes what a plan says."""

from collections import defaultdict
from collections.abc import Callable, Set
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from precaudit.models.graph import Graph
from precaudit.models.onnx.prepare import Names, all_values
from precaudit.models.onnx.quantise import Quantiser
from precaudit.models.onnx.read import bodies
from precaudit.models.onnx.runtime import onnx_type, to_engine, to_stored
from precaudit.models.onnx.slots import SHAPE_READERS, narrow_slots
from precaudit.models.plan import Plan


@dataclass(frozen=True)
class _Reader:
    """A place that reads a value, the type that it needs, and how to give it another value."""

    narrow: bool
    rewire: Callable[[ir.Value], None]


def convert(original: ir.Model, plan: Plan, graph: Graph) -> ir.Model:
    """Return the mixed model: the same inputs and outputs, and a Cast only where types meet.

    Narrow weights are converted when they are saved, one at a time.
    """
    model = original.clone()
    for replacement in plan.replacements:
        weight = model.graph.initializers[replacement.weight]
        assert weight.const_value is not None
        values = replacement.apply(to_engine(weight.const_value.numpy()))
        weight.const_value = ir.Tensor(values.numpy(), name=weight.name)
    _Converter(model, plan, graph.edges.keys(), graph.layers.keys() - plan.keep).run()
    return model


class _Converter:
    def __init__(self, model: ir.Model, plan: Plan, floats: Set[str], narrow: Set[str]) -> None:
        self._model, self._format = model, plan.format
        self._floats, self._narrow_layers = floats, narrow
        self._dtype = onnx_type(plan.format)
        self._plan = plan
        self._names = Names(
            [*(v.name for v in all_values(model)), *(n.name for n in model.graph.all_nodes())]
        )
        self._narrow_values: set[ir.Value] = set()
        self._readers: dict[ir.Value, list[_Reader]] = defaultdict(list)

    def run(self) -> None:
        main = self._model.graph
        operands = [
            (node, side, scale)
            for node in main.all_nodes()
            for side, scale in enumerate(self._plan.quantised.get(node.name or "", ()))
        ]
        quantiser = self._plan.scheme and Quantiser(main, self._plan.scheme, self._names)
        nodes = list(main.all_nodes())
        for node, side, scale in operands:
            if quantiser and scale is None:
                quantiser.weight(node, side)
        for node in nodes:
            self._type_node(node)
        self._type_outputs(main, narrow=False)
        for value, readers in self._readers.items():
            self._serve(value, readers)
        for node, side, scale in operands:
            if quantiser and scale is not None:
                quantiser.activation(node, side, scale)
        for name, weight in list(main.initializers.items()):
            if not (weight.uses() or weight.is_graph_input() or weight.is_graph_output()):
                del main.initializers[name]

    def _type_node(self, node: ir.Node) -> None:
        if node.op_type in SHAPE_READERS:
            return
        narrow = node.name in self._narrow_layers
        slots = narrow_slots(node, self._model.opset_imports, self._format)
        for index, value in enumerate(node.inputs):
            if value is not None and value.name in self._floats:
                rewire = lambda new, k=index: node.replace_input_with(k, new)  # noqa: E731
                self._readers[value].append(_Reader(narrow and slots.inputs[index], rewire))
        for value, narrows in zip(node.outputs, slots.outputs, strict=True):
            if narrow and narrows and value.name in self._floats:
                self._make_narrow(value)
                self._type_attribute(node)
        for body in bodies(node):
            crosses_narrow = narrow and any(slots.outputs)
            for value in body.inputs:
                if crosses_narrow and value.name in self._floats:
                    self._make_narrow(value)
            self._type_outputs(body, crosses_narrow)

    def _type_outputs(self, graph: ir.Graph, narrow: bool) -> None:
        def rewire(index: int, new: ir.Value) -> None:
            old, graph.outputs[index] = graph.outputs[index], new
            if graph is self._model.graph and new not in list(graph.outputs)[:index]:
                old.name, new.name = self._names.fresh(f"{old.name}_{self._format.name}"), old.name

        for index, value in enumerate(graph.outputs):
            if value.name in self._floats:
                self._readers[value].append(_Reader(narrow, lambda new, k=index: rewire(k, new)))  # type: ignore[misc]

    def _type_attribute(self, node: ir.Node) -> None:
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", self._dtype)
        elif node.op_type == "ConstantOfShape":
            fill = node.attributes.get_tensor("value") or ir.Tensor(np.zeros(1, np.float32))
            node.attributes["value"] = ir.AttrTensor("value", self._narrow_tensor(fill))

    def _serve(self, value: ir.Value, readers: list[_Reader]) -> None:
        """Give every reader of a value the type that it needs, through one Cast at most."""
        is_weight = value.is_initializer() and not value.is_graph_input()
        if is_weight and all(reader.narrow for reader in readers):
            assert value.const_value is not None
            value.const_value = self._narrow_tensor(value.const_value)
            self._make_narrow(value)
        is_narrow = value in self._narrow_values
        if others := [reader for reader in readers if reader.narrow != is_narrow]:
            twin = self._cast(value, narrow=not is_narrow)
            for reader in others:
                reader.rewire(twin)

    def _cast(self, value: ir.Value, narrow: bool) -> ir.Value:
        dtype, suffix = (self._dtype, self._format.name) if narrow else (ir.DataType.FLOAT, "fp32")
        name = self._names.fresh(f"{value.name}_to_{suffix}")
        twin = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
        cast = ir.node("Cast", [value], {"to": dtype}, outputs=[twin], name=name)
        graph, producer = value.graph, value.producer()
        assert graph is not None
        if producer:
            graph.insert_after(producer, cast)
        elif len(graph):
            graph.insert_before(graph[0], cast)
        else:
            graph.append(cast)
        return twin

    def _make_narrow(self, value: ir.Value) -> None:
        self._narrow_values.add(value)
        if value.type is not None:
            value.type = ir.TensorType(self._dtype)

    def _narrow_tensor(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        def rounded() -> ir.TensorProtocol:
            return to_stored(to_engine(tensor.numpy()), self._format)

        return ir.LazyTensor(rounded, self._dtype, ir.Shape(tensor.shape.numpy()), name=tensor.name)
