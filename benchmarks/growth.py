"""How time and memory grow with layers, samples and weights, on generated transformer-like stacks.

python benchmarks/growth.py SCRATCH_DIR [layers|samples|weights]...
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
from process import measure


def stack(folder, blocks, width, samples):
    """Each block is ten nodes: a spelled-out RMS norm and a residual MLP. One large channel
    makes every norm's squares overflow, so that there is a plan to find."""
    rng, tape, weights = np.random.default_rng(0), ir.tape.Tape(), []
    base = rng.standard_normal((width, width), np.float32) / np.float32(np.sqrt(width))

    def constant(tensor):
        weights.append(ir.val(f"w{len(weights)}", tensor.dtype, tensor.shape, const_value=tensor))
        return weights[-1]

    def matrix(scale):
        def make(shift=len(weights)):  # noqa: B008
            return ir.Tensor(np.roll(base, shift, 1) * np.float32(scale))

        return constant(ir.LazyTensor(make, ir.DataType.FLOAT, ir.Shape(base.shape)))

    last, epsilon = constant(ir.tensor(np.int64([-1]))), constant(ir.tensor(np.float32(1e-3)))
    x = first = ir.val("x", ir.DataType.FLOAT, ["N", 16, width])
    for _ in range(blocks):
        mean = tape.op("ReduceMean", [tape.op("Mul", [x, x]), last])
        normed = tape.op("Div", [x, tape.op("Sqrt", [tape.op("Add", [mean, epsilon])])])
        hidden = tape.op("Tanh", [tape.op("MatMul", [normed, matrix(1)])])
        update = tape.op("Neg", [tape.op("MatMul", [hidden, matrix(8 / blocks)])])
        x = tape.op("Add", [x, update])
    y = tape.op("Slice", [x, *(constant(ir.tensor(np.int64([k]))) for k in (1, width, 2))])
    y.name, y.type, y.shape = "y", first.type, ir.Shape(["N", 16, width - 1])
    graph = ir.Graph(
        [first], [y], nodes=tape.nodes, initializers=weights, opset_imports={"": 18}, name="stack"
    )
    folder.mkdir(parents=True)
    ir.save(ir.Model(graph, ir_version=10), folder / "model.onnx", external_data="weights.bin")
    data = rng.standard_normal((samples, 16, width), np.float32)
    data[..., 0] *= 200
    np.save(folder / "calib.npy", data)


def scan(folder, budget="0.01", **shape):
    stack(folder, **shape)
    size = (folder / "weights.bin").stat().st_size / 1e9
    files = [folder / "model.onnx", "--calib", folder / "calib.npy", "--output", folder / "m.onnx"]
    usage = measure([sys.executable, "-m", "precaudit", "scan", *files, "--max-error", budget])
    shutil.rmtree(folder)
    print(
        f"{shape}, {budget}, {size:.2f} GB: {usage.seconds:.1f} s, {usage.gigabytes:.2f} GB",
        usage.failure,
    )


# At 1%, the deepest stack's rounding adds up, so it also has a harder plan to find.
SERIES = {
    "layers": [
        {"blocks": blocks, "width": 64, "samples": 32, "budget": budget}
        for budget in ("0.1", "0.01")
        for blocks in (200, 2000)
    ],
    "samples": [{"blocks": 12, "width": 256, "samples": count} for count in (400, 4000)],
    "weights": [{"blocks": 45, "width": 4096, "samples": 2}],
}

if __name__ == "__main__":
    scratch, *names = sys.argv[1:]
    for name in names or SERIES:
        for shape in SERIES[name]:
            scan(Path(scratch, "stack"), **shape)
