import numpy as np
import onnx
import onnxruntime
import pytest

import precaudit
from precaudit import InputError
from precaudit.report.verdicts import verdicts
from tests.graphs import matrix, model, noise, saved, true_error

DATA = noise(1, 2, 6, 6)
IMAGES = "(float[1,2,6,6] x) => (float[1,2,?,?] y)"
KERNEL = np.random.default_rng(0).normal(size=(2, 2, 3, 3))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_bf16_raises_the_opset_and_keeps_an_old_resize_as_it_was(mode, tmp_path):
    body = f'h = Conv(x, w)  y = Resize <mode = "{mode}"> (h, scales)'
    path = saved(tmp_path, model(body, IMAGES, 10, w=KERNEL, scales=[1, 1, 1.5, 2.0]))

    result = precaudit.scan(path, DATA, format="bf16", output=tmp_path / "mixed.onnx")

    assert result.layer("h").narrow and 0 < result.planned.error < 0.01
    assert onnx.load(tmp_path / "mixed.onnx").opset_import[0].version == 22


def test_a_model_that_cannot_be_raised_is_not_called_all_narrow(tmp_path):
    sampling = 'coordinate_transformation_mode = "tf_half_pixel_for_nn"'
    body = f"h = Conv(x, w)  y = Resize <{sampling}> (h, none, scales)"
    weights = {"w": KERNEL, "none": np.zeros(0), "scales": [1, 1, 2, 2.0]}
    path = saved(tmp_path, model(body, IMAGES, 11, **weights))

    result = precaudit.scan(path, DATA, format="bf16", output=tmp_path / "mixed.onnx")

    assert "but for 100% of its multiply-adds" in verdicts(result)[0].words
    assert "only from opset" in " ".join(result.notes)
    assert onnxruntime.InferenceSession(tmp_path / "mixed.onnx").run(None, DATA[0])
    with pytest.raises(InputError, match=r"\(Conv\) cannot run in BF16"):
        precaudit.check(path, calib=DATA, format="bf16")


def test_the_opset_stays_where_onnx_runtime_loads_a_quantised_model(tmp_path):
    body = """q = QuantizeLinear(x, step, zero)  real = DequantizeLinear(q, step, zero)
        rows = Reshape(real, shape)  wave = Sin(rows)  y = MatMul(wave, w)"""
    weights = {"step": 0.05, "zero": np.int8(0), "shape": [-1, 16], "w": matrix()}
    path = saved(tmp_path, model(body, "(float[N,4,4] x) => (float[N,16] y)", 19, **weights))

    result = precaudit.scan(path, noise(8, 4, 4), format="bf16", output=tmp_path / "mixed.onnx")

    assert result.passed
    assert true_error(path, tmp_path / "mixed.onnx", noise(8, 4, 4, seed=1)) < 0.01
