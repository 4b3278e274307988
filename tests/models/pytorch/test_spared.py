from dataclasses import replace

import pytest
import torch
from torch import nn

import precaudit
from tests.models.pytorch import zoo


class Phases(nn.Module):
    def __init__(self):
        super().__init__()
        self.angles = nn.Buffer(torch.rand(16) * 1e5)

    def _apply(self, fn, recurse=True):
        return self

    def forward(self, x):
        return x * self.angles.sin().to(x.dtype)


class RoundedPhases(Phases):
    _apply = nn.Module._apply

    def half(self):
        return super().half().float()


def test_weights_that_half_does_not_touch_raise_no_alarm(tmp_path):
    model, data = zoo.made(Phases), zoo.batches()
    result = precaudit.scan(model, data, output=tmp_path / "plan.json")

    assert (result.all_narrow.passed, result.keep_fp32) == (True, [])
    assert "weight-overflow" not in {finding.kind for finding in result.findings}
    assert precaudit.check(model, tmp_path / "plan.json", calib=data).passed
    mixed = precaudit.apply(model, tmp_path / "plan.json")
    assert torch.equal(mixed(data[0]), model.half()(data[0].half()))


def test_weights_that_half_rounds_and_widens_are_judged_so():
    model, data = zoo.made(RoundedPhases), zoo.batches()
    model.angles /= 20
    result = precaudit.scan(model, data)

    assert not result.all_narrow.passed
    assert zoo.error(precaudit.apply(model, result), model, data) < 0.01
    all_narrow = precaudit.apply(model, replace(result.plan, keep=frozenset()))
    assert all_narrow.angles.dtype == torch.float32
    assert torch.equal(all_narrow(data[0]), model.half()(data[0].half()))


@pytest.mark.parametrize("format", zoo.TYPES)
def test_a_plan_that_records_no_spared_weight_narrows_them_all(format):
    model = zoo.made(Phases)
    plan = precaudit.scan(model, zoo.batches(), format=format).plan
    older = replace(plan, wiring=tuple(w for w in plan.wiring if "angles" not in w.needs))
    assert precaudit.apply(model, older).angles.dtype == zoo.TYPES[format]


def test_a_module_that_refuses_to_be_copied_is_not_converted():
    class Shared(RoundedPhases):
        def __deepcopy__(self, memo):
            return self

    model = zoo.made(Shared)
    before = model.angles.clone()
    precaudit.scan(model, zoo.batches())
    assert torch.equal(model.angles, before)
