import json
import math

import ml_dtypes
import numpy as np
import onnx
import pytest

import precaudit
from precaudit import InputError
from tests.graphs import array, matrix, model, noise, saved, true_error

E4M3 = "fp8-e4m3"
DATA = noise(32, 16, batches=4)


def three_products(folder, **options):
    """The small last product does most of the harm, since it bypasses the residual."""
    body = """a = MatMul(x, w1)  r = Relu(a)  b = Gemm<transB=1>(r, w2, bias)  s = Add(b, x)
              y = MatMul(s, w3)"""
    weights = {"w1": matrix(16, 256), "w2": matrix(16, 256, 1) / 16, "w3": matrix(seed=2)}
    return saved(folder, model(body, bias=np.ones(16), **weights, **options))


def scanned(path, data=DATA, **options):
    mixed, options = path.with_name("mixed.onnx"), {"format": E4M3} | options
    result = precaudit.scan(path, data, output=[mixed, path.with_name("plan.json")], **options)
    onnx.checker.check_model(mixed, full_check=True)
    return result, mixed


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"format": "fp8-e5m2", "base": "bf16"},
        {"format": "fp8-e4m3fnuz", "scales": "channel"},
        {"format": "fp8-e5m2fnuz", "scales": "none"},
        {"base": "fp32", "power_of_two": True, "saturate": False},
    ],
    ids=str,
)
def test_the_file_the_plan_and_an_independent_run_have_the_reported_error(tmp_path, options):
    path = three_products(tmp_path, opset=13)
    result, mixed = scanned(path, max_error=math.inf, **options)

    assert result.planned.cost.quantised_multiply_adds == 1
    assert true_error(path, mixed, DATA) == pytest.approx(result.planned.error, rel=0.01)
    for candidate in (mixed, tmp_path / "plan.json", result):
        checked = precaudit.check(path, candidate, calib=DATA, max_error=0.01)
        assert checked.planned.error == pytest.approx(result.planned.error, rel=0.01)
        assert checked.options.format == result.options.format
        assert checked.options.storage == result.options.storage
        assert checked.planned.cost.quantised_multiply_adds == 1
        assert not checked.passed
        assert checked.findings[0].kind != "candidate-differs"


@pytest.mark.parametrize(
    ("body", "shape", "weight"),
    [
        ("y = Conv(x, w)", (4, 3, 8, 8), (5, 3, 3, 3)),
        ("y = ConvTranspose(x, w)", (4, 3, 8, 8), (3, 5, 2, 2)),
        ('y = Einsum<equation="...ij,kj->...ik">(x, w)', (4, 3, 8, 8), (5, 8)),
        ("y = MatMul(w, x)", (4, 3, 8, 8), (5, 8)),
        ("t = Transpose(w)  a = MatMul(x, t)  y = MatMul(a, a)", (4, 3, 8, 8), (8, 8)),
        ("a = MatMul(x, w)  b = Add(a, w)  y = MatMul(b, w)", (4, 3, 8, 8), (8, 8)),
        (
            """c = Constant<value=bool{1}>()
               y = If(c) <then_branch = yes () => (float[N,C,H,W] a) { a = MatMul(x, w) },
                          else_branch = no () => (float[N,C,H,W] b) { b = Neg(x) }>""",
            (4, 3, 8, 8),
            (8, 8),
        ),
    ],
)
def test_every_kind_of_product_is_written_as_it_was_measured(tmp_path, body, shape, weight):
    rng, data = np.random.default_rng(0), noise(*shape)
    values = rng.normal(size=weight) * 2.0 ** rng.integers(-3, 3, weight)
    signature = "(float[N,3,8,8] x) => (float[N,C,H,W] y)"
    path = saved(tmp_path, model(body, signature, w=values))

    result, mixed = scanned(path, data, max_error=math.inf, scales="channel")

    assert result.planned.error > 0.01
    assert true_error(path, mixed, data) == pytest.approx(result.planned.error, rel=0.01)


def test_a_plan_gives_up_the_least_work_and_holds_on_other_data(tmp_path):
    path = three_products(tmp_path)
    result, mixed = scanned(path, max_error=0.02)

    assert not result.all_narrow.passed and result.passed
    assert (result.keep_above, result.keep_fp32) == (["y"], [])
    assert true_error(path, mixed, noise(32, 16, seed=1)) < 0.02
    assert [(f.kind, f.layer) for f in result.findings] == [("quantisation", "y")]
    shares = [(p.cost.quantised_multiply_adds, p.error) for p in result.frontier]
    assert shares == sorted(shares) and shares[-1][0] == 1


def test_estimates_are_near_the_measured_sensitivities(tmp_path):
    body = "  ".join(f"h{k + 1} = MatMul(h{k}, w{k})" for k in range(8))
    weights = {f"w{k}": matrix(64, 64, k) for k in range(8)}
    path = saved(tmp_path, model(body, "(float[N,64] h0) => (float[N,64] h8)", **weights))
    data = [{"h0": batch["x"]} for batch in noise(64, 64)]

    quick, exact = (precaudit.scan(path, data, format=E4M3, sweep=s) for s in ("estimate", "exact"))

    assert sum(layer.sensitivity_measured for layer in quick.layers) == 5
    for ours, theirs in zip(quick.layers, exact.layers, strict=True):
        assert theirs.sensitivity_measured
        assert ours.sensitivity == pytest.approx(theirs.sensitivity, rel=0.35)


def test_a_plan_has_three_levels(tmp_path):
    body = """q = Mul(x, x)  m = ReduceMean(q, last)  n = Sqrt(m)  u = Div(x, n)
              a = MatMul(u, w1)  y = MatMul(a, w2)"""
    path = saved(tmp_path, model(body, last=[-1], w1=matrix(), w2=matrix(seed=1)))
    data = noise(32, 16, scale=300)

    result, mixed = scanned(path, data, keep_base="y")

    assert {"q", "m"} <= set(result.keep_fp32) and result.keep_above == ["y"]
    assert result.layer("a").quantised and result.layer("y").narrow
    assert true_error(path, mixed, data) == pytest.approx(result.planned.error, rel=0.01)
    assert not precaudit.check(path, calib=data, format=E4M3).passed


def test_a_base_that_rounds_too_much_gets_regions_of_its_own(tmp_path):
    body = "s = Add(x, big)  d = Sub(s, big)  y = MatMul(d, w)"
    path = saved(
        tmp_path, model(body, "(float[N,16] x) => (float[N,M] y)", big=100.0, w=matrix(16, 256))
    )

    result, mixed = scanned(path, base="bf16")

    assert result.passed and set(result.keep_fp32) == {"s", "d"} and not result.keep_above
    assert true_error(path, mixed, DATA) < 0.05


def test_an_operands_figures_are_those_of_ml_dtypes(tmp_path):
    rng = np.random.default_rng(0)
    x = array(rng.normal(size=(64, 16)) * 2.0 ** rng.integers(-14, 11, (64, 16)))
    path = saved(tmp_path, model("y = MatMul(x, w)", w=matrix()))

    result = precaudit.scan(path, [{"x": x}], format=E4M3, scales="none", batch_size=64)

    codes = x.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype(float)
    product = result.layer("y").product
    assert product.left.scale == 1 and product.suits == "fp8-e5m2"
    assert product.left.clipped_share == np.mean(abs(x) > 448)
    assert product.left.flushed_share == np.mean(codes == 0)
    assert product.left.subnormal_share == np.mean((codes != 0) & (abs(codes) < 2**-6))
    snr = 10 * np.log10(np.sum(x.astype(float) ** 2) / np.sum((codes - x) ** 2))
    assert product.left.snr_db == pytest.approx(snr, abs=0.01)
    assert ("clipping", "error") in [(f.kind, f.severity) for f in result.findings]
    scaled = precaudit.scan(path, [{"x": x}], format=E4M3).layer("y").product
    assert scaled.left.scale == pytest.approx(abs(x).max() / 448, rel=1e-3)
    assert scaled.left.clipped_share == 0 and scaled.suits == E4M3


def test_without_saturation_a_stale_scale_fails_the_check(tmp_path):
    path, larger = three_products(tmp_path), noise(32, 16, scale=4)
    plan = precaudit.scan(path, DATA, format=E4M3, saturate=False)

    checked = precaudit.check(path, plan, calib=larger)

    assert plan.passed and checked.planned.error == math.inf
    assert "clipping" in [finding.kind for finding in checked.findings]
    assert "precaudit.scan" in checked.findings[0].cure


def test_an_fp16_accumulator_adds_its_error(tmp_path):
    signature, data = "(float[N,8192] x) => (float[N,2] y)", [{"x": np.ones((2, 8192), "f")}]
    path = saved(tmp_path, model("y = MatMul(x, w)", signature, w=np.full((8192, 2), 1.125)))
    options = {"calib": data, "format": E4M3, "scales": "none"}

    assert precaudit.check(path, **options).planned.error == 0
    assert precaudit.check(path, accumulate="fp16", **options).planned.error > 0.01


def test_a_product_before_a_ranking_is_measured(tmp_path):
    body = "a = MatMul(x, w)  k = ArgMax<axis=1>(a)  y = Gather(table, k)"
    signature = "(float[N,16] x) => (float[N,1,16] y)"
    path = saved(tmp_path, model(body, signature, w=matrix(), table=matrix(seed=1)))

    result = precaudit.scan(path, DATA, format=E4M3)

    assert result.passed and result.keep_above == ["a"]


def test_a_gate_tightens_the_plan(tmp_path):
    result = precaudit.scan(three_products(tmp_path), DATA, format=E4M3, min_cosine=0.9998)
    assert result.all_narrow.passed and result.passed and result.keep_above == ["y"]


@pytest.mark.parametrize(("format", "least", "most"), [("tf32", 1e-4, 1e-3), ("mxfp8", 0.02, 0.1)])
def test_formats_without_a_file_are_audited_and_checked(tmp_path, format, least, most):
    path, plan = three_products(tmp_path), tmp_path / "plan.json"

    result = precaudit.scan(path, DATA, format=format, max_error=math.inf, output=plan)

    assert least < result.planned.error < most
    assert precaudit.check(path, plan, calib=DATA).planned.error == result.planned.error
    with pytest.raises(InputError, match="writes no model"):
        precaudit.scan("absent.onnx", DATA, format=format, output=tmp_path / "mixed.onnx")


def test_tf32_keeps_in_fp32_the_products_that_need_it(tmp_path):
    body = "a = MatMul(x, w)  b = MatMul(x, near)  d = Sub(a, b)  y = MatMul(d, w)"
    path = saved(tmp_path, model(body, w=matrix(), near=matrix() + 1e-3 * matrix(seed=1)))

    result = precaudit.scan(path, DATA, format="tf32", output=tmp_path / "plan.json")

    assert result.passed and result.keep_fp32 == ["a", "b"]
    assert precaudit.check(path, tmp_path / "plan.json", calib=DATA).passed
    assert not precaudit.check(path, calib=DATA, format="tf32").passed


def test_a_comparison_holds_every_format_to_the_strictest_default(tmp_path):
    path = three_products(tmp_path)
    result = precaudit.scan(path, DATA, format=["fp16", E4M3], scales="channel")
    assert [each.options.max_error for each in (result, *result.rivals)] == [0.01, 0.01]
    assert precaudit.scan(path, DATA, format="fp8-e5m2").options.max_error == 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scales": "channel"}, "--scales does not apply to FP16"),
        ({"format": "tf32", "saturate": False}, "--no-saturate does not apply to TF32"),
        ({"format": E4M3, "base": "int8"}, "--base takes fp16, bf16 or fp32"),
        ({"format": E4M3, "base": "bf16", "accumulate": "fp16"}, "sums BF16"),
        ({"format": E4M3, "keep_base": "r"}, "--keep-base 'r' matches no layer"),
    ],
)
def test_options_that_do_not_fit_are_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        precaudit.scan(three_products(tmp_path), DATA, **options)


@pytest.mark.parametrize(
    "damage", [{"products": {"a": [0, None]}}, {"saturate": "no"}, {"base": "tf32"}], ids=str
)
def test_a_damaged_or_contradicted_plan_is_refused(tmp_path, damage):
    path, plan = three_products(tmp_path), tmp_path / "plan.json"
    precaudit.scan(path, DATA, format=E4M3, output=plan)
    with pytest.raises(InputError, match="--saturate contradicts"):
        precaudit.check(path, plan, calib=DATA, saturate=False)
    plan.write_text(json.dumps(json.loads(plan.read_text()) | damage))
    with pytest.raises(InputError, match="is not a plan"):
        precaudit.check(path, plan, calib=DATA)


def test_a_head_that_only_centred_logits_show_up_does_not_empty_the_plan(tmp_path):
    body = "a = MatMul(x, w)  s = Add(a, x)  y = Gemm(s, head, bias)"
    head = matrix(16, 512, 1) / 16 + matrix(16, 1, 2) / 4
    weights = {"w": matrix() / 3, "head": head, "bias": np.ones(512)}
    path = saved(tmp_path, model(body, "(float[N,16] x) => (float[N,512] y)", **weights))

    result = precaudit.scan(path, DATA, format=E4M3)

    assert result.passed and result.keep_above == ["y"]
