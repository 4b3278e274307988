import copy
import random
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import precaudit
from precaudit.errors import InputError
from precaudit.models.observer import Observer
from precaudit.models.pytorch.load import load
from precaudit.numerics.formats import BF16, FP16
from tests.models.pytorch import zoo
from tests.models.pytorch.zoo import TYPES, module


def kinds(result, severity="error"):
    return {finding.kind for finding in result.findings if finding.severity == severity}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("format", TYPES)
@pytest.mark.parametrize(
    "build",
    [zoo.normed, zoo.Branching, zoo.Twice, zoo.encoder, zoo.Recurrent, zoo.convolutional],
)
def test_all_narrow_is_what_torchs_kernels_give(build, format):
    model, data = zoo.made(build), zoo.batches()
    result = precaudit.scan(model, data, format=format)
    real = zoo.real_error(model, data, TYPES[format])
    assert result.all_narrow.error == pytest.approx(real, rel=0.25)


def test_an_authors_upcast_is_no_alarm_and_is_not_listed():
    model, data = zoo.made(zoo.normed, True), zoo.batches()
    result = precaudit.scan(model, data)
    assert zoo.real_error(model, data, torch.float16) < 0.01
    assert result.all_narrow.passed
    assert result.keep_fp32 == []
    assert not kinds(result) | kinds(result, "warning")


def test_a_norm_is_kept_from_its_square_to_its_root():
    result = precaudit.scan(zoo.made(zoo.normed), zoo.batches())
    assert result.keep_fp32 == ["1/pow#0", "1/mean#0", "1/add#0", "1/rsqrt#0"]
    assert kinds(result) == {"norm-squares"}


def test_the_scores_inside_multihead_attention_are_layers():
    result = precaudit.scan(zoo.made(zoo.Attention), zoo.batches())
    assert "attention-scores" in kinds(result)
    assert not any("linear" in name for name in result.keep_fp32)


def test_a_mask_that_follows_the_type_is_no_alarm():
    result = precaudit.scan(zoo.made(zoo.Masked, None), zoo.batches())
    assert result.all_narrow.passed
    assert (result.keep_fp32, result.plan.replacements) == ([], ())
    assert not kinds(result) | kinds(result, "warning")


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (zoo.Masked, "mask-constant"),
        (zoo.Unregistered, "mixed-types"),
        (zoo.Spectral, "no-narrow-kernel"),
    ],
)
def test_a_half_model_that_raises_fails_and_says_why(build, kind):
    model, data = zoo.made(build), zoo.batches()
    with pytest.raises(RuntimeError):
        zoo.real_error(model, data, torch.float16)
    result = precaudit.scan(model, data)
    assert not result.all_narrow.passed
    assert kinds(result) == {kind}


def test_an_upcast_in_a_branch_of_a_later_batch_is_the_authors_too():
    model = zoo.made(zoo.Branching)
    model.norm.upcast = True
    assert precaudit.scan(model, zoo.batches()).keep_fp32 == []


def test_a_module_that_never_ran_stays_in_fp32():
    model = zoo.made(zoo.Branching)
    result = precaudit.scan(model, zoo.batches()[:1])
    assert result.keep_fp32 == ["norm/*"]
    assert kinds(result, "warning") == {"unexercised-branch"}


def test_a_weight_that_the_author_upcasts_is_still_rounded_and_can_be_kept():
    def forward(self, x):
        return (x.float().abs() * self.frequencies.float()).sin()

    model = module(forward, frequencies=nn.Parameter(torch.rand(16) * 100))
    data = [torch.arange(64.0).view(4, 16)]
    result = precaudit.scan(model, data)
    assert result.all_narrow.error == pytest.approx(zoo.real_error(model, data, torch.float16))
    assert not result.all_narrow.passed
    assert zoo.error(precaudit.apply(model, result), model, data) < 1e-5


def test_a_loop_that_converges_only_in_fp32_is_stopped():
    def forward(self, x):
        while x.max() < 1.001:
            x = x + 1e-4
        return x

    result = precaudit.scan(module(forward), [torch.ones(2, 2)], subnormals="keep")
    assert (result.all_narrow.passed, result.passed) == (False, True)


def test_a_chain_of_products_overflows_between_its_steps():
    model = module(lambda self, x: torch.einsum("ab,bc,cd->ad", x, x, x * 1e-6))
    data = [torch.full((4, 4), 300.0)]
    assert zoo.real_error(model, data, torch.float16) == torch.inf
    assert not precaudit.scan(model, data).all_narrow.passed


def test_what_an_observer_keeps_is_not_overwritten_later():
    class Keeper(Observer):
        def write(self, layer, port, value):
            kept[layer] = value
            return value

    model, x, kept = zoo.made(zoo.InPlace), zoo.batches()[0], {}
    loaded = load(model, FP16)
    with torch.no_grad():
        loaded.verify({"x": x.numpy()})
        loaded.run({"x": x.numpy()}, observer=Keeper())
        assert torch.equal(kept["first/linear#0"], model.first(x))


def test_watching_a_narrow_run_adds_nothing_to_the_wiring():
    model = module(lambda self, x: x.clamp(-9, 9) if x.dtype == torch.float16 else x + 1)
    loaded, batch = load(model, FP16), {"x": np.ones(2, np.float32)}
    loaded.verify(batch)
    wiring = loaded.wiring
    loaded.run(batch, precaudit.Plan(FP16), Observer())
    assert loaded.wiring == wiring


@pytest.mark.parametrize("build", [zoo.InPlace, zoo.Twice, zoo.encoder, zoo.Forces])
@torch.no_grad()
def test_a_replay_gives_what_a_run_from_the_start_does(build):
    loaded = load(zoo.made(build), BF16)
    batch = {loaded.inputs[0].name: zoo.batches()[0].numpy()}
    loaded.verify(batch)
    layers = frozenset(wire.layer for wire in loaded.wiring)
    rerun = loaded.replay(batch, precaudit.Plan(BF16, layers))
    for narrow in [set(), *({layer} for layer in sorted(layers))]:
        whole = loaded.run(batch, precaudit.Plan(BF16, layers - narrow))
        assert torch.equal(rerun(narrow, False)["output"].value, whole["output"].value)


@pytest.mark.parametrize("noise", [torch.randn_like, lambda x: torch.empty_like(x).normal_()])
def test_noise_is_the_same_in_every_type(noise):
    model = module(lambda self, x: x + noise(x))
    result = precaudit.scan(model, zoo.batches(), format="bf16")
    assert result.all_narrow.passed
    assert any("random" in note for note in result.notes)


@pytest.mark.parametrize(
    "hide",
    [
        lambda f, x: torch.no_grad()(f)(x),
        lambda f, x: torch.inference_mode()(f)(x),
        lambda f, x: f(x).detach(),
        lambda f, x: checkpoint(f, x, use_reentrant=False),
    ],
)
def test_gradients_reach_what_the_model_hides_from_them(hide):
    def sensitivities(forward):
        torch.manual_seed(0)
        model = module(forward, body=nn.Sequential(*(nn.Linear(16, 16) for _ in range(8))))
        return [layer.sensitivity for layer in precaudit.scan(model, zoo.batches()).layers]

    assert sensitivities(lambda self, x: hide(self.body, x)) == sensitivities(
        lambda self, x: self.body(x)
    )


def test_the_model_comes_back_untouched():
    model = nn.Sequential(zoo.Stateful(), nn.BatchNorm1d(4)).train()
    model[1].eval()
    hook = model.register_forward_hook(lambda *_: None)
    before = copy.deepcopy(model.state_dict())
    memory = [parameter.data_ptr() for parameter in model.parameters()]
    loader = DataLoader(TensorDataset(torch.randn(8, 4, 16), torch.arange(8)), 4, shuffle=True)
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()

    assert precaudit.scan(model, loader).passed

    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [parameter.data_ptr() for parameter in model.parameters()] == memory
    assert all(p.grad is None and p.requires_grad for p in model.parameters())
    assert (model.training, model[0].drop.training, model[1].training) == (True, True, False)
    assert (model[0].cache, model[0].history) == (None, [])
    assert not any("forward" in vars(part) for part in model.modules())
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]
    assert (np.random.get_state()[1] == states[2]).all()
    assert list(model._forward_hooks) == [hook.id]
    hook.remove()
    assert not model._forward_hooks


def test_a_model_that_raises_is_named_and_comes_back_too():
    model = zoo.normed()
    with pytest.raises(InputError, match=r"0/linear#0 raised(.|\n)*float32 \[2, 3\]"):
        precaudit.scan(model, [torch.ones(2, 3)])
    assert model.training
    assert model[0].weight.dtype == torch.float32


@torch.inference_mode()
def test_a_scan_works_in_inference_mode():
    assert precaudit.scan(zoo.normed(), zoo.batches()).passed


def test_the_reference_of_a_narrow_model_is_fp32():
    model = zoo.made(zoo.normed).half()
    result = precaudit.scan(model, zoo.batches())
    assert not result.all_narrow.passed
    assert model[0].weight.dtype == torch.float16


def test_nested_outputs_are_named_and_caches_are_not_judged():
    Pair = namedtuple("Pair", "left right")

    @dataclass
    class Result:
        pairs: list
        past_key_values: object

    model = module(lambda self, x: Result([Pair(x + 1, {"top": x.argmax(-1)})], x * 1e9))
    outputs = precaudit.scan(model, zoo.batches()).all_narrow.worst.outputs
    assert [output.name for output in outputs] == ["pairs[0].left", "pairs[0].right.top"]


X, Y, LABELS = torch.full((2, 3), 300.0), torch.full((2, 3), 400.0), torch.arange(2)


def takes_a_dict(self, batch: dict):
    return batch["x"] * batch["y"]


@pytest.mark.parametrize(
    ("forward", "batch"),
    [
        (lambda self, x: x * x, X),
        (lambda self, x: x * x, (X, LABELS)),
        (lambda self, x, y: x * y, (X, Y)),
        (lambda self, x, y: x * y, [(X, Y), LABELS]),
        (lambda self, x, /, *, y=None: x * y, {"y": Y, "x": X, "labels": LABELS}),
        (lambda self, *both: both[0] * both[1], (X, Y)),
        (lambda self, *args, **named: named["x"] * named["y"], {"x": X, "y": Y}),
        (takes_a_dict, {"x": X, "y": Y}),
    ],
)
def test_batches_reach_forward_as_its_signature_asks(forward, batch):
    result = precaudit.scan(module(forward), [batch])
    assert not result.all_narrow.passed
    assert "mul#0" in result.keep_fp32


def test_a_model_that_rescales_its_own_weights_comes_back_untouched():
    class Rescaling(torch.nn.Linear):
        rescaled = False

        def forward(self, x):
            if not self.rescaled:
                self.weight.data.div_(2)
                self.rescaled = True
            return super().forward(x)

    model = zoo.made(Rescaling, 8, 8)
    before = model.weight.clone()

    result = precaudit.scan(model, [torch.ones(2, 8)])

    assert torch.equal(model.weight, before) and not model.rescaled
    assert result.all_narrow.error < 2e-3


def test_an_output_masked_with_its_types_minimum_raises_no_alarm():
    class Masking(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).masked_fill(x > 0, torch.finfo(x.dtype).min)

    result = precaudit.scan(zoo.made(Masking, 8, 8), [torch.linspace(-1, 1, 32).view(4, 8)])

    assert result.all_narrow.passed and result.keep_fp32 == []
