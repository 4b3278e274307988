"""What each ONNX operator does."""

import onnx_ir as ir

from precaudit.models.observer import Role

_OPERATORS = {
    Role.VIEW: "Cast Flatten Identity If Loop Reshape Scan Squeeze Unsqueeze",
    Role.MOVE: "Concat DepthToSpace Expand Pad ReverseSequence ScatterElements ScatterND "
    "SpaceToDepth Split Tile Transpose Trilu Where",
    Role.PICK: "Compress Gather GatherElements GatherND Slice",
    Role.CLAMP: "Abs Clip GlobalMaxPool Max MaxPool Min Neg ReduceMax ReduceMin Relu",
    Role.ADD: "Add Sub Sum",
    Role.MULTIPLY: "Mul",
    Role.DIVIDE: "Div Reciprocal",
    Role.POWER: "Pow",
    Role.ROOT: "Sqrt",
    Role.MATMUL: "Einsum FusedGemm FusedMatMul Gemm MatMul",
    Role.CONVOLUTION: "Conv ConvTranspose FusedConv",
    Role.SUM: "AveragePool CumSum GlobalAveragePool GlobalLpPool LpPool ReduceL1 ReduceL2 "
    "ReduceMean ReduceSum ReduceSumSquare",
    Role.NORM: "BatchNormalization GroupNormalization InstanceNormalization LayerNormalization "
    "LpNormalization MeanVarianceNormalization RMSNormalization SimplifiedLayerNormalization "
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    Role.SOFTMAX: "Attention GroupQueryAttention LogSoftmax MultiHeadAttention Softmax",
    Role.EXP: "Exp",
    Role.LOG: "Log",
    Role.PERIODIC: "Cos Sin Tan",
    Role.COMPARE: "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual",
    Role.RANK: "ArgMax ArgMin NonMaxSuppression TopK",
}
ROLES = {op: role for role, ops in _OPERATORS.items() for op in ops.split()}


def role_of(node: ir.Node) -> Role:
    role = ROLES.get(node.op_type, Role.OTHER)
    adds_values = node.attributes.get_string("reduction", "none") != "none" or any(
        attribute.type == ir.AttributeType.FLOAT for attribute in node.attributes.values()
    )
    return Role.OTHER if role.exact and adds_values else role
