"""Sessions of ONNX Runtime, and values on their way to and from it."""

import warnings
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import torch
from numpy.typing import NDArray

from precaudit.errors import RunError
from precaudit.numerics.devices import CPU
from precaudit.numerics.formats import Format
from precaudit.numerics.rounding import torch_dtype

_LARGE = 1 << 16  # elements: shapes and the constants that fusions look at are far smaller


def open_session(model: onnx.ModelProto, optimise: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # The level above lays tensors out for this CPU, and ends the process on some FP16 graphs.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    if not optimise:  # a node then gives the same bits alone as in its graph
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise RunError(str(error)) from error


def run_session(session: ort.InferenceSession, feed: dict[str, Any]) -> list[Any]:
    """Run on the engine's values. A result that NumPy cannot hold comes back as an OrtValue."""
    feed = {name: _to_runtime(value) for name, value in feed.items() if value is not None}
    try:
        if not any(_is_exotic(output.type) for output in session.get_outputs()):
            return [to_engine(value) for value in session.run(None, feed)]
        wrap = ort.OrtValue.ortvalue_from_numpy
        feed = {name: v if isinstance(v, ort.OrtValue) else wrap(v) for name, v in feed.items()}
        results = session.run_with_ort_values(None, feed)
        return [v if _is_exotic(v.data_type()) else to_engine(v.numpy()) for v in results]
    except Exception as error:
        raise RunError(str(error)) from error


def to_engine(value: Any) -> Any:
    """Turn arrays into torch tensors that share their memory, where torch has the type."""
    if isinstance(value, list):
        return [to_engine(item) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    if array.dtype == ml_dtypes.bfloat16:
        return to_engine(array.view(np.int16)).view(torch.bfloat16)
    if array.dtype.kind in "OSU":
        return array.astype(str).astype(object)
    if array.dtype.type.__module__ == "ml_dtypes":
        return _exotic_value(ir.Tensor(array))
    with warnings.catch_warnings(action="ignore"):  # read-only is fine: nothing writes to inputs
        return torch.from_numpy(array.view(array.dtype.name))  # torch refuses some C aliases


def placed(value: Any, device: torch.device) -> Any:
    """Return one of the engine's values on `device`. What is no tensor stays where it is."""
    if isinstance(value, list):
        return [placed(item, device) for item in value]
    return value.to(device) if isinstance(value, torch.Tensor) else value


def onnx_type(format: Format) -> ir.DataType:
    return ir.tensor_adapters.from_torch_dtype(torch_dtype(format))


def to_stored(values: torch.Tensor, format: Format) -> ir.TensorProtocol:
    """Return FP32 values as a tensor of a file, rounded to `format`."""
    bits = values.to(torch_dtype(format)).view(getattr(torch, f"int{format.bits}"))
    return ir.Tensor(bits.numpy(force=True).view(onnx_type(format).numpy()), onnx_type(format))


def stored_tensors(graph: ir.Graph, device: torch.device = CPU) -> dict[str, Any]:
    """Return a graph's initializers as the engine's values."""
    return {
        name: placed(to_engine(value.const_value.numpy()), device)
        for name, value in graph.initializers.items()
        if value.const_value is not None
    }


def _to_runtime(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_runtime(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().cpu().contiguous()
    if value.dtype == torch.bfloat16:
        return _exotic_value(ir.Tensor(value.view(torch.int16).numpy().view(ml_dtypes.bfloat16)))
    return value.numpy()


def _is_exotic(type_name: str) -> bool:
    return any(word in type_name for word in ("bfloat16", "float8", "float4", "int4", "int2"))


def _exotic_value(tensor: ir.Tensor[Any]) -> ort.OrtValue:
    # An OrtValue takes its shape from the array, which packed types leave partly unused.
    packed = np.frombuffer(tensor.tobytes(), f"u{max(tensor.dtype.bitwidth // 8, 1)}")
    storage = np.resize(packed, tensor.shape.numpy())
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(storage, int(tensor.dtype))


@dataclass(frozen=True)
class Skeleton:
    """A model whose large weights are inputs: quick to pass to other tools, at any size."""

    proto: onnx.ModelProto
    weights: dict[str, ir.TensorProtocol]

    @classmethod
    def of(cls, model: ir.Model) -> "Skeleton":
        copy = model.clone()
        weights = {}
        for name, value in list(copy.graph.initializers.items()):
            tensor = value.const_value
            if tensor and tensor.size > _LARGE and not value.is_graph_input():
                weights[name] = tensor
                del copy.graph.initializers[name]
                value.type, value.shape = (
                    ir.TensorType(tensor.dtype),
                    ir.Shape(tensor.shape.numpy()),
                )
                copy.graph.inputs.append(value)
        return cls(ir.serde.serialize_model(copy), weights)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.numpy() for name, tensor in self.weights.items()}
