"""Compile a prepared graph to the steps that a run takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from precaudit.models.observer import Port, Role
from precaudit.models.onnx.operators import Lowering, bind
from precaudit.models.onnx.products import product_axes
from precaudit.models.onnx.roles import role_of
from precaudit.models.onnx.runtime import to_engine
from precaudit.models.onnx.slots import SHAPE_READERS, narrow_slots
from precaudit.models.operands import Pair
from precaudit.numerics.formats import Format


@dataclass(eq=False, slots=True)
class Step:
    """A node, with all that a run needs to know of it worked out beforehand."""

    node: ir.Node
    name: str
    role: Role
    inputs: tuple[Port, ...]  # a port named "" was left out
    outputs: tuple[Port, ...]
    attributes: Mapping[str, Any]
    bodies: Mapping[str, "Block"]
    lowering: Lowering | None  # None hands the node to ONNX Runtime
    reads_values: bool
    layers: frozenset[str]  # its own name and those in its bodies
    captures: tuple[str, ...]  # the outer values that its bodies read
    product: Pair | None
    last_uses: tuple[str, ...] = ()  # the values that no later step needs

    @property
    def reads(self) -> list[str]:
        return [*(port.tensor for port in self.inputs if port.tensor), *self.captures]


@dataclass(frozen=True)
class Block:
    """A graph or a subgraph."""

    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    captures: tuple[str, ...]


def compile_graph(
    graph: ir.Graph, opsets: Mapping[str, int], format: Format, spare: frozenset[str] = frozenset()
) -> Block:
    """Compile a graph, whose run frees each value after its last use unless it is in `spare`."""
    steps = tuple(_compile_node(node, opsets, format) for node in graph)
    inputs = tuple(value.name or "" for value in graph.inputs)
    outputs = tuple(value.name or "" for value in graph.outputs)
    made = {port.tensor for step in steps for port in step.outputs}

    needed = {*outputs, *spare}
    for step in reversed(steps):
        touched = {*step.reads, *(port.tensor for port in step.outputs)}
        step.last_uses = tuple(made & (touched - needed))
        needed |= touched
    return Block(inputs, steps, outputs, tuple(sorted(needed - made - spare - set(inputs))))


def _compile_node(node: ir.Node, opsets: Mapping[str, int], format: Format) -> Step:
    attributes, bodies = {}, {}
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.GRAPH:
            bodies[name] = compile_graph(attribute.as_graph(), opsets, format)
        elif attribute.type == ir.AttributeType.TENSOR:
            attributes[name] = to_engine(attribute.as_tensor().numpy())
        else:
            attributes[name] = attribute.value
    slots = narrow_slots(node, opsets, format)
    inner = (name for body in bodies.values() for step in body.steps for name in step.layers)
    lowered = node.domain == "" and not bodies
    return Step(
        node=node,
        name=node.name or "",
        role=role_of(node),
        inputs=tuple(map(_port, node.inputs, slots.inputs)),
        outputs=tuple(map(_port, node.outputs, slots.outputs)),
        attributes=attributes,
        bodies=bodies,
        lowering=bind(node.op_type, attributes, opsets[""], len(node.outputs)) if lowered else None,
        reads_values=node.op_type not in SHAPE_READERS,
        layers=frozenset([node.name or "", *inner]),
        captures=tuple(dict.fromkeys(name for body in bodies.values() for name in body.captures)),
        product=product_axes(node),
    )


def _port(value: ir.Value | None, narrows: bool) -> Port:
    return Port((value and value.name) or "", fixed=not narrows)
