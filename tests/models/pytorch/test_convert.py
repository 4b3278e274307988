import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import pytest
import torch
from torch import nn

import precaudit
from precaudit.errors import InputError
from tests.models.pytorch import zoo


@cache
def scanned(name):
    model = zoo.made(zoo.BROKEN_IN_FP16[name])
    return model, precaudit.scan(model, zoo.batches())


@pytest.mark.parametrize("name", zoo.BROKEN_IN_FP16)
def test_an_applied_plan_does_on_real_kernels_what_was_measured(name):
    model, result = scanned(name)
    assert not result.all_narrow.passed
    mixed = precaudit.apply(model, result)
    assert zoo.error(mixed, model, zoo.batches()) == pytest.approx(result.planned.error, rel=0.25)
    if name != "Attention":  # scores so large pick one key, and new data has new near-ties
        assert zoo.error(mixed, model, zoo.batches(seed=1)) < 0.01


@pytest.mark.parametrize("name", ["InPlace", "encoder", "Masked"])
@torch.no_grad()
def test_it_compiles_whole_to_the_same_numbers(name):
    mixed, x = precaudit.apply(*scanned(name)), zoo.batches()[0]
    compiled = torch.compile(mixed, fullgraph=True, backend="eager")
    assert torch.equal(compiled(x), mixed(x))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_exported_program_takes_a_plan_without_being_saved():
    model, x = zoo.made(zoo.normed), zoo.batches()[0]
    program = torch.export.export(model, (x,))
    assert zoo.error(precaudit.apply(program, precaudit.scan(program, [x])), model, [x]) < 0.01


@torch.no_grad()
def test_a_graph_module_takes_a_plan_and_compiles():
    model, x = zoo.made(zoo.normed), zoo.batches()[0]
    traced = torch.fx.symbolic_trace(model)
    mixed = precaudit.apply(traced, precaudit.scan(traced, [x]))
    assert zoo.error(torch.compile(mixed, fullgraph=True, backend="eager"), model, [x]) < 0.01


def test_only_the_weights_that_kept_layers_read_stay_in_fp32():
    model, result = scanned("normed")
    mixed = precaudit.apply(model, replace(result.plan, keep=result.plan.keep | {"2/linear#0"}))
    wide = [name for name, p in mixed.named_parameters() if p.dtype == torch.float32]
    assert wide == ["2.weight", "2.bias"]
    assert torch.equal(mixed[2].weight, model[2].weight)
    assert model[0].weight.dtype == torch.float32


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("padded", [[0, 0, 1, 1], [1, 0, 0, 0]])
def test_padded_positions_of_an_encoder_are_as_in_a_plain_call(padded):
    model = zoo.made(zoo.encoder)[1]
    data = [{"src": zoo.batches()[0], "src_key_padding_mask": torch.tensor([padded] * 4).bool()}]
    result = precaudit.scan(model, data)
    assert result.notes == ()
    assert zoo.error(precaudit.apply(model, result), model, data) < 0.01


def test_a_loop_is_kept_for_more_steps_than_the_calibration_took():
    def forward(self, x):
        return torch.stack([zoo.unit(self.step(token)) for token in x.unbind(1)])

    model = zoo.made(lambda: zoo.module(forward, step=nn.Linear(16, 16)))
    short, longer = zoo.batches()[:2]
    mixed = precaudit.apply(model, precaudit.scan(model, [short]))
    assert zoo.error(mixed, model, [longer]) < 0.01
    assert mixed.step.weight.dtype == torch.float16


def test_tied_weights_stay_tied():
    mixed = precaudit.apply(*scanned("Twice"))
    assert mixed.first.weight is mixed.last.weight


def test_a_plan_that_keeps_nothing_is_half():
    model, x = zoo.made(zoo.normed, True), zoo.batches()[0]
    mixed = precaudit.apply(model, precaudit.scan(model, zoo.batches()))
    assert torch.equal(mixed(x), copy.deepcopy(model).half()(x.half()))


def test_a_plan_that_keeps_everything_is_fp32():
    model, x = zoo.made(zoo.normed, True), zoo.batches()[0]
    mixed = precaudit.apply(model, precaudit.scan(model, zoo.batches(), keep="*"))
    assert torch.equal(mixed(x), model(x))


def test_a_plan_file_gives_the_same_model(tmp_path):
    model, x = zoo.made(zoo.InPlace), zoo.batches()[0]
    result = precaudit.scan(model, zoo.batches(), output=tmp_path / "plan.json")
    from_file = precaudit.apply(model, tmp_path / "plan.json")
    assert torch.equal(from_file(x), precaudit.apply(model, result.plan)(x))


def test_the_result_can_be_copied_pickled_and_shared_between_threads():
    mixed, x = precaudit.apply(*scanned("normed")), zoo.batches()[0]
    expected = mixed(x)
    assert torch.equal(copy.deepcopy(mixed)(x), expected)
    assert torch.equal(pickle.loads(pickle.dumps(mixed))(x), expected)
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(y, expected) for y in pool.map(mixed, [x] * 64))


@pytest.mark.parametrize(
    ("other", "mismatch"),
    [
        (nn.Sequential(nn.Linear(16, 16)), "with '1.weight', which Sequential lacks"),
        (zoo.normed().append(nn.Linear(16, 2)), "has '3.weight'"),
        (nn.Sequential(nn.Linear(8, 16)), r"'0.weight' is \[16, 8\] in Sequential and \[16, 16\]"),
    ],
)
def test_a_plan_for_another_model_is_refused(other, mismatch):
    with pytest.raises(InputError, match=mismatch):
        precaudit.apply(other, scanned("normed")[1])


def test_code_that_no_longer_runs_a_kept_layer_gets_a_warning(tmp_path):
    before = zoo.module(lambda self, x: (x * 400).pow(2).sqrt())
    after = zoo.module(lambda self, x: (x * 400).square().sqrt())
    precaudit.scan(before, zoo.batches(), output=tmp_path / "plan.json")
    with pytest.warns(UserWarning, match="keeps 'pow#0', .* does not know 'square#0'"):
        precaudit.apply(after, tmp_path / "plan.json")(zoo.batches()[0])


def test_a_plan_is_not_applied_twice():
    model, result = scanned("normed")
    with pytest.raises(InputError, match="applied already"):
        precaudit.apply(precaudit.apply(model, result), result)
