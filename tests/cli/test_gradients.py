import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from precaudit.cli import main

SOURCE = """
from torch import nn

def build():
    model = nn.Sequential()
    model.add_module("=<b>|", nn.Linear(4, 3))
    return model

def faint(outputs, labels):
    return 1e-7 * nn.functional.cross_entropy(outputs, labels)
"""
REPORTS = [f"--report=r.{suffix}" for suffix in ("json", "csv", "md", "html", "xml")]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(SOURCE)
    values = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    for name, factor in {"fine": 1, "huge": 1e6}.items():
        np.savez(f"{name}.npz", input=factor * values, labels=np.arange(8) % 3)


def run(*words, calib="fine.npz"):
    return CliRunner().invoke(main, ["gradients", "model.py:build", "--calib", calib, *words])


@pytest.mark.parametrize(("calib", "code"), [("fine.npz", 0), ("huge.npz", 1)])
def test_every_report_agrees_with_the_exit_code_and_keeps_names_as_text(calib, code):
    result = run("--loss", "model.py:faint", "--learning-rate", "1e-3", *REPORTS, calib=calib)

    label = ["PASS", "FAIL"][code]
    assert result.exit_code == code and result.stdout.startswith(label)
    report = json.loads(Path("r.json").read_text())
    assert (report["passed"], report["scale"] is None) == (not code, bool(code))
    assert report["swallowed"].keys() == {"sgd", "adam"}
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["'=<b>|/linear#0", "'=<b>|.weight", "'=<b>|.bias"]
    assert len(ElementTree.parse("r.xml").findall(".//failure")) == code
    for page in (Path("r.md").read_text("utf-8"), Path("r.html").read_text("utf-8")):
        assert f"{label}" in page and "=<b>|" not in page


def test_a_report_never_replaces_an_input():
    Path("labels.csv").write_text("label\n" + "1\n" * 8)
    result = run("--loss", "model.py:faint", "--labels", "labels.csv", "--report", "labels.csv")
    assert result.exit_code == 2 and "would replace an input" in result.stderr


@pytest.mark.parametrize(
    ("settings", "format"),
    [
        ('format = "bf16"', "BF16"),
        ('format = ["bf16", "fp8-e4m3"]\n[tool.precaudit.gradients]\nformat = "fp16"', "FP16"),
    ],
)
def test_options_come_from_pyproject_beside_those_of_scan(settings, format):
    Path("pyproject.toml").write_text(f'[tool.precaudit]\nloss = "model.py:faint"\n{settings}\n')
    assert run().stdout.startswith(f"PASS  {format} ")
