import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import precaudit
from precaudit import InputError

E4M3 = "fp8-e4m3"


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(8, 8, 3, padding=1)
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)
        self.weight = nn.Parameter(torch.randn(32, 32) / 6)

    def forward(self, x):
        x = self.conv(x)
        x = x + self.attention(x, x, x)[0]
        x = torch.einsum("bij,kj->bik", x, self.weight) @ self.weight.t()
        return functional.linear(input=x, weight=self.weight)


def made(build, *shape):
    torch.manual_seed(0)
    return build().eval(), [torch.randn(shape) for _ in range(4)]


@torch.no_grad()
def error(model, mixed, data):
    want, got = (torch.cat([each(x).float() for x in data]) for each in (model, mixed))
    return float((got - want).norm() / want.norm())


@pytest.mark.parametrize(
    "options",
    [
        {"format": E4M3, "scales": "channel"},
        {"format": "fp8-e5m2", "base": "bf16", "keep": "conv"},
        {"format": "mxfp8"},
        {"format": "tf32"},
    ],
    ids=str,
)
def test_an_applied_plan_has_the_reported_error(tmp_path, options):
    (model, data), plan = made(Mixed, 8, 8, 32), tmp_path / "plan.json"

    result = precaudit.scan(model, data, max_error=math.inf, output=plan, **options)

    assert {x.op for x in result.layers if x.product} == {
        "conv1d",
        "linear",
        "bmm",
        "einsum",
        "matmul",
    }
    assert len(result.keep_above) == ("keep" in options)
    mixed = precaudit.apply(model, plan)
    assert error(model, mixed, data) == pytest.approx(result.planned.error, rel=0.1)
    assert precaudit.check(model, plan, calib=data).planned.error == result.planned.error


def test_a_linear_layer_matches_torchs_own_fp8_kernel():
    model, data = made(lambda: nn.Linear(64, 32, bias=False), 16, 64)
    result = precaudit.scan(model, data, format=E4M3, base="fp32")
    scales = [x.detach().abs().max() / 448 for x in (torch.cat(data), model.weight)]
    x, w = (
        (v / s).to(torch.float8_e4m3fn)
        for v, s in zip((data[0], model.weight), scales, strict=True)
    )

    real = torch._scaled_mm(x, w.detach().T, *scales, out_dtype=torch.float32)

    torch.testing.assert_close(precaudit.apply(model, result)(data[0]), real, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("format", [E4M3, "mxfp8"])
def test_an_applied_plan_compiles_as_one_graph(format):
    model, data = made(Mixed, 8, 8, 32)
    mixed = precaudit.apply(model, precaudit.scan(model, data, format=format, max_error=math.inf))
    compiled = torch.compile(mixed, fullgraph=True, backend="eager")
    with torch.no_grad():
        assert torch.equal(compiled(data[0]), mixed(data[0]))


def test_a_tight_budget_keeps_products_above_fp8():
    model, data = made(Mixed, 8, 8, 32)
    result = precaudit.scan(model, data, format=E4M3, max_error=0.05)
    assert result.passed and not result.all_narrow.passed
    assert 0 < result.planned.cost.quantised_multiply_adds < 1
    assert error(model, precaudit.apply(model, result), data) < 0.05


def test_work_that_is_not_quantised_is_owned_up_to():
    model, data = made(lambda: nn.Sequential(nn.Linear(8, 8), nn.LSTM(8, 64)), 8, 4, 8)
    assert "no-narrow-form" in [f.kind for f in precaudit.scan(model, data, format="tf32").findings]
    with pytest.raises(InputError, match="cannot run in TF32"):
        precaudit.check(model, calib=data, format="tf32")
