"""Hold the error that a scan reports against that of its file on torch's own narrow kernels.

    python benchmarks/real_kernels.py FOLDER...

Each folder has a model.onnx and a calib/ of .npz batches. The mixed file runs node by node on
tensors of the types that it states, with nothing emulated, on a GPU if there is one. FP8 matmuls
run in `torch._scaled_mm`. torch has no FP8 convolution, so those read their operands in FP16.
"""

import math
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from torch.nn import functional

import precaudit
from precaudit.models.onnx.candidate import MixedFile
from precaudit.models.onnx.engine import Run
from precaudit.models.onnx.fallback import Fallback
from precaudit.models.onnx.runtime import placed, to_engine
from precaudit.models.onnx.steps import compile_graph
from precaudit.numerics.devices import CPU, find_device, true_fp32
from precaudit.numerics.formats import FP16

DEVICE = find_device("cuda" if torch.cuda.is_available() else "cpu")
FP8 = torch.float8_e4m3fn
HAS_FP8 = DEVICE == CPU or torch.cuda.get_device_capability() >= (8, 9)
FORMATS = ["fp16", "bf16", *["fp8-e4m3"] * HAS_FP8]


class NoKernelError(Exception):
    """A node has no lowering to torch, so it has no narrow kernel here."""


@dataclass
class DeviceRun(Run):
    """FP8 codes are held in FP32 until a kernel reads them: torch can hardly move FP8 about."""

    codes: dict = field(default_factory=dict)  # with their scale, by the tensor that they stand for

    def delegate(self, step, inputs):
        raise NoKernelError(step.node.op_type)

    def compute(self, step, inputs):
        op, operands = step.node.op_type, [self.codes.get(port.tensor) for port in step.inputs[:2]]
        if op == "QuantizeLinear":
            limit = torch.finfo(FP8).max
            return [(inputs[0].float() / inputs[1].float()).clamp(-limit, limit).to(FP8).float()]
        if op == "DequantizeLinear":
            self.codes[step.outputs[0].tensor] = inputs[0], inputs[1].float()
            return [(inputs[0] * inputs[1].float()).to(inputs[1].dtype)]
        if op not in ("Gemm", "MatMul") or not all(operands):
            return super().compute(step, inputs)
        (a, a_scale), (b, b_scale), given = *operands, step.attributes.get
        a, b = (a.T if given("transA") else a), (b.T if given("transB") else b)
        result = scaled_product(a, b, a_scale, b_scale) * given("alpha", 1)
        if len(inputs) > 2 and inputs[2] is not None:
            result += inputs[2] * given("beta", 1)
        return [result.to(inputs[0].dtype)]


def scaled_product(a, b, *scales):
    """`a @ b`, by a kernel that takes only matrices whose sides are multiples of 16."""
    if b.ndim == 1:
        return scaled_product(a, b[:, None], *scales)[..., 0]
    if b.ndim > 2:
        stack = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        pairs = zip(*(x.expand(*stack, -1, -1).flatten(0, -3) for x in (a, b)), strict=True)
        return torch.stack([scaled_product(*pair, *scales) for pair in pairs]).unflatten(0, stack)
    rows = a.reshape(-1, len(b))
    left, right = (
        functional.pad(x, (0, -x.shape[1] % 16, 0, -len(x) % 16)).contiguous().to(FP8)
        for x in (rows, b.T)
    )
    result = torch._scaled_mm(left, right.T, *scales, out_dtype=torch.float32)
    return result[: len(rows), : b.shape[1]].reshape(*a.shape[:-1], -1)


def outputs(model: ir.Model, batch):
    main = compile_graph(model.graph, model.opset_imports, FP16)
    arrays = {name: value.const_value.numpy() for name, value in model.graph.initializers.items()}
    arrays |= {name: x.astype(np.float32) for name, x in arrays.items() if "float8" in x.dtype.name}
    values = {name: placed(to_engine(x), DEVICE) for name, x in (arrays | batch).items()}
    run = DeviceRun(values, Fallback(model, DEVICE))
    with true_fp32(DEVICE):
        run.execute(main)
    return [run.values[name].double().cpu() for name in main.outputs]


def real_error(original: Path, mixed: Path, calib: Path) -> float:
    models, squares = [MixedFile(path).model for path in (original, mixed)], 0
    for file in sorted(calib.glob("*.npz")):
        pairs = list(zip(*(outputs(model, dict(np.load(file))) for model in models), strict=True))
        if any(want.shape != got.shape for want, got in pairs):
            return math.inf
        squares += np.array(
            [[(got - want).square().sum(), want.square().sum()] for want, got in pairs]
        )
    return float(np.sqrt(np.max(squares[:, 0] / squares[:, 1])))


def main(folders):
    print(f"| Model | Format | Plan | Reported | On {DEVICE} |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        mixed = Path(scratch, "mixed.onnx")
        for folder in map(Path, folders):
            model, calib = folder / "model.onnx", folder / "calib"
            for format in FORMATS:
                for plan, narrow in (("recommended", ()), ("all narrow", "*")):
                    result = precaudit.scan(
                        model, calib, format=format, narrow=narrow, output=mixed, device=DEVICE
                    )
                    try:
                        real = f"{real_error(model, mixed, calib):.4%}"
                    except NoKernelError as error:
                        real = f"no {error}"
                    reported = f"{result.planned.error:.4%}"
                    print(
                        f"| {folder.name} | {format} | {plan} | {reported} | {real} |", flush=True
                    )


if __name__ == "__main__":
    main(sys.argv[1:])
