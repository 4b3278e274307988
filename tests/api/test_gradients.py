import copy
import json
import random
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import precaudit
from precaudit import InputError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp(*middle):
    return nn.Sequential(nn.Linear(16, 32), *(middle or [nn.Tanh()]), nn.Linear(32, 4))


def batches(count=2):
    return [(torch.randn(8, 16), torch.randint(4, (8,))) for _ in range(count)]


def faint(outputs, labels):
    return 1e-6 * functional.cross_entropy(outputs, labels)


def real(model, batch, loss, dtype, scale=1.0):
    """A plain backward pass with torch's own kernels."""
    model = copy.deepcopy(model).to(dtype).train()
    torch.manual_seed(0)
    (loss(model(batch[0].to(dtype)).float(), batch[1]) * scale).backward()
    return {name: weight.grad.float() / scale for name, weight in model.named_parameters()}


def worst_error(model, data, loss, scale):
    pairs = [
        (real(model, x, loss, torch.half, scale), real(model, x, loss, torch.float)) for x in data
    ]
    errors = []
    for name in pairs[0][0]:
        narrow, wide = (torch.stack([pair[side][name] for pair in pairs]) for side in (0, 1))
        errors.append((narrow - wide).norm() / wide.norm())
    return torch.stack(errors).nan_to_num(torch.inf, torch.inf).max().item()


class Of(nn.Module):
    """Two linear layers, and a forward pass of the test's choosing."""

    def __init__(self, run):
        super().__init__()
        self.a, self.b, self.run = nn.Linear(16, 16), nn.Linear(16, 4), run

    def forward(self, x):
        return self.run(self, x)


def test_the_recommended_scale_rescues_gradients_that_underflow():
    model, data = mlp(), batches()

    result = precaudit.gradients(model, data, loss=faint)

    low, high = result.safe_range
    assert 4 * low <= result.scale <= high / 4
    assert all(worst_error(model, data, faint, x) < 0.01 for x in (low, result.scale, high))
    assert all(worst_error(model, data, faint, x) > 0.01 for x in (1, low / 2))
    assert worst_error(model, data, faint, 2 * high) == torch.inf
    measured = result.unscaled.errors[result.unscaled.worst]
    assert measured == pytest.approx(worst_error(model, data, faint, 1), rel=0.05)


def test_a_verdict_owns_up_to_rounding_that_no_scale_cures(tmp_path):
    model, data = Of(lambda m, x: m.b(m.a(x) + 200 - 200)), batches(1)

    result = precaudit.gradients(model, data, loss=faint, report=tmp_path / "report.json")

    verdict = json.loads((tmp_path / "report.json").read_bytes())["verdict"]
    assert result.passed and worst_error(model, data, faint, result.scale) > 0.03
    assert f"no scale cures an error of {100 * result.best.error:.2g}%" in verdict


def test_gradients_that_overflow_get_a_scale_below_one():
    def loud(outputs, labels):
        return 1e7 * functional.cross_entropy(outputs, labels)

    model, data = mlp(), batches(1)
    result = precaudit.gradients(model, data, loss=loud)

    assert result.safe_range[1] < 1 and not result.unscaled.is_finite
    assert worst_error(model, data, loud, result.scale) < 0.01
    for weight in result.weights:
        wide = real(model, data[0], loud, torch.float)[weight.name]
        assert weight.statistics.overflowing == wide.half().isinf().sum()


def test_shares_that_flush_are_those_of_a_cast():
    model, data = mlp(), batches(1)
    hidden = model[0](data[0][0])
    (gradient,) = torch.autograd.grad(faint(model[1:](hidden), data[0][1]), hidden)

    first = precaudit.gradients(model, data, loss=faint).layers[0]

    assert first.name == "0/linear#0"
    assert first.statistics.vanishing == (gradient.half() == 0).sum() > 0
    lost = (gradient.half() - gradient).norm() / gradient.norm()
    assert first.norm_lost == pytest.approx(lost.item(), rel=0.2)


def test_tiny_values_that_carry_none_of_the_norm_are_harmless():
    def uneven(outputs, labels):
        each = functional.cross_entropy(outputs, labels, reduction="none")
        return each[0] + 1e-15 * each[1:].sum()

    result = precaudit.gradients(mlp(), batches(), loss=uneven)

    assert result.passed and result.layers[0].scaled_zeroed_share > 0.8


def test_no_scale_is_safe_where_gradients_span_more_than_fp16():
    def lopsided(outputs, labels):
        return outputs[:, :16].square().mean() + 1e-13 * outputs[:, 16:].square().mean()

    model, data = Of(lambda m, x: torch.cat([m.a(x), m.b(x)], 1)), batches(1)
    result = precaudit.gradients(model, data, loss=lopsided)

    assert (result.passed, result.scale, result.obstacle) == (False, None, "too-wide")
    assert set(result.culprits) == {"b.weight", "b.bias"} and result.fallback.error < 0.01
    assert all(worst_error(model, data, lopsided, 2.0**k) > 0.01 for k in range(0, 40, 2))
    assert precaudit.gradients(model, data, loss=lopsided, format="bf16").scale == 1


def test_no_scale_helps_a_forward_pass_that_overflows_unless_autocast_spares_it():
    model = Of(lambda m, x: m.b(x / (300 * m.a(x)).pow(2).mean(-1, keepdim=True).sqrt()))

    result = precaudit.gradients(model, batches(), loss=faint)

    assert (result.obstacle, result.culprits) == ("forward-overflow", ("pow#0",))
    spared = precaudit.gradients(model, batches(), loss=faint, autocast=True)
    assert spared.passed and [x.narrow for x in spared.layers[:3]] == [True, True, False]


@pytest.mark.parametrize("factor", [1e3, 1e4])
def test_a_forward_pass_that_underflows_is_not_safe(factor):
    model = Of(lambda m, x: m.b(m.a(x / factor / factor * factor * factor)))
    assert not precaudit.gradients(model, batches(), loss=faint).passed


def test_a_backward_pass_that_overflows_inside_an_operator_at_any_scale_is_not_safe():
    model = Of(lambda m, x: m.b((x / (1e-3 + 1e-4 * m.a(x))) * 1e-3))
    assert precaudit.gradients(model, batches(), loss=faint).obstacle == "not-finite"


def test_autocast_agrees_with_torchs_own_where_the_cpus_lists_are_cudas():
    model, data = mlp(), batches(1)
    result = precaudit.gradients(model, data, loss=faint, autocast=True)
    wide = real(model, data[0], faint, torch.float)["0.weight"]
    with torch.autocast("cpu", torch.half):
        narrow = model(data[0][0])
    (found,) = torch.autograd.grad(faint(narrow.float(), data[0][1]), model[0].weight)
    error = (found - wide).norm() / wide.norm()
    assert result.unscaled.errors["0.weight"] == pytest.approx(error.item(), rel=0.01)


def test_swallowed_updates_are_those_of_torchs_optimisers():
    model, data, loss = mlp(), batches(1), functional.cross_entropy
    result = precaudit.gradients(model, data, loss=loss, learning_rate=5e-5)

    for name, kind in {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}.items():
        stored = copy.deepcopy(model).half().float()
        before = nn.utils.parameters_to_vector(stored.parameters())
        for key, gradient in real(model, data[0], loss, torch.float).items():
            stored.get_parameter(key).grad = gradient
        kind(stored.parameters(), lr=5e-5).step()
        same = nn.utils.parameters_to_vector(stored.parameters()).half() == before
        assert result.swallowed[name] == pytest.approx(same.float().mean().item())
    assert result.swallowed["sgd"] > result.swallowed["adam"] > 0


@pytest.mark.parametrize("autocast", [False, True])
def test_attention_with_dropout_and_a_key_bias_is_judged_fairly(autocast):
    class Attends(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k, self.v = (nn.Linear(4, 4) for _ in range(3))
            self.block = nn.TransformerEncoderLayer(4, 2, 8, 0.2, "gelu", batch_first=True)

        def forward(self, x):
            x = self.block(x.view(-1, 4, 4))
            parts = (self.q(x), self.k(x), self.v(x))
            return functional.scaled_dot_product_attention(*parts, is_causal=True).mean(1)

    result = precaudit.gradients(Attends(), batches(1), loss=faint, autocast=autocast)

    assert result.passed and result.best.error < 0.01
    assert [x.name for x in result.weights if x.scaled_error is None] == ["k.bias"]


@pytest.mark.parametrize(
    "settings",
    [{"is_causal": True}, {"attn_mask": torch.arange(4)[:, None] > torch.arange(4), "scale": 2}],
)
def test_attention_has_torchs_own_gradients(settings):
    def run(m, x):
        h = m.a(x).view(-1, 2, 4, 2)
        h = functional.scaled_dot_product_attention(
            h, h[:, :1], h[:, 1:], enable_gqa=True, **settings
        )
        return m.b(h.flatten(1))

    model, data = Of(run), batches(1)
    first = precaudit.gradients(model, data, loss=faint).weights[0].statistics
    wide = real(model, data[0], faint, torch.float)["a.weight"]
    assert first.std == pytest.approx(wide.std(correction=0).item(), rel=1e-4)


@pytest.mark.parametrize(
    "variant",
    [
        lambda m, x: m.b(m.a(x[None]).tanh_()[0]),
        lambda m, x: m.b(checkpoint(lambda y: m.a(y).tanh(), x, use_reentrant=False)),
        lambda m, x: checkpoint(lambda y: m.b(y.tanh()), m.a(x), use_reentrant=True),
    ],
    ids=["in place", "checkpoint", "reentrant checkpoint"],
)
def test_ways_to_save_memory_change_no_figure(variant):
    model, data = Of(lambda m, x: m.b(m.a(x).tanh())), batches(1)
    plain = precaudit.gradients(model, data, loss=faint)
    model.run = variant

    result = precaudit.gradients(model, data, loss=faint)

    assert result.safe_range == plain.safe_range
    peaks = [[x.statistics.peak for x in each.layers] for each in (result, plain)]
    assert peaks[0] == pytest.approx(peaks[1], rel=1e-4, abs=0)


def test_frozen_weights_are_left_out_and_tied_ones_count_once():
    model = mlp(nn.Linear(32, 32), nn.Linear(32, 32))
    model[2].weight = model[1].weight
    model[0].requires_grad_(False)
    result = precaudit.gradients(model, batches(1), loss=faint)
    assert [x.name for x in result.weights] == [
        "1.weight",
        "1.bias",
        "2.bias",
        "3.weight",
        "3.bias",
    ]


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("training", [False, True])
def test_the_model_comes_back_untouched(context, training):
    model, data = mlp(nn.BatchNorm1d(32), nn.Dropout(0.5)).train(training), batches(1)
    model[0].weight.grad = gradient = torch.ones(32, 16)
    model[3].bias.requires_grad_(False)
    model[3].weight.register_post_accumulate_grad_hook(lambda _: pytest.fail("an optimiser ran"))

    def state():
        weights = [(x.tolist(), x.dtype, x.data_ptr()) for x in model.state_dict().values()]
        flags = [(x.requires_grad, x.grad is None, x._backward_hooks) for x in model.parameters()]
        parts = [(x.training, sorted(vars(x)), len(x._forward_hooks)) for x in model.modules()]
        return weights, flags, parts, torch.get_rng_state().tolist(), random.getstate()

    before = state()
    with context():
        result = precaudit.gradients(model, data, loss=faint, learning_rate=0.1)

    assert state() == before and model[0].weight.grad is gradient and gradient.eq(1).all()
    assert result.passed and "0.bias" not in result.best.errors  # which train mode cancels
    model(data[0][0]).square().sum().backward(inputs=[model[0].weight])


def test_a_part_that_its_owner_froze_stays_in_eval_mode():
    model = mlp(nn.BatchNorm1d(32))
    model[1].eval()
    assert "0.bias" in precaudit.gradients(model, batches(1), loss=faint).best.errors


@dataclass
class Answer:
    logits: torch.Tensor


@pytest.mark.parametrize(
    ("wrap", "loss", "labels"),
    [
        (None, nn.CrossEntropyLoss(), None),
        (None, "torch.nn.functional:cross_entropy", ["b", "a", "c", "d"] * 2),
        (None, functional.mse_loss, torch.ones(8, 4).double()),
        (lambda y: y[:, 0], functional.mse_loss, ["1", "2.5"] * 4),
        (None, torch.mean, None),
        (None, lambda outputs, power=2: outputs.pow(power).mean(), None),
        (None, lambda outputs, labels=None: faint(outputs, labels), None),
        (None, lambda outputs, _, inputs: (outputs - inputs["x"][:, :4]).square().mean(), None),
        (Answer, lambda answer, labels: faint(answer.logits, labels), None),
    ],
)
def test_a_loss_is_taken_as_people_write_it(wrap, loss, labels):
    model = Of(lambda m, x: (wrap or torch.clone)(m.b(m.a(x))))
    assert precaudit.gradients(model, batches(1), loss=loss, labels=labels).best.error < 0.01


def test_a_language_model_is_given_its_own_tokens_as_labels():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, n_positions=8)
    tokens, mask, seen = torch.randint(50, (2, 8)), torch.ones(2, 8).long(), []
    mask[0, 5:] = 0

    def next_token(outputs, labels):
        seen.append(labels)
        return functional.cross_entropy(outputs.logits[:, :-1].mT, labels[:, 1:])

    data = [{"input_ids": tokens, "attention_mask": mask}]
    assert precaudit.gradients(transformers.GPT2LMHeadModel(config), data, loss=next_token).passed
    assert seen[0].equal(tokens.masked_fill(mask == 0, -100))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": lambda: 0}, "Write it as loss"),
        ({"loss": lambda a, b, c, d: 0}, "Write it as loss"),
        ({"loss": nn.MSELoss}, "no function or instance"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"float32 \[8\]. Return a tensor"),
        ({"loss": lambda outputs: outputs.mean().item()}, "plain number"),
        ({"loss": lambda outputs: outputs.argmax().float()}, "has no gradient"),
        ({"loss": lambda outputs: 0 * outputs.sum()}, "gives no weight a gradient"),
        ({"loss": lambda outputs: outputs.sqrt().sum()}, "Inf or NaN in FP32"),
        ({"loss": "absent.py:loss"}, "is not a file"),
        ({"loss": "loss.py"}, "takes file.py:function"),
        ({"calib": [torch.ones(8, 16)]}, "no labels. Give labels with --labels"),
        ({"calib": "random"}, "Give real data"),
        ({"model": "model.onnx"}, "need a PyTorch model"),
        ({"model": mlp().requires_grad_(False)}, "No weight of the model trains"),
        ({"model": Of(lambda m, x: m.b(x + torch.ones(16)))}, "pass --autocast"),
        ({"format": "fp8-e4m3"}, "takes fp16 or bf16"),
        ({"learning_rate": float("nan")}, "must be positive"),
        ({"tolerance": "1%"}, "tolerance takes float, not '1%'"),
        ({"batch_size": "8"}, "batch_size takes int"),
    ],
)
def test_bad_input_is_named_with_its_mend(options, words):
    with pytest.raises(InputError, match=words):
        precaudit.gradients(**{"model": mlp(), "calib": batches(1), "loss": faint} | options)
