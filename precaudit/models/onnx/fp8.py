"""Find the FP8 in a file that any tool wrote."""

import math
from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from precaudit.models.onnx.products import product_axes
from precaudit.models.onnx.roles import role_of
from precaudit.models.onnx.runtime import onnx_type
from precaudit.models.plan import Product
from precaudit.numerics.formats import FORMATS, Format
from precaudit.numerics.scheme import Scales, Scheme

_FP8: dict[int | None, Format] = {onnx_type(f): f for f in FORMATS.values() if f.is_scaled}
_CONVERSIONS = ("Cast", "DequantizeLinear", "QuantizeLinear")
_MERGES = ("Concat", "If", "Loop", "Scan", "ScatterElements", "ScatterND", "Where")


class Fp8(NamedTuple):
    """The scheme that a file uses most, the nodes that convert, and the products that they feed."""

    scheme: Scheme | None
    casts: frozenset[str]
    products: tuple[Product, ...]


def find_fp8(model: ir.Model, base: Format) -> Fp8:
    formats = {
        node: format
        for node in model.graph.all_nodes()
        if node.op_type in _CONVERSIONS
        and (format := _format_of(node.outputs[0]) or _format_of(node.inputs[0]))
    }
    if not formats:
        return Fp8(None, frozenset(), ())
    products = []
    for node in filter(product_axes, model.graph.all_nodes()):
        found = [_scale_of(value, formats) for value in node.inputs[:2]]
        if len(found) == 2 and None not in found:
            left, right = (scale if scale and 0 < scale < math.inf else None for scale in found)
            products.append(Product(node.name or "", (left, right)))
    scheme = Scheme(
        Counter(formats.values()).most_common(1)[0][0],
        base,
        *_scaling(formats, products),
        saturate=all(node.attributes.get_int("saturate", 1) for node in formats),
    )
    return Fp8(scheme, frozenset(node.name or "" for node in formats), tuple(products))


def _scaling(conversions: Iterable[ir.Node], products: Iterable[Product]) -> tuple[Scales, bool]:
    """Return what the scales are for, and whether all are powers of two."""
    given = [value.const_value for node in conversions for value in node.inputs[1:2] if value]
    scales = [np.asarray(tensor.numpy() if tensor else math.nan, float) for tensor in given]
    # A Cast takes no scale, and is followed by a Mul instead.
    scales = scales or [np.asarray(x or math.nan) for product in products for x in product.scales]
    if scales and all((scale == 1).all() for scale in scales):
        return "none", False
    powers = bool(scales) and all((np.frexp(scale)[0] == 0.5).all() for scale in scales)
    return "channel" if any(scale.size > 1 for scale in scales) else "tensor", powers


def _format_of(value: ir.Value | None) -> Format | None:
    """Return the FP8 format that a tensor has, which converters seldom declare."""
    while value and (node := value.producer()):
        if code := node.attributes.get_int("to" if node.op_type == "Cast" else "output_dtype"):
            return _FP8.get(code)
        if node.op_type == "QuantizeLinear":
            value = node.inputs[2] if len(node.inputs) > 2 else None
        else:
            value = node.inputs[0] if _only_moves(node) else None
    return _FP8.get(value.const_value.dtype) if value and value.const_value else None


def _scale_of(value: ir.Value | None, conversions: Container[ir.Node]) -> float | None:
    """Return None unless a tensor was read from FP8, and NaN unless it has one fixed scale."""
    factor = 1.0
    while value and (node := value.producer()):
        if node in conversions:
            return factor * (1.0 if node.op_type == "Cast" else number_in(node.inputs[1]))
        if node.op_type == "Concat":
            parts = [_scale_of(part, conversions) for part in node.inputs]
            return None if None in parts else math.nan
        if node.op_type == "Mul":
            scale, value = sorted(node.inputs, key=lambda x: math.isnan(number_in(x)))
            if math.isnan(factor := factor * number_in(scale)):
                return None
        else:
            value = node.inputs[0] if _only_moves(node) else None
    return None


def _only_moves(node: ir.Node) -> bool:
    return bool(role_of(node).moves and node.inputs and node.op_type not in _MERGES)


def number_in(value: ir.Value | None) -> float:
    """Return the value of a stored tensor of one element, and NaN for any other."""
    tensor = value.const_value if value else None
    return float(tensor.numpy().item()) if tensor and tensor.size == 1 else math.nan
