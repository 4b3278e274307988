"""Raise a model's opset to where its operators take a format."""

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx.version_converter import ConvertError

from precaudit.errors import RunError
from precaudit.models.onnx.prepare import prepare
from precaudit.models.onnx.runtime import Skeleton
from precaudit.models.onnx.slots import narrow_slots
from precaudit.models.onnx.write import runtime_objection
from precaudit.numerics.formats import BF16, FP16, Format

# The last opset to give many operators BF16: convolution, pooling, Sin and Cos among them.
_HIGHEST = 22
FP8_OPSET = 19


def useful_opsets(model: ir.Model, format: Format, has_fp8: bool) -> list[int]:
    """List the opsets at which more of the model's nodes take `format`, the highest first."""
    current, least = model.opset_imports[""], FP8_OPSET if has_fp8 else 0
    nodes = model.graph.all_nodes() if format == BF16 else ()
    needs = {current, *(_opset_needed(node, current, format) for node in nodes)}
    return sorted({max(need, least) for need in needs} - {current}, reverse=True)


def raise_opset(model: ir.Model, target: int) -> ir.Model:
    """Return a copy at the `target` opset. Raises RunError if it cannot be made or loaded."""
    skeleton = Skeleton.of(model)
    try:
        proto = onnx.version_converter.convert_version(skeleton.proto, target)
    except (RuntimeError, ConvertError, onnx.shape_inference.InferenceError) as error:
        raise RunError(f"ONNX's converter fails: {error}") from error
    raised = ir.serde.deserialize_model(proto)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", target)])
    raised.ir_version = max(model.ir_version, needed)
    raised.metadata_props.update(model.metadata_props)
    for value in list(raised.graph.inputs):
        if value.name in skeleton.weights:
            raised.graph.inputs.remove(value)
            value.const_value = skeleton.weights[value.name]
            raised.graph.register_initializer(value)
    if model.opset_imports[""] < 11:
        _keep_old_sampling(raised)
    prepare(raised)
    objection = runtime_objection(Skeleton.of(raised).proto)
    if objection and not runtime_objection(skeleton.proto):
        raise RunError(f"ONNX Runtime refuses the model: {objection}")
    return raised


def _keep_old_sampling(model: ir.Model) -> None:
    """Resize's defaults changed at opset 11, and the converter leaves them implicit."""
    for node in (node for node in model.graph.all_nodes() if node.op_type == "Resize"):
        settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        node.attributes.update({name: ir.AttrString(name, x) for name, x in settings.items()})


def _opset_needed(node: ir.Node, current: int, format: Format) -> int:
    def takes(opset: int, format: Format) -> bool:
        slots = narrow_slots(node, {"": opset}, format)
        return any(slots.inputs) or any(slots.outputs)

    if node.domain or not takes(current, FP16):
        return current
    return next((opset for opset in range(current, _HIGHEST + 1) if takes(opset, format)), current)
