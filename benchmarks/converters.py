"""The peers that have no command line. This runs in their environment.

python converters.py search|ort MODEL CALIB OUTPUT
"""

import sys
from pathlib import Path

import numpy as np
import onnx


def search(model, calib):
    """onnxconverter-common takes one batch, and judges it in ONNX Runtime. The budget is 1%."""
    from onnxconverter_common.auto_mixed_precision import auto_convert_mixed_precision

    def is_close(want, got):
        pairs = zip(want, got, strict=True)
        return all(np.linalg.norm(b - a) <= 0.01 * np.linalg.norm(a) for a, b in pairs)

    batch = dict(np.load(min(calib.glob("*.npz"))))
    return auto_convert_mixed_precision(model, batch, is_close, keep_io_types=True)


def ort(model, calib):
    """ONNX Runtime's converter reads no data."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(model)
    converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    converted.topological_sort()
    return converted.model


if __name__ == "__main__":
    tool, model, calib, output = sys.argv[1:]
    onnx.save({"search": search, "ort": ort}[tool](onnx.load(model), Path(calib)), output)
