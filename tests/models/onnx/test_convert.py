"""The engine's run of a plan, against an independent run of the file written for it."""

import random

import numpy as np
import onnx
import pytest

import precaudit
from precaudit.models.graph import Recorder
from precaudit.models.onnx.model import load
from precaudit.models.plan import Plan
from precaudit.numerics.formats import BF16, FP16
from tests.graphs import array, matrix, model, noise, run_truly, saved, true_error

T = "float[4,4]"
# Nothing here depends on the order of a sum, so two runs agree far below a narrow format's step.
STEPS = [
    "{y} = Add({a}, {b})",
    "{y} = Sub({a}, w)",
    "{y} = Mul({a}, {b})",
    "{y} = Mul({a}, gain)",
    "{y}_a = Abs({b})  {y}_b = Add({y}_a, gain)  {y} = Div({a}, {y}_b)",
    "{y}_a = Abs({a})  {y} = Sqrt({y}_a)",
    "{y} = Relu({a})",
    "{y} = Max({a}, {b}, w)",
    "{y} = Clip({a}, , gain)",
    "{y} = Transpose({a})",
    "{y} = Gather({a}, order)",
    "{y} = Gather(w, order)",
    "{y}_a = Less({a}, {b})  {y} = Where({y}_a, {a}, w)",
    "{y}_a, {y}_b = Split <num_outputs = 2> ({a})  {y} = Concat <axis = 0> ({y}_b, {y}_a)",
    "{y}_a = Shape({b})  {y} = Reshape({a}, {y}_a)",
    "{y}_a = Shape({a})  {y} = ConstantOfShape <value = float[1] {{0.3}}> ({y}_a)",
    "{y}_a = Greater({a}, w)  {y} = Cast <to = 1> ({y}_a)",
    "{y} = Cast <to = 1> ({a})",
    "{y}_a = ReduceMax({a})  {y} = Sub({b}, {y}_a)",
    "{y}_a = SequenceConstruct({a}, {b})  {y} = SequenceAt({y}_a, one)",
    f"""{{y}} = If(flag) <then_branch = t () => ({T} {{y}}_t) {{{{ {{y}}_t = Mul({{a}}, w) }}}},
        else_branch = e () => ({T} {{y}}_e) {{{{ {{y}}_e = Add({{b}}, gain) }}}}>""",
    f"""{{y}} = Loop(trips, go, {{a}}) <body = l (int64 {{y}}_i, bool {{y}}_c, {T} {{y}}_s)
        => (bool {{y}}_d, {T} {{y}}_n)
        {{{{ {{y}}_d = Identity({{y}}_c)  {{y}}_n = Add({{y}}_s, {{b}}) }}}}>""",
]


def random_model(draw):
    values, lines = ["x"], []
    for index in range(draw.randint(3, 12)):
        a, b = draw.choice(values[-2:]), draw.choice(values)
        lines.append(draw.choice(STEPS).format(y=f"v{index}", a=a, b=b))
        values.append(f"v{index}")
    outputs = ", ".join(f"{T} {name}" for name in {values[-1]: 0, draw.choice(values[1:]): 0})
    return model(
        "  ".join(lines),
        f"({T} x, bool flag) => ({outputs})",
        w=np.random.default_rng(0).normal(size=(4, 4)),
        gain=draw.choice([1.3, 300.7, 1e-5]),
        order=[2, 0, 3, 3],
        one=1,
        trips=3,
        go=True,
    )


@pytest.mark.parametrize("seed", range(150))
def test_the_written_file_does_what_the_engine_measured(seed, tmp_path):
    draw = random.Random(seed)
    format = draw.choice([FP16, BF16])
    loaded = load(saved(tmp_path, random_model(draw)), format)
    x = array(np.random.default_rng(seed).normal(size=(4, 4)))
    batches = [{"x": x, "flag": np.array(flag)} for flag in (True, False)]
    recorder = Recorder(loaded.weights)
    for batch in batches:
        recorder.returned(output.tensor for output in loaded.run(batch, None, recorder).values())
    share = draw.random()
    plan = Plan(format, frozenset(name for name in recorder.graph.layers if draw.random() < share))

    loaded.write(tmp_path / "mixed.onnx", plan, recorder.graph)

    onnx.checker.check_model(tmp_path / "mixed.onnx", full_check=True)
    for batch in batches:
        expected = run_truly(tmp_path / "mixed.onnx", batch)
        for output, value in zip(loaded.run(batch, plan).values(), expected, strict=True):
            np.testing.assert_allclose(output.value, value, 1e-5, 1e-6, strict=True)


def test_a_layer_after_a_batch_first_lstm_is_written(tmp_path):
    body = """steps = Transpose <perm = [1, 0, 2]> (x)
        states = LSTM <hidden_size = 4> (steps, i, r)
        flat = Squeeze(states, axis)  rows = Transpose <perm = [1, 0, 2]> (flat)
        y = MatMul(rows, w)"""
    gates = {"i": matrix(16, 4)[None], "r": matrix(16, 4, seed=1)[None]}
    signature = "(float[N,5,4] x) => (float[N,5,3] y)"
    path = saved(tmp_path, model(body, signature, axis=[1], w=matrix(4, 3), **gates))

    precaudit.scan(path, noise(8, 5, 4), output=tmp_path / "mixed.onnx")

    assert true_error(path, tmp_path / "mixed.onnx", noise(8, 5, 4, seed=1)) < 0.01
