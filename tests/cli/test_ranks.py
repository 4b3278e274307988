import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import precaudit
from tests.graphs import matrix, model, noise, run_truly, saved
from tests.ranks import LOOPBACK, free_port, launch

ROOT = Path(__file__).parents[2]

# Only the last batch, whose sum is large, enters the branch, and there it overflows FP16.
BRANCHED = """
    total = ReduceSum <keepdims = 0> (x)
    large = Greater(total, limit)
    h = MatMul(x, w)
    b = If (large) <
        then_branch = rare () => (float[N,16] r) { up = Mul(h, gain) r = Div(up, gain) },
        else_branch = usual () => (float[N,16] u) { u = Relu(h) }
    >
    y = MatMul(b, v)
"""

MODULE = """
import os, signal, time
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rare, self.idle, self.last = (nn.Linear(16, 16) for _ in range(4))

    def forward(self, x):
        h = self.first(x)
        if x.mean() > 1:
            h = self.rare(h) * 50000 / 50000
        return self.last(h)

class Dying(Net):
    victim = "1"

    def forward(self, x):
        if os.environ["RANK"] == self.victim:
            os.kill(os.getpid(), signal.SIGKILL)
        while True:  # a survivor must be stopped in the middle of its work
            try:
                time.sleep(0.01)
            except Exception:
                pass

class Headless(Dying):
    victim = "0"

class Picky(Net):
    def forward(self, x):
        assert x.mean() < 1, "too bright"
        return super().forward(x)

def unseeded():
    torch.manual_seed(int(os.environ["RANK"]))
    return Net()
"""


@pytest.fixture
def folder(tmp_path):
    proto = model(BRANCHED, w=matrix(), v=matrix(seed=1), limit=200.0, gain=5e4)
    path = saved(tmp_path, proto)
    (tmp_path / "net.py").write_text(MODULE)
    (tmp_path / "calib").mkdir()
    batches = [*noise(8, 16, batches=4), *noise(8, 16, shift=3, batches=1)]
    for index, batch in enumerate(batches):
        np.savez(tmp_path / "calib" / f"{index}.npz", **batch)
    np.save(
        tmp_path / "labels.npy", np.concatenate([run_truly(path, b)[0] for b in batches]).argmax(1)
    )
    return tmp_path


def written(folder):
    """The JSON files, to nine digits: ranks add the same numbers in another order."""
    found = {}
    for path in folder.glob("out*.json"):
        found[path.name] = json.loads(path.read_text(), parse_float=lambda x: f"{float(x):.9g}")
        path.unlink()
    return found


def assert_as_one_process(folder, command, ranks=2, code=0):
    (alone,), expected = launch(folder, command), written(folder)
    first, *others = launch(folder, *[command] * ranks)

    assert alone.code == code, alone.said
    assert first == alone
    assert others == [(code, "")] * (ranks - 1)
    assert expected and written(folder) == expected
    return expected


FILES = "--calib calib --output out.json --report out-report.json"


def test_a_branch_that_only_the_last_rank_enters_is_planned_as_in_one_process(folder):
    found = assert_as_one_process(folder, f"scan model.onnx {FILES}")

    assert '"up"' in json.dumps(found["out.json"]["keep_fp32"])


def test_a_module_that_only_the_last_rank_calls_is_planned_as_in_one_process(folder):
    assert_as_one_process(folder, f"scan net.py:Net {FILES}")


def test_fp8_its_rival_and_a_labelled_gate_are_as_in_one_process(folder):
    options = "--format fp8-e4m3 --format bf16 --labels labels.npy --max-drop 5%"

    assert_as_one_process(folder, f"scan model.onnx {FILES} {options}")


def test_a_failed_check_ends_every_rank_with_1(folder):
    command = "check model.onnx --calib calib --report out.json"

    assert_as_one_process(folder, command, code=1)


def test_a_mixed_file_is_checked_on_more_ranks_than_batches(folder):
    precaudit.scan(folder / "model.onnx", folder / "calib", output=folder / "mixed.onnx")
    command = "check model.onnx mixed.onnx --calib calib --samples 16 --report out.json"

    assert_as_one_process(folder, command, ranks=3)


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ("model.onnx", "model.onnx --samples 8", "differ in the options and the data"),
        ("model.onnx", "model.onnx --max-error 2%", "differ in the options\\."),
        ("net.py:unseeded", "net.py:unseeded", "differ in the weights\\."),
        ("model.onnx", "absent.onnx", "On rank 1: .*absent.onnx"),
        ("absent.onnx", "absent.onnx", "^error: [^O]*absent.onnx"),
        ("net.py:Picky", "net.py:Picky", "On rank 1: .* on 4.npz: .*too bright"),
    ],
)
def test_bad_input_on_any_rank_is_told_once(folder, ours, theirs, words):
    first, second = launch(folder, f"scan {ours} {FILES}", f"scan {theirs} {FILES}")

    assert (first.code, second) == (2, (2, ""))
    assert re.search(words, first.said) and len(first.said.splitlines()) == 1
    assert not written(folder)


@pytest.mark.parametrize(("factory", "victim"), [("Dying", 1), ("Headless", 0)])
def test_the_death_of_a_rank_fails_the_other_and_nothing_is_written(folder, factory, victim):
    before = {path.name for path in folder.iterdir()}

    ends = launch(folder, *[f"scan net.py:{factory} {FILES}"] * 2)

    assert (ends[victim].code, ends[1 - victim].code) == (-9, 3)
    assert f"rank {victim}" in ends[1 - victim].said.lower()
    after = {path.name for path in folder.iterdir()}
    assert after - before <= {"rank0.log", "rank1.log", "__pycache__"}


def test_python_never_joins_the_ranks_of_its_environment(folder, monkeypatch):
    ranks = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_PORT": free_port()}
    for name, value in (LOOPBACK | ranks).items():
        monkeypatch.setenv(name, value)

    assert precaudit.scan(folder / "model.onnx", folder / "calib").samples == 40


def test_the_documented_command_runs_under_torchrun(tmp_path):
    page = (ROOT / "docs" / "scaling.md").read_text("utf-8").replace("\\\n", "")
    words = re.search(r"^torchrun (.*sample_models.*)", page, re.MULTILINE)[1].split()
    (tmp_path / "sample_models").symlink_to(ROOT / "sample_models")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-port", free_port()]

    ended = subprocess.run(
        [*torchrun, "--master-addr", "127.0.0.1", *words],
        cwd=tmp_path,
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("mixed.onnx") == 1 and (tmp_path / "mixed.onnx").is_file()
