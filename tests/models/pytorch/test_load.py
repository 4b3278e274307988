import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import precaudit
from precaudit.errors import InputError
from precaudit.models.pytorch.load import load
from precaudit.models.pytorch.sources import is_pytorch
from precaudit.numerics.formats import FP16
from tests.models.pytorch import zoo

FACTORY = "tests.models.pytorch.zoo:normed"
DIGITS = Path(__file__).parents[3] / "sample_models" / "digits"


@pytest.fixture
def trained():
    torch.manual_seed(7)
    return zoo.normed().eval()


def prefixed(prefix, model):
    return {prefix + name: value for name, value in model.state_dict().items()}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        *[(name, True) for name in ("a/m.py:f", "a.b:f", "hf:a/b", "m.pt2", "m.PT", nn.ReLU())],
        *[(name, False) for name in ("m.onnx", "C:\\m.onnx", "a:b.onnx/m", "m")],
    ],
)
def test_sources_are_told_apart(source, expected):
    assert is_pytorch(source) is expected


def test_the_sample_fails_all_narrow_and_keeps_only_norms():
    weights = DIGITS / "weights.safetensors"
    result = precaudit.scan(f"{DIGITS}/model.py:build", DIGITS / "calib", weights=weights)
    assert (result.all_narrow.passed, result.passed) == (False, True)
    assert all("norm/" in name for name in result.keep_fp32)


@pytest.mark.parametrize(
    "save",
    [
        lambda m, path: save_file(m.state_dict(), path),
        lambda m, path: torch.save(m.state_dict(), path),
        lambda m, path: torch.save(m.state_dict(), path, _use_new_zipfile_serialization=False),
        lambda m, path: torch.save({"epoch": 3, "state_dict": prefixed("module.", m)}, path),
        lambda m, path: torch.save({"loss": torch.ones(()), "g": prefixed("_orig_mod.", m)}, path),
        lambda m, path: torch.save(
            {"net": m.state_dict(), "args": Namespace(rate=0.1), "best": np.float64(0.9)}, path
        ),
        lambda m, path: torch.save(prefixed("model.net.", m) | {"loss.w": torch.ones(1)}, path),
        lambda m, path: torch.save((m.state_dict(), {"lr": 0.1}, 3), path),
    ],
)
def test_checkpoints_load_as_they_are_saved(save, trained, tmp_path):
    save(trained, tmp_path / "w")
    model = load(FACTORY, FP16, weights=tmp_path / "w")
    loaded = {name: weight.value for name, weight in model.weights.items()}
    torch.testing.assert_close(loaded, dict(trained.state_dict()), rtol=0, atol=0)
    assert {path.name for path in model.files} == {"w", "zoo.py"}


def test_the_choice_between_two_sets_of_weights_is_told(trained, tmp_path):
    torch.save({"ema": zoo.normed().state_dict(), "model": trained.state_dict()}, tmp_path / "w")
    [note] = precaudit.scan(FACTORY, zoo.batches(), weights=tmp_path / "w").notes
    assert note.startswith("Loaded 'model' from w. To audit 'ema'")


def test_the_choice_between_two_prefixes_is_told(trained, tmp_path):
    state = prefixed("ema.", zoo.normed()) | prefixed("model.", trained)
    torch.save({"state_dict": state}, tmp_path / "w")
    model = load(FACTORY, FP16, weights=tmp_path / "w")
    assert torch.equal(model.weights["0.weight"].value, trained[0].weight)
    [note] = model.notes
    assert note.startswith("Loaded 'state_dict.model' from w. To audit 'state_dict.ema'")


def test_a_checkpoint_that_is_narrow_already_is_told(trained, tmp_path):
    torch.save(trained.half().state_dict(), tmp_path / "w")
    [note] = load(FACTORY, FP16, weights=tmp_path / "w").notes
    assert note.startswith("Weights are torch.float16 already")


@pytest.mark.parametrize("given", [".", "w.safetensors.index.json"])
def test_shards_are_found_by_their_index_or_their_folder(given, trained, tmp_path):
    for name, value in trained.state_dict().items():
        save_file({name: value}, tmp_path / f"{name}.safetensors")
    shards = {name: f"{name}.safetensors" for name in trained.state_dict()}
    (tmp_path / "w.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))

    model = load(FACTORY, FP16, weights=tmp_path / given)
    loaded = {name: weight.value for name, weight in model.weights.items()}
    torch.testing.assert_close(loaded, dict(trained.state_dict()), rtol=0, atol=0)
    assert set(tmp_path.iterdir()) < set(model.files)


@pytest.mark.parametrize("text", ["", "[]", '{"weight_map": {"w": "../elsewhere"}}'])
def test_a_faulty_index_is_named(text, tmp_path):
    (tmp_path / "w.index.json").write_text(text)
    with pytest.raises(InputError, match=r"w\.index\.json has no weight_map"):
        load(FACTORY, FP16, weights=tmp_path)


class Scaled(nn.Linear):
    def __init__(self, scale=1.0):
        super().__init__(16, 16)
        self.scale = scale

    def get_extra_state(self):
        return {"scale": self.scale}

    def set_extra_state(self, state):
        self.scale = state["scale"]

    def forward(self, x):
        return super().forward(x) * self.scale


def test_a_modules_extra_state_is_loaded_too(tmp_path):
    torch.save(Scaled(1e5).state_dict(), tmp_path / "w")
    result = precaudit.scan(f"{__name__}:Scaled", zoo.batches(), weights=tmp_path / "w")
    assert not result.all_narrow.passed


def test_one_of_two_tied_weights_is_enough(tmp_path):
    trained = zoo.Twice()
    save_model(trained, tmp_path / "w")
    model = load("tests.models.pytorch.zoo:Twice", FP16, weights=tmp_path / "w")
    assert torch.equal(model.weights["first.weight"].value, trained.first.weight)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("1.weight"), "has no '1.weight'"),
        (lambda state: state.update({"0.bias": torch.ones(3)}), r"'0.bias' is \[3\]"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, message, trained, tmp_path):
    change(state := trained.state_dict())
    torch.save(state, tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        load(FACTORY, FP16, weights=tmp_path / "w.pt")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def build():\n    return 1 / 0", "m.py:2 raised ZeroDivisionError"),
        ("def build():\n    return {}", "returned a dict"),
        ("def make(): pass", "no function 'build'; it defines make"),
        ("raise SystemExit(0)", "raised SystemExit"),
    ],
)
def test_a_faulty_factory_is_named(code, message, tmp_path):
    (tmp_path / "m.py").write_text(code)
    with pytest.raises(InputError, match=message):
        load(f"{tmp_path}/m.py:build", FP16)


@pytest.mark.parametrize("content", [b"", b"no tensors here", b"PK\x03\x04cut short"])
def test_a_damaged_file_is_named(content, tmp_path):
    (tmp_path / "m.pt").write_bytes(content)
    with pytest.raises(InputError, match=r"m\.pt cannot be read"):
        load(tmp_path / "m.pt", FP16)


def test_a_pickled_module_needs_trust(trained, tmp_path):
    torch.save(trained, path := tmp_path / "m.pt")
    with pytest.raises(InputError, match="--trust"):
        load(path, FP16)
    assert "1/pow#0" in precaudit.scan(path, zoo.batches(), trust=True).keep_fp32


def test_an_exported_program_needs_trust_and_keeps_its_module_paths(trained, tmp_path):
    data = zoo.batches()[1:]
    torch.export.save(torch.export.export(trained, (data[0],)), path := tmp_path / "m.pt2")
    with pytest.raises(InputError, match="--trust"):
        load(path, FP16)
    result = precaudit.scan(path, data, trust=True)
    assert not result.all_narrow.passed
    assert "1/aten.pow#0" in result.keep_fp32
    assert zoo.error(precaudit.apply(torch.export.load(path), result), trained, data) < 0.01
    with pytest.raises(InputError, match="exported program"):
        precaudit.apply(trained, result)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("scripted", [False, True])
def test_weights_without_code_get_an_audit_of_their_own(scripted, tmp_path):
    model, path = nn.Linear(2, 2), tmp_path / "m.pt"
    model.weight.data[0, 0] = 1e5
    if scripted:
        torch.jit.script(model).save(path)
        with pytest.raises(InputError, match="--trust"):
            load(path, FP16)
    else:
        torch.save({"state_dict": model.state_dict()}, path)
    assert "model.py:factory" in load(path, FP16, trust=scripted).unrunnable
    result = precaudit.scan(path, trust=scripted)
    assert result.passed is None
    assert result.findings[0].kind == "weight-overflow"
