"""The ONNX operators that multiply their first two inputs, which a plan can have quantised."""

import onnx_ir as ir

from precaudit.models import operands


def product_axes(node: ir.Node) -> operands.Pair | None:
    op, attributes = node.op_type.removeprefix("Fused"), node.attributes
    if op in ("MatMul", "Gemm"):
        return operands.matrices(*(bool(attributes.get_int(k)) for k in ("transA", "transB")))
    if op == "Einsum":
        return operands.einsum(attributes.get_string("equation", ""))
    return {"Conv": operands.CONVOLUTION, "ConvTranspose": operands.TRANSPOSED_CONVOLUTION}.get(op)
