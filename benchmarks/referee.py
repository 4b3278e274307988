"""Judge a mixed-precision ONNX file against its FP32 original, whichever tool wrote it.

    python benchmarks/referee.py ORIGINAL.onnx CONVERTED.onnx DATA_DIR [--ftz]

Each node of CONVERTED runs alone in ONNX Runtime on FP32 copies of its inputs, and its results are
rounded to the type that the graph gives them: narrow storage, FP32 arithmetic inside an operator.
It is slow and plain on purpose, and shares no code with the product. DATA_DIR holds one .npz a
batch. Prints one JSON object:

  error             the worst output's |y - y_fp32| / |y_fp32| (L2, over all batches); null if not
                    finite or if a shape changed. An Inf or NaN that FP32 gives too, in the same
                    place, is left out
  top1_agreement    share of last-axis argmaxes of the first output that stay the same
  fp32_nodes        nodes, casts aside, that compute an FP32 tensor from the model's float data
  fp32_mac_share    share of MatMul, Gemm and Conv multiply-adds done in FP32
  fp32_byte_share   share of computed float elements (views and casts aside) written as FP32
  casts             float-to-float casts executed
  weight_ratio      bytes of stored tensors, over the original's
  modelled_speedup  over the original, by a roofline with no fusion: 1.5 TB/s, 312 TFLOP/s narrow
                    and 19.5 in FP32. It prices a plan, casts included; it is not a timing

All but the first two describe the last batch.
"""

from __future__ import annotations

import argparse
import json
import os
from collections import ChainMap, Counter
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is imported

import ml_dtypes
import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

NARROW = {np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)}
FLOATS = NARROW | {np.dtype(np.float32)}
VIEWS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Constant", "Cast", "CastLike"}
BANDWIDTH, NARROW_FLOPS, FP32_FLOPS = 1.5e12, 312e12, 19.5e12
ort.set_default_logger_severity(3)


class Sequence(list):
    """An ONNX sequence: a list of arrays that knows its element type even when it is empty."""

    def __init__(self, items, dtype):
        super().__init__(item.astype(dtype) for item in items)
        self.dtype = np.dtype(dtype)

    def astype(self, dtype: np.dtype) -> Sequence:
        return Sequence(self, dtype)


def widen(value: np.ndarray) -> np.ndarray:
    return value.astype(np.float32) if value.dtype in NARROW else value


def multiply_adds(node: onnx.NodeProto, args: list, result: np.ndarray) -> int:
    if node.op_type == "MatMul":
        return result.size * args[0].shape[-1]
    if node.op_type == "Gemm":
        return result.size * args[1].size // result.shape[-1]
    if node.op_type == "Conv":
        return result.size * args[1][0].size
    return args[0].size * args[1][0].size if node.op_type == "ConvTranspose" else 0


class Referee:
    def __init__(self, model: onnx.ModelProto, ftz: bool = False):
        self.model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self.ftz = ftz
        self.opsets = {entry.domain: entry.version for entry in self.model.opset_import}
        self.sessions: dict[tuple, ort.InferenceSession] = {}
        self.weights = self.stored(self.model.graph)
        self.tally: Counter[str] = Counter()

    def narrow(self, value: np.ndarray, dtype: np.dtype) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            value = value.astype(dtype)
        if self.ftz and dtype in NARROW:
            tiny = np.abs(widen(value)) < float(ml_dtypes.finfo(dtype).tiny)
            value = np.where(tiny, np.zeros((), dtype), value)
        return value

    def stored(self, graph: onnx.GraphProto) -> dict[str, np.ndarray]:
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        return {name: self.narrow(value, value.dtype) for name, value in arrays.items()}

    def run(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        self.tally.clear()
        graph = self.model.graph
        typed = {
            i.name: self.narrow(
                feed[i.name], helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type)
            )
            for i in graph.input
            if i.name in feed
        }
        return self.run_graph(graph, ChainMap(typed, self.weights))

    def run_graph(self, graph: onnx.GraphProto, scope: ChainMap) -> list[np.ndarray]:
        for node in graph.node:
            args = [scope[name] if name else None for name in node.input]
            scope.update(zip(node.output, self.run_node(node, args, scope), strict=False))
        return [scope[output.name] for output in graph.output]

    def run_body(self, body: onnx.GraphProto, args: list, scope: ChainMap) -> list[np.ndarray]:
        bound = {i.name: value for i, value in zip(body.input, args, strict=False)}
        return self.run_graph(body, scope.new_child({**self.stored(body), **bound}))

    def run_node(self, node: onnx.NodeProto, args: list, scope: ChainMap) -> list[np.ndarray]:
        attrs = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "If":
            return self.run_body(
                attrs["then_branch" if args[0].item() else "else_branch"], [], scope
            )
        if node.op_type == "Loop":
            return self.run_loop(attrs["body"], args, scope)
        if node.op_type == "Scan":
            return self.run_scan(attrs, args, scope)
        if node.op_type == "SequenceEmpty":
            return [Sequence([], helper.tensor_dtype_to_np_dtype(attrs.get("dtype", 1)))]
        if "Sequence" in node.op_type:  # these only move data, so the element type carries over
            (result,) = self.run_in_fp32(node, args)
            if isinstance(result, list):
                return [Sequence(result, args[0].dtype)]
            return [result if node.op_type == "SequenceLength" else result.astype(args[0].dtype)]
        if node.op_type == "Identity" and isinstance(args[0], Sequence):
            return args
        if node.op_type in ("Constant", "ConstantOfShape") and "value" in attrs:
            value = numpy_helper.to_array(attrs["value"])
            value = self.narrow(value, value.dtype)
            return [np.full(args[0], value.reshape(()), value.dtype) if args else value]
        if node.op_type in ("Cast", "CastLike"):
            to = args[1].dtype if args[1:] else helper.tensor_dtype_to_np_dtype(attrs["to"])
            if to != args[0].dtype and {to, args[0].dtype} <= FLOATS:
                self.tally["casts"] += 1
                if node.input[0] not in self.weights:  # runtimes fold a cast of a weight
                    self.tally["seconds"] += (
                        args[0].nbytes + args[0].size * to.itemsize
                    ) / BANDWIDTH
            return [self.narrow(widen(args[0]), to)]
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):  # ORT returns no FP8 arrays
            feed = {name: widen(a) for name, a in zip(node.input, args, strict=False) if name}
            (result,) = ReferenceEvaluator(node).run(None, feed)
            return [self.narrow(result, args[1].dtype) if result.dtype == np.float32 else result]
        results = self.run_in_fp32(node, args)
        results = [
            self.narrow(value, dtype) if value is not None and value.dtype == np.float32 else value
            for value, dtype in zip(results, self.result_types(node, args), strict=False)
        ]
        first = next(value for value in results if value is not None)
        if first.dtype in FLOATS and node.op_type not in VIEWS:
            wide, macs = first.dtype == np.float32, multiply_adds(node, args, first)
            self.tally.update(
                nodes=1,
                fp32_nodes=int(wide),
                macs=macs,
                fp32_macs=macs * wide,
                elements=first.size,
                fp32_elements=first.size * wide,
            )
            read = (
                first.nbytes
                if node.op_type in ("Gather", "Slice")
                else sum(a.nbytes for a in args if a is not None)
            )
            self.tally["seconds"] += max(
                (read + first.nbytes) / BANDWIDTH, 2 * macs / (FP32_FLOPS if wide else NARROW_FLOPS)
            )
        return results

    def run_loop(self, body: onnx.GraphProto, args: list, scope: ChainMap) -> list[np.ndarray]:
        trips, going, *state = args
        going, scans = np.array(True) if going is None else going, []
        while going.item() and (trips is None or len(scans) < trips.item()):
            going, *rest = self.run_body(body, [np.array(len(scans)), going, *state], scope)
            state = rest[: len(state)]
            scans.append(rest[len(state) :])
        return state + [np.stack(column) for column in zip(*scans, strict=False)]

    def run_scan(self, attrs: dict, args: list, scope: ChainMap) -> list[np.ndarray]:
        def setting(name: str, index: int) -> int:
            return attrs[f"scan_{name}"][index] if f"scan_{name}" in attrs else 0

        split = len(args) - attrs["num_scan_inputs"]
        state, scans = args[:split], []
        inputs = [
            np.moveaxis(a, setting("input_axes", k), 0)[:: 1 - 2 * setting("input_directions", k)]
            for k, a in enumerate(args[split:])
        ]
        for step in range(len(inputs[0])):
            results = self.run_body(attrs["body"], [*state, *(a[step, ...] for a in inputs)], scope)
            state = results[:split]
            scans.append(results[split:])
        return state + [
            np.stack(column[:: 1 - 2 * setting("output_directions", k)], setting("output_axes", k))
            for k, column in enumerate(zip(*scans, strict=False))
        ]

    def result_types(self, node: onnx.NodeProto, args: list) -> list[np.dtype]:
        """An output takes the type of the inputs that share its type parameter in the schema."""
        if node.domain not in ("", "ai.onnx"):
            first = next((a.dtype for a in args if a is not None and a.dtype in FLOATS), np.float32)
            return [np.dtype(first)] * len(node.output)
        schema = onnx.defs.get_schema(node.op_type, self.opsets[node.domain])
        bound: dict[str, np.dtype] = {}
        for index, value in enumerate(args):
            parameter = schema.inputs[min(index, len(schema.inputs) - 1)].type_str
            if value is not None and bound.setdefault(parameter, value.dtype) != value.dtype:
                raise TypeError(f"{node.name} ({node.op_type}) mixes input types")
        formals = [schema.outputs[min(i, len(schema.outputs) - 1)] for i in range(len(node.output))]
        return [bound.get(formal.type_str, np.dtype(np.float32)) for formal in formals]

    def run_in_fp32(self, node: onnx.NodeProto, args: list) -> list[np.ndarray]:
        feed = {
            f"i{k}": widen(a) if isinstance(a, Sequence) else np.asarray(widen(a), order="C")
            for k, a in enumerate(args)
            if a is not None
        }
        alone = helper.make_node(
            node.op_type,
            [f"i{k}" * (a is not None) for k, a in enumerate(args)],
            [f"o{k}" * bool(o) for k, o in enumerate(node.output)],
            domain=node.domain,
        )
        alone.attribute.extend(node.attribute)
        key = (alone.SerializeToString(), *(value.dtype for value in feed.values()))
        if key not in self.sessions:
            inputs = [
                (
                    helper.make_tensor_sequence_value_info
                    if isinstance(v, Sequence)
                    else helper.make_tensor_value_info
                )(n, helper.np_dtype_to_tensor_dtype(v.dtype), None)
                for n, v in feed.items()
            ]
            outputs = [onnx.ValueInfoProto(name=name) for name in alone.output if name]
            model = helper.make_model(
                helper.make_graph([alone], "node", inputs, outputs),
                opset_imports=self.model.opset_import,
                ir_version=10,
            )
            options = ort.SessionOptions()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            options.enable_cpu_mem_arena = False
            self.sessions[key] = ort.InferenceSession(model.SerializeToString(), options)
        feed = {name: list(v) if isinstance(v, Sequence) else v for name, v in feed.items()}
        results = iter(self.sessions[key].run(None, feed))
        return [next(results) if name else None for name in node.output]


def stored_bytes(graph: onnx.GraphProto) -> int:
    attributes = [a for n in graph.node for a in n.attribute]
    tensors = [*graph.initializer, *(a.t for a in attributes if a.HasField("t"))]
    return sum(numpy_helper.to_array(t).nbytes for t in tensors) + sum(
        stored_bytes(a.g) for a in attributes if a.HasField("g")
    )


def judge(
    original: Path, converted: Path, data: Path, ftz: bool = False, batches: int | None = None
) -> dict:
    reference = ort.InferenceSession(str(original))
    referee = Referee(onnx.load(converted), ftz)
    squared, same = np.zeros((2, len(reference.get_outputs()))), []
    for file in sorted(data.glob("*.npz"))[:batches]:
        feed = dict(np.load(file))
        expected, actual = reference.run(None, feed), [widen(y) for y in referee.run(feed)]
        for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
            want = want.astype(np.float64)
            if got.shape == want.shape:
                counted = ~(np.isinf(want) & (got == want) | np.isnan(want) & np.isnan(got))
                want, got = want[counted], got[counted]
            gap = np.sum((got - want) ** 2) if got.shape == want.shape else np.inf
            squared[:, index] += gap, np.sum(want**2)
        same.append(
            expected[0].shape == actual[0].shape
            and np.mean(expected[0].argmax(-1) == actual[0].argmax(-1))
        )
    with np.errstate(over="ignore", invalid="ignore"):
        error = float(np.sqrt(np.max(squared[0] / np.maximum(squared[1], 1e-300))))
    tally, baseline = referee.tally, Referee(onnx.load(original))
    baseline.run(feed)
    return {
        "error": float(f"{error:.4g}") if np.isfinite(error) else None,
        "top1_agreement": round(float(np.mean(same)), 4),
        "nodes": tally["nodes"],
        "fp32_nodes": tally["fp32_nodes"],
        "fp32_mac_share": round(tally["fp32_macs"] / max(tally["macs"], 1), 4),
        "fp32_byte_share": round(tally["fp32_elements"] / max(tally["elements"], 1), 4),
        "casts": int(tally["casts"]),
        "weight_ratio": round(
            stored_bytes(referee.model.graph) / max(stored_bytes(baseline.model.graph), 1), 3
        ),
        "modelled_speedup": round(baseline.tally["seconds"] / max(tally["seconds"], 1e-30), 3),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("original", "converted", "data"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--ftz", action="store_true", help="flush narrow subnormals to zero")
    print(json.dumps(judge(**vars(parser.parse_args()))))
