"""Run one node in ONNX Runtime. No gradient flows through it."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import torch
from onnx import helper

from precaudit.models.onnx.runtime import open_session, placed, run_session
from precaudit.numerics.devices import CPU

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def is_random(op_type: str) -> bool:
    return any(word in op_type for word in _RANDOM)


def seed_nodes(nodes: Sequence[onnx.NodeProto], opset: int) -> None:
    """Give each random node a seed from its name, so that every session draws the same numbers."""
    for node in nodes:
        for attribute in node.attribute:
            seed_nodes(attribute.g.node, opset)
        seeded = any(attribute.name == "seed" for attribute in node.attribute)
        if is_random(node.op_type) and not seeded and (node.op_type != "Dropout" or opset >= 12):
            seed = zlib.crc32(node.name.encode()) >> 8
            typed = seed if "Dropout" in node.op_type else float(seed)
            node.attribute.append(helper.make_attribute("seed", typed))


class Fallback:
    """Single-node sessions of one model, shared between nodes that are alike.

    They run on the CPU, and their results go to `device`.
    """

    def __init__(self, model: ir.Model, device: torch.device = CPU) -> None:
        self.device = device
        self._opsets = dict(model.opset_imports)
        self._ir_version = model.ir_version
        self._protos: dict[ir.Node, onnx.NodeProto] = {}
        self._sessions: dict[bytes, ort.InferenceSession] = {}
        self._generators: dict[bytes, ort.InferenceSession] = {}

    @property
    def nodes(self) -> set[str]:
        """The names of the nodes that have run here."""
        return {node.name or "" for node in self._protos}

    def restart(self) -> None:
        """Begin a run: random nodes start over. A session holds its generator's state."""
        self._generators.clear()

    def __call__(self, node: ir.Node, inputs: Sequence[Any], captured: dict[str, Any]) -> list[Any]:
        proto = self._protos.get(node) or self._protos.setdefault(node, self._isolate(node))
        feed = {name: value for name, value in zip(proto.input, inputs, strict=True) if name}
        feed |= captured
        declared = [helper.make_value_info(name, _type_of(value)) for name, value in feed.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
        graph = helper.make_graph([proto], "node", declared, outputs)
        sessions = self._generators if is_random(node.op_type) else self._sessions
        key = graph.SerializeToString()
        if key not in sessions:
            opsets = [helper.make_opsetid(*entry) for entry in self._opsets.items()]
            model = helper.make_model(graph, opset_imports=opsets, ir_version=self._ir_version)
            sessions[key] = open_session(model)
        results = iter(placed(run_session(sessions[key], feed), self.device))
        return [next(results) if name else None for name in proto.output]

    def _isolate(self, node: ir.Node) -> onnx.NodeProto:
        proto = ir.serde.serialize_node(node)
        seed_nodes([proto], self._opsets[""])
        inputs = [f"input:{k}" if value else "" for k, value in enumerate(node.inputs)]
        outputs = [f"output:{k}" if value.name else "" for k, value in enumerate(node.outputs)]
        alone = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
        alone.attribute.extend(proto.attribute)
        return alone


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return helper.make_optional_type_proto(_type_of(torch.empty(0)))
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0] if value else torch.empty(0)))
    if isinstance(value, ort.OrtValue):
        return helper.make_tensor_type_proto(value.element_type(), None)
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(onnx.TensorProto.STRING, None)
    return helper.make_tensor_type_proto(ir.tensor_adapters.from_torch_dtype(value.dtype), None)
