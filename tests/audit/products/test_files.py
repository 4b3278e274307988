"""FP8 files as a runtime runs them, and as other tools lay them out."""

import math

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest

import precaudit
from precaudit import InputError
from precaudit.report.tables import outcomes
from precaudit.report.verdicts import verdicts
from tests.graphs import array, matrix, model, noise, saved, true_error

E4M3 = "fp8-e4m3"
DATA = noise(8, 16)
W = array(matrix())
FP8 = ml_dtypes.float8_e4m3fn
PAIR = "q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)"
WEIGHT = "d = DequantizeLinear(codes, ws, z)"


def kinds(result):
    return [finding.kind for finding in result.findings]


def checked(folder, body, scale=0.01, **options):
    ws = np.float32(abs(W).max() / 448)
    stored = {"w": W, "codes": (W / ws).astype(FP8), "ws": ws, "z": np.zeros((), FP8), "s": scale}
    mixed = folder / "mixed.onnx"
    onnx.save(model(body, opset=19, zero=0.0, lo=[16], hi=[32], last=[1], **stored), mixed)
    path = saved(folder, model("y = MatMul(x, w)", w=W))
    result = precaudit.check(path, mixed, calib=DATA, **options)
    assert result.planned.error == pytest.approx(true_error(path, mixed, DATA), rel=0.01)
    return result


@pytest.mark.parametrize("base", ["fp16", "fp32"])
@pytest.mark.parametrize(
    "first",
    [
        "r = Gemm(x, w, bias)",
        "a = Gemm(x, w, bias)  r = Relu(a)",
        "a = MatMul(x, w)  r = Add(a, bias)",
        "a = MatMul(x, w)  r = Clip(a, zero, one)",
        "a = Gemm(x, w, bias)  u = Relu(a)  d = Dropout(u)  r = Mul(one, d)",
    ],
)
def test_a_default_session_gives_the_reported_error(tmp_path, first, base):
    weights = {"w": W, "bias": np.full(16, 2.0), "zero": 0.0, "one": 1.0}
    path, mixed = (
        saved(tmp_path, model(f"{first}  y = MatMul(r, w)", **weights)),
        tmp_path / "m.onnx",
    )

    result = precaudit.scan(path, DATA[:1], format=E4M3, base=base, max_error=1, output=mixed)

    want, got = (ort.InferenceSession(file).run(None, DATA[0])[0] for file in (path, mixed))
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    assert error == pytest.approx(result.planned.error, rel=0.15)
    if base == "fp16":
        assert precaudit.check(path, mixed, calib=DATA).planned.cost.layers == len(result.layers)


def test_an_empty_weight_is_written(tmp_path):
    body = "e = Slice(x, z, z, last)  a = MatMul(e, none)  y = Add(a, x)"
    path = saved(tmp_path, model(body, z=[0], last=[1], none=np.zeros((0, 16))))
    assert precaudit.scan(path, DATA, format=E4M3, output=tmp_path / "m.onnx").passed


@pytest.mark.parametrize(
    ("body", "budget"),
    [("y = Relu(x)", 0.05), ("y = MatMul(x, w)", 0.005), ("y = MatMul(x, w)", 0)],
)
def test_a_pass_with_nothing_in_fp8_says_so(tmp_path, body, budget):
    path, plan = saved(tmp_path, model(body, w=W)), tmp_path / "plan.json"

    result = precaudit.scan(path, DATA, format=E4M3, max_error=budget, output=plan)

    assert result.passed
    assert all(x.cost.quantised_multiply_adds for k, x in outcomes(result).items() if k != "plan")
    for each in (result, precaudit.check(path, plan, calib=DATA)):
        assert "nothing-narrow" in kinds(each)
        claims = [line.words for line in verdicts(each) if line.passed is not False]
        assert all("nothing in FP8" in words or "0 of 1 product" in words for words in claims)


@pytest.mark.parametrize(
    "body",
    [
        f"{PAIR}  k = QuantizeLinear(w, ws, z)  d = DequantizeLinear(k, ws, z)  y = MatMul(a, d)",
        """o = Cast<to=17>(zero)  q = QuantizeLinear(x, s, o)  a = DequantizeLinear(q, s, o)
           k = QuantizeLinear(w, ws, o)  d = DequantizeLinear(k, ws, o)  y = MatMul(a, d)""",
        """u = Div(x, s)  q = Cast<to=17>(u)  c = Cast<to=1>(q)  a = Mul(s, c)
           k = Cast<to=1>(codes)  d = Mul(k, ws)  y = MatMul(a, d)""",
        f"""{PAIR} {WEIGHT}  h = Cast<to=10>(a)  k = Cast<to=10>(d)
            p = MatMul(h, k)  y = Cast<to=1>(p)""",
    ],
    ids=["pairs", "cast zero point", "casts", "renamed"],
)
def test_other_layouts_are_judged_as_fp8_with_their_own_scales(tmp_path, body):
    good, stale = checked(tmp_path, body), checked(tmp_path, body, scale=0.001)

    assert good.passed and not good.findings and good.options.format.name == E4M3
    assert good.planned.cost.quantised_multiply_adds == 1 and not good.keep_above
    assert good.layer("y").product.left.scale == pytest.approx(0.01)
    assert not stale.passed and "clipping" in kinds(stale)
    assert "candidate-differs" not in kinds(stale)
    assert stale.layer("y").product.left.clipped_share > 0.5


@pytest.mark.parametrize(
    "body",
    [
        f"{WEIGHT}  h = Cast<to=10>(x)  k = Cast<to=10>(d)  p = MatMul(h, k)  y = Cast<to=1>(p)",
        f"{PAIR} {WEIGHT}  c = Concat<axis=1>(a, x)  e = Slice(c, lo, hi, last)  y = MatMul(e, d)",
    ],
    ids=["weights only", "beside FP8"],
)
def test_a_product_with_one_wide_operand_is_not_in_fp8(tmp_path, body):
    result = checked(tmp_path, body, min_narrow=0.5)
    assert not result.passed and "nothing-narrow" in kinds(result)


def test_a_file_without_fp8_is_called_so(tmp_path):
    with pytest.raises(InputError, match="holds no FP8"):
        checked(tmp_path, "y = MatMul(x, w)", format=E4M3)


@pytest.mark.parametrize(
    "options",
    [
        {"format": E4M3, "power_of_two": True, "max_error": math.inf},
        {"format": E4M3, "scales": "none", "max_error": math.inf},
        {"format": ["bf16", E4M3], "scales": "channel"},
    ],
    ids=str,
)
def test_the_options_of_a_scan_serve_the_check_of_its_file(tmp_path, options):
    path, mixed = saved(tmp_path, model("y = MatMul(x, w)", w=W)), tmp_path / "m.onnx"
    result = precaudit.scan(path, DATA, output=mixed, **options)
    formats = ["fp16", *np.atleast_1d(options["format"])]  # a plan without FP8 gives an FP16 file

    again = precaudit.check(path, mixed, calib=DATA, **options | {"format": formats})

    assert again.passed and again.options.max_error == result.options.max_error
    assert again.options.scheme in (None, result.options.scheme)


def test_a_plan_is_checked_at_the_budget_that_compared_formats_share(tmp_path):
    path = saved(tmp_path, model("y = MatMul(x, w)", w=W))
    plan = precaudit.scan(path, DATA, format=E4M3)
    assert plan.passed and not precaudit.check(path, plan, calib=DATA, format=["fp16", E4M3]).passed
