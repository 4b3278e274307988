"""The files in stored/ are never written again. Release 0.2.0 wrote those on FP8 and gradients,
and 0.1.0 the others."""

import json
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import torch

import precaudit
from tests.graphs import matrix, model, noise, saved

STORED = Path(__file__).with_name("stored")
DATA = noise(8, 16, scale=300)
FP8 = {"format": "fp8-e4m3", "max_error": 0.1, "scales": "channel"}


def graph(folder):
    body = "q = Mul(x, x)  m = ReduceMean(q, last)  n = Sqrt(m)  u = Div(x, n)  y = MatMul(u, w)"
    return saved(folder, model(body, last=[-1], w=matrix()))


def module():
    class Normed(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x / (x * x).mean(-1, keepdim=True).sqrt())

    torch.manual_seed(0)
    return Normed(16, 16)


def test_an_onnx_plan_still_cures_its_model(tmp_path):
    assert not precaudit.check(graph(tmp_path), calib=DATA).passed
    assert precaudit.check(graph(tmp_path), STORED / "onnx-plan-1.json", calib=DATA).passed


def test_an_onnx_plan_in_fp8_still_has_the_error_of_its_report(tmp_path):
    reported = json.loads((STORED / "fp8-report-1.json").read_bytes())["error"]["plan"]

    result = precaudit.check(graph(tmp_path), STORED / "onnx-fp8-plan-1.json", calib=DATA)

    assert result.passed and result.planned.error == pytest.approx(reported, rel=0.01)


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("pytorch-plan-1.json", 0, 0.001), ("pytorch-fp8-plan-1.json", 0.02, 0.05)],
)
def test_a_pytorch_plan_still_applies(name, least, most):
    x, mixed = torch.from_numpy(DATA[0]["x"]), precaudit.apply(module(), STORED / name)

    assert least < (mixed(x) - module()(x)).norm() / module()(x).norm() < most


def keys(value, path=""):
    members = value.items() if isinstance(value, dict) else ()
    members = [("*", x) for x in value] if isinstance(value, list) else members
    return {path}.union(*(keys(x, f"{path}/{key}") for key, x in members))


def assert_compatible(stored, fresh, package):
    """Both reports fit the package's schema, and no key of the stored one is gone."""
    schema = files(package) / "report.schema.json"
    old, new, rules = (json.loads(path.read_bytes()) for path in (STORED / stored, fresh, schema))
    jsonschema.validate(old, rules)
    jsonschema.validate(new, rules)
    assert keys(old) <= keys(new)


@pytest.mark.parametrize(("name", "options"), [("report-1.json", {}), ("fp8-report-1.json", FP8)])
def test_a_scans_report_keeps_its_form(tmp_path, name, options):
    precaudit.scan(graph(tmp_path), DATA, report=tmp_path / "new.json", **options)

    assert_compatible(name, tmp_path / "new.json", "precaudit.report")


def test_a_report_on_gradients_keeps_its_form(tmp_path):
    options = {"autocast": True, "learning_rate": 1e-3, "report": tmp_path / "new.json"}
    precaudit.gradients(module(), DATA, loss=lambda y: 1e-6 * y.square().mean(), **options)

    assert_compatible("gradients-1.json", tmp_path / "new.json", "precaudit.report.gradients")
