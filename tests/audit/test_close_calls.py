"""Decisions that flip on fresh samples, though on none of the calibration's."""

import pytest
import torch

import precaudit
from tests.graphs import matrix, model, noise, saved, true_error

DECISIONS = {
    "ranking": "decision = ArgMax <axis = 1, keepdims = 0> (scores)  h = Gather(table, decision)",
    "threshold": "decision = Greater(scores, zero)  h = Where(decision, x, zero)",
}
WEIGHTS = {"router": matrix(seed=1), "table": matrix(seed=2), "w": matrix(), "zero": 0.0}
CALIBRATION = noise(8, 16, seed=3)


def routed(folder, decision):
    body = f"scores = MatMul(x, router)  {decision}  y = MatMul(h, w)"
    return saved(folder, model(body, **WEIGHTS))


def kinds(result):
    return {finding.kind: finding.layer for finding in result.findings}


@pytest.mark.parametrize("decision", DECISIONS)
def test_the_plan_holds_on_samples_that_flip(decision, tmp_path):
    path, fresh = routed(tmp_path, DECISIONS[decision]), noise(20_000, 16, batches=1)
    narrow, mixed = tmp_path / "narrow.onnx", tmp_path / "mixed.onnx"
    forced = precaudit.scan(path, CALIBRATION, narrow=["*"], output=narrow, max_error=0.005)

    result = precaudit.scan(path, CALIBRATION, output=mixed, max_error=0.005)

    assert forced.passed
    assert true_error(path, mixed, fresh) < 0.005 < true_error(path, narrow, fresh)
    assert set(result.keep_fp32) == {"scores", "decision"}
    assert kinds(result)["close-calls"] == "decision"


def test_check_passes_with_a_warning(tmp_path):
    result = precaudit.check(routed(tmp_path, DECISIONS["ranking"]), calib=CALIBRATION)

    assert result.passed
    assert "close-calls" in kinds(result)


@pytest.mark.parametrize("format", ["fp8-e4m3", "tf32"])
def test_a_format_for_products_guards_the_decision_too(format, tmp_path):
    path = routed(tmp_path, DECISIONS["ranking"])

    result = precaudit.scan(path, CALIBRATION, format=format, max_error=0.01)

    assert "scores" in result.keep_fp32


def test_all_fp8_is_measured_with_the_guarded_products_too(tmp_path):
    path = routed(tmp_path, DECISIONS["ranking"])

    result = precaudit.scan(path, CALIBRATION, format="fp8-e4m3", max_error=0.01)

    assert result.all_narrow.cost.quantised_multiply_adds == 1


@pytest.mark.parametrize("format", ["fp16", "bf16"])
def test_a_threshold_between_branches_that_meet_keeps_nothing(format, tmp_path):
    path = routed(tmp_path, "above = Greater(scores, zero)  h = Where(above, scores, zero)")

    assert not precaudit.scan(path, CALIBRATION, format=format).keep_fp32


def test_a_modules_router_is_kept():
    class Experts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.router, self.head = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16, bias=False)
            self.table = torch.nn.Parameter(torch.randn(16, 16))

        def forward(self, x):
            weight, index = self.router(x).softmax(-1).topk(1)
            return self.head(weight * self.table[index[:, 0]])

    torch.manual_seed(0)
    result = precaudit.scan(Experts().eval(), CALIBRATION)

    assert "close-calls" in kinds(result)
    assert {name.split("/")[0] for name in result.keep_fp32} & {"router", "head"} == {"router"}
