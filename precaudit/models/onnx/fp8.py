"""Find the FP8 in a file that any tool wrote."""

from collections import Counter
from typing import NamedTuple

import onnx_ir as ir

from precaudit.models.onnx.products import product_axes
from precaudit.models.onnx.roles import role_of
from precaudit.models.onnx.runtime import onnx_type
from precaudit.numerics.formats import FORMATS, Format
from precaudit.numerics.scheme import Scheme

_FP8: dict[int, Format] = {onnx_type(f): f for f in FORMATS.values() if f.is_scaled}


class Fp8(NamedTuple):
    """The scheme that a file uses most, its Q and DQ nodes, and the products that they feed."""

    scheme: Scheme | None
    casts: frozenset[str]
    products: frozenset[str]


def find_fp8(model: ir.Model, base: Format) -> Fp8:
    formats = {node: format for node in model.graph.all_nodes() if (format := _format_of(node))}
    if not formats:
        return Fp8(None, frozenset(), frozenset())
    products = [
        node
        for node in model.graph.all_nodes()
        if product_axes(node) and all(_maker(value) in formats for value in node.inputs[:2])
    ]
    scales = [scale.const_value for node in formats if (scale := node.inputs[1])]
    scheme = Scheme(
        Counter(formats.values()).most_common(1)[0][0],
        base,
        "channel" if any(scale and scale.size > 1 for scale in scales) else "tensor",
        saturate=all(node.attributes.get_int("saturate", 1) for node in formats),
    )
    return Fp8(scheme, *(frozenset(node.name or "" for node in x) for x in (formats, products)))


def _format_of(node: ir.Node | None) -> Format | None:
    if node is None or node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return None
    stored = (value.const_value.dtype for value in node.inputs if value and value.const_value)
    codes = (node.attributes.get_int("output_dtype", 0), *stored)
    found = next((_FP8[code] for code in codes if code in _FP8), None)
    return found or (_format_of(_maker(node.inputs[0])) if "Dequantize" in node.op_type else None)


def _maker(value: ir.Value | None) -> ir.Node | None:
    """Look back through the nodes that only move values."""
    while value and (node := value.producer()):
        if not (role_of(node).moves and node.inputs):
            return node
        value = node.inputs[0]
    return None
