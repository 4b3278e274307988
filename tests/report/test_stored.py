"""The files in stored/ were written by release 0.1.0, and are never written again."""

import json
from importlib.resources import files
from pathlib import Path

import jsonschema
import torch

import precaudit
from tests.graphs import matrix, model, noise, saved

STORED = Path(__file__).with_name("stored")
DATA = noise(8, 16, scale=300)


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


def test_a_pytorch_plan_still_applies():
    x, mixed = (
        torch.from_numpy(DATA[0]["x"]),
        precaudit.apply(module(), STORED / "pytorch-plan-1.json"),
    )
    torch.testing.assert_close(mixed(x).float(), module()(x), rtol=0, atol=0.01)


def test_a_report_still_fits_the_schema_and_no_key_of_it_is_gone(tmp_path):
    def keys(value, path=""):
        members = value.items() if isinstance(value, dict) else ()
        members = [("*", x) for x in value] if isinstance(value, list) else members
        return {path}.union(*(keys(x, f"{path}/{key}") for key, x in members))

    old = json.loads((STORED / "report-1.json").read_bytes())
    precaudit.scan(graph(tmp_path), DATA, report=tmp_path / "new.json")

    jsonschema.validate(
        old, json.loads((files("precaudit.report") / "report.schema.json").read_bytes())
    )
    assert keys(old) <= keys(json.loads((tmp_path / "new.json").read_bytes()))
