import json
import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from scipy.stats import spearmanr

import precaudit
from precaudit import InputError
from tests.graphs import ROWS, array, matrix, model, noise, run_truly, saved, true_error

DATA = noise(16, 16)
NORM = """h = MatMul(x, w)  big = Mul(h, gain)  square = Mul(big, big)
    power = ReduceMean(square, axis)  size = Sqrt(power)  unit = Div(big, size)
    y = MatMul(unit, v)"""


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, model(NORM, w=matrix(), v=matrix(seed=1), gain=200.0, axis=[1]))


@pytest.fixture
def deep(tmp_path):
    """Twelve residual blocks whose branches differ in weight."""
    blocks = [
        f"a{k} = MatMul(s{k}, w{k})  b{k} = Tanh(a{k})  c{k} = Mul(b{k}, g{k})  "
        f"s{k + 1} = Add(s{k}, c{k})"
        for k in range(12)
    ]
    weights = {f"w{k}": matrix(seed=k) for k in range(12)}
    weights |= {f"g{k}": np.full(16, 1.1 * 0.6 ** (k * 5 % 12)) for k in range(12)}
    return saved(tmp_path, model(f"s0 = Relu(x) {' '.join(blocks)} y = Neg(s12)", **weights))


def test_the_root_of_a_square_overflows_at_300(tmp_path):
    path = saved(tmp_path, model("square = Mul(x, x)  y = Sqrt(square)"))

    result = precaudit.scan(path, [{"x": np.full((1, 16), 300, np.float32)}])

    assert result.all_narrow.error == math.inf
    assert result.layer("square").statistics.maximum == 90_000
    assert result.keep_fp32 == ["square", "y"]
    assert result.planned.error == 0


@pytest.mark.parametrize("format", ["fp16", "bf16"])
def test_the_error_is_that_of_the_file_written(path, format):
    mixed = path.with_name("mixed.onnx")

    result = precaudit.scan(path, DATA, format=format, output=mixed)

    assert result.planned.error == pytest.approx(true_error(path, mixed, DATA), rel=0.02)
    before, after = onnx.load(path).graph, onnx.load(mixed).graph
    assert (after.input, after.output) == (before.input, before.output)
    narrow = TensorProto.FLOAT16 if format == "fp16" else TensorProto.BFLOAT16
    assert [w.data_type for w in after.initializer if w.name in "wv"] == [narrow, narrow]


def test_a_plan_that_keeps_everything_reproduces_fp32(path):
    mixed = path.with_name("mixed.onnx")
    result = precaudit.scan(path, DATA, keep="*", output=mixed)
    assert result.planned.error == 0 == true_error(path, mixed, DATA)


def test_a_smaller_budget_keeps_more_and_each_holds_on_other_data(deep):
    mixed, speedups = deep.with_name("mixed.onnx"), []
    for budget in (0.02, 0.007, 0.004, 0):
        result = precaudit.scan(deep, DATA, format="bf16", max_error=budget, output=mixed)
        assert result.passed
        assert true_error(deep, mixed, noise(16, 16, seed=1)) <= budget
        speedups.append(result.planned.cost.speedup)
    assert speedups == sorted(set(speedups), reverse=True)


def test_estimates_rank_layers_as_real_runs_do_and_are_marked(deep):
    estimated, exact = (precaudit.scan(deep, DATA, sweep=kind) for kind in ("estimate", "exact"))

    assert all(layer.sensitivity_measured for layer in exact.layers)
    assert 0 < sum(layer.sensitivity_measured for layer in estimated.layers) < 10
    both = ([layer.sensitivity for layer in result.layers] for result in (estimated, exact))
    assert spearmanr(*both).statistic > 0.95


def test_a_layer_has_the_statistics_of_all_samples_and_names_the_loudest(path):
    data = noise(16, 16)
    data[2]["x"][5] *= 50
    values = np.concatenate([batch["x"] for batch in data]) @ matrix()
    folder = path.with_name("calib")
    folder.mkdir()
    for index, batch in enumerate(data):
        np.savez(folder / f"{index}.npz", **batch)

    layer = precaudit.scan(path, folder).layer("h")

    seen = layer.statistics
    expected = (values.min(), values.max(), values.std(), 65504 / np.abs(values).max())
    assert (seen.minimum, seen.maximum, seen.std, layer.headroom) == pytest.approx(expected, 1e-4)
    assert layer.peak_sample == "2.npz[5]"


def test_the_budget_holds_with_subnormals_flushed_unless_the_target_keeps_them(tmp_path):
    proto = model("small = MatMul(x, w)  y = Mul(small, gain)", w=2e-4 * matrix(), gain=5e3)
    path = saved(tmp_path, proto)

    both, kept = (precaudit.scan(path, DATA, subnormals=kind) for kind in ("both", "keep"))

    assert kept.all_narrow.passed and kept.keep_fp32 == []
    assert not both.all_narrow.passed and both.all_narrow.error == kept.all_narrow.error
    assert both.findings[0].kind == "flush-to-zero"
    assert both.passed and both.keep_fp32 == ["small", "y"]


def test_patterns_overrule_the_plan_and_the_verdict_follows(path):
    assert "y" in precaudit.scan(path, DATA, keep="y").keep_fp32
    forced = precaudit.scan(path, DATA, narrow="squ*")
    assert "square" not in forced.keep_fp32 and forced.passed is False
    with pytest.raises(InputError, match=r"'sqare' matches no layer.*'square'"):
        precaudit.scan(path, DATA, keep="sqare")


def test_the_same_input_gives_the_same_files(path):
    def written(name):
        files = [path.with_name(f"{name}{suffix}") for suffix in (".onnx", ".plan.json", ".json")]
        precaudit.scan(path, DATA, output=files[:2], report=files[2])
        return [file.read_bytes() for file in files]

    assert written("first") == written("second")


def test_several_formats_give_the_cheaper_one_with_the_figures_of_separate_scans(path):
    plan = path.with_name("plan.json")

    result = precaudit.scan(path, DATA, format=["fp16", "bf16"], output=plan)

    assert json.loads(plan.read_text())["format"] == result.options.format.name == "bf16"
    for each in (result, *result.rivals):
        alone = precaudit.scan(path, DATA, format=each.options.format.name)
        assert (each.planned, each.findings) == (alone.planned, alone.findings)
    assert result.rivals[0].layer("square").statistics.overflowing > 0
    assert result.layer("square").statistics.overflowing == 0


def test_without_data_only_weights_are_judged(tmp_path):
    path = saved(tmp_path, model("y = MatMul(x, w)", w=1e6 * matrix()))

    result = precaudit.scan(path)

    assert result.passed is None and result.plan is None
    assert result.findings[0].kind == "weight-overflow"
    with pytest.raises(InputError, match="--calib"):
        precaudit.scan(path, output=tmp_path / "plan.json")


def test_scanning_a_written_file_changes_nothing(path):
    once, twice = path.with_name("once.onnx"), path.with_name("twice.onnx")
    first = precaudit.scan(path, DATA, output=once)

    second = precaudit.scan(once, DATA, output=twice)

    assert second.keep_fp32 == first.keep_fp32
    np.testing.assert_array_equal(run_truly(twice, DATA[0]), run_truly(once, DATA[0]))


def test_a_branch_that_no_sample_enters_is_reported_and_stays_fp32(tmp_path):
    body = """y = If(flag) <then_branch = a () => (float[N,16] near) { near = MatMul(x, w) },
        else_branch = b () => (float[N,16] far) { far = Mul(x, gain) }>"""
    signature = "(float[N,16] x, bool flag) => (float[N,16] y)"
    path = saved(tmp_path, model(body, signature, w=matrix(), gain=1e9))
    seen, unseen = ([b | {"flag": np.array(flag)} for b in DATA] for flag in (True, False))

    result = precaudit.scan(path, seen, output=tmp_path / "mixed.onnx")

    assert "far" in result.keep_fp32 and result.findings[0].kind == "unexercised-branch"
    assert true_error(path, tmp_path / "mixed.onnx", unseen) == 0


AWKWARD = {
    "random numbers": ("r = RandomNormalLike(x)  s = RandomUniformLike(x)  y = Sum(x, r, s)", ROWS),
    "a contrib operator": ("h = com.microsoft.Gelu(x)  y = MatMul(h, w)", ROWS),
    "a local function": ("h = local.Twice(x)  y = local.Twice(h)", ROWS),
    "a length set by the data": (
        "flat = Reshape(x, all)  up = Greater(flat, zero)  y = Compress(flat, up)",
        "(float[N,16] x) => (float[?] y)",
    ),
    "an output that is read, and a weight as an output": (
        "h = MatMul(x, w)  y = Relu(h)",
        "(float[N,16] x) => (float[N,16] h, float[N,16] y, float[16,16] w)",
    ),
    "quantised weights": ("v = DequantizeLinear(codes, step)  y = MatMul(x, v)", ROWS),
}


@pytest.mark.parametrize(("body", "signature"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_graphs_without_node_names_convert_whole(body, signature, tmp_path):
    twice = '<domain: "local", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }'
    weights = {"w": matrix(), "all": [-1], "zero": 0.0, "codes": np.int8(99 * matrix())}
    proto = model(body, signature, functions=twice, step=0.01, **weights)
    for node in proto.graph.node:
        node.ClearField("name")

    result = precaudit.scan(saved(tmp_path, proto), DATA, output=tmp_path / "mixed.onnx")

    assert 0 < result.planned.error < 2e-3 and result.keep_fp32 == []
    onnx.checker.check_model(tmp_path / "mixed.onnx", full_check=True)


def test_an_overflow_inside_an_operator_without_a_lowering_is_found(tmp_path):
    body = """big = Mul(x, gain)  wide = com.microsoft.FusedMatMul <alpha = 100.0> (big, w)
        y = LayerNormalization(wide, ones)"""
    path = saved(tmp_path, model(body, w=matrix(), gain=1e3, ones=np.ones(16)))

    result = precaudit.scan(path, DATA)

    assert result.findings[0].layer == "wide" and {"wide", "y"} <= set(result.keep_fp32)


def test_one_bad_sample_among_many_fails_all_narrow(tmp_path):
    body = "far = Add(x, w)  mean = ReduceMean(far, axis)  y = Sub(far, mean)"
    path = saved(tmp_path, model(body, w=array(np.ones(16)), axis=[1]))
    data = noise(250, 16)
    data[3]["x"][7] += 1500

    result = precaudit.scan(path, data, max_error=0.02)

    assert result.all_narrow.error < 0.02 and not result.all_narrow.passed
    assert result.passed


def test_a_model_that_gives_only_nan_in_fp32_gets_no_verdict(tmp_path):
    path = saved(tmp_path, model("y = MatMul(x, w)", w=matrix() * np.nan))
    with pytest.raises(InputError, match="only NaN or Inf in y"):
        precaudit.scan(path, DATA)


def attention(folder):
    body = """s = MatMul(x, w)  fill = Where(mask, zero, huge)  t = Add(s, fill)  p = Softmax(t)
              y = MatMul(p, w)"""
    signature = "(float[N,16] x, bool[N,16] mask) => (float[N,16] y)"
    return saved(folder, model(body, signature, w=matrix(), zero=0.0, huge=-3e38))


@pytest.mark.parametrize("unmasked", [5, 0])
def test_a_replaced_mask_shares_the_all_narrow_run_only_where_it_acts_the_same(tmp_path, unmasked):
    path, stages, mask = attention(tmp_path), [], np.arange(16) < np.arange(unmasked, 13)[:8, None]
    data = [batch | {"mask": mask} for batch in noise(8, 16)]

    def progress(items, stage):
        stages.append(stage)
        return items

    result = precaudit.scan(path, data, progress=progress, max_error=np.inf)

    assert ("Verifying a plan" in stages) == (unmasked == 0)
    assert result.all_narrow.passed == (unmasked > 0)
    assert (
        result.planned.measurements
        == precaudit.check(path, result, calib=data).planned.measurements
    )
    assert result.plan.replacements or not unmasked


def test_flushed_attention_weights_are_estimated_as_the_bias_that_they_are(tmp_path):
    rng = np.random.default_rng(0)
    scores = array(rng.normal(size=(8, 4096)) / 4 + 10 * (np.arange(4096) == 0))
    signature = "(float[N,4096] x) => (float[N,16] y)"
    values = 1 + rng.normal(size=(4096, 16)) / 10
    path = saved(tmp_path, model("p = Softmax(x)  y = MatMul(p, v)", signature, v=values))

    result = precaudit.scan(path, [{"x": scores}])

    measured = result.all_narrow.measurements[True].error
    assert measured > 0.1
    assert 0.3 < result.layer("p").flush_sensitivity / measured < 3


def test_the_error_is_followed_along_the_depth_only_for_whoever_reads_it(tmp_path):
    path, data = saved(tmp_path, model("y = MatMul(x, w)", w=matrix())), noise(8, 16)
    full = precaudit.scan(path, data)
    brief = precaudit.scan(path, data, trace=False)
    reported = precaudit.scan(path, data, trace=False, report=tmp_path / "report.json")

    assert brief.layer("y").accumulated_error is None
    assert brief.planned == full.planned
    assert reported.layer("y").accumulated_error == full.layer("y").accumulated_error > 0


def test_a_transposed_weight_is_counted_once_a_batch_in_every_format(tmp_path):
    path = saved(tmp_path, model("t = Transpose(w)  y = MatMul(x, t)", w=matrix()))
    result = precaudit.scan(path, noise(8, 16, batches=3), format=["fp16", "bf16"])
    for each in (result, *result.rivals):
        assert each.layer("t").statistics.count == 3 * 16 * 16
        assert each.layer("t").statistics.std == pytest.approx(matrix().std())
