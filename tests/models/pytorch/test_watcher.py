import pytest
import torch
from torch import nn

import precaudit
from precaudit.models.observer import Observer
from precaudit.models.pytorch.load import load
from precaudit.numerics.formats import FP16
from tests.models.pytorch import zoo


def test_a_fill_through_a_view_is_profiled():
    def forward(self, x):
        y = self.step(x).view(len(x), -1)
        return y.masked_fill_(y < 0, -1e4)

    result = precaudit.scan(zoo.module(forward, step=nn.Linear(16, 16)), zoo.batches())
    assert result.layer("masked_fill_#0").statistics.minimum == -1e4


def test_an_operand_is_shown_as_it_was_before_it_is_overwritten():
    class Reader(Observer):
        def ran(self, call):
            read[call.layer] = call.inputs[0][1].clone()

    x, read = zoo.batches()[0], {}
    loaded = load(zoo.module(lambda self, x: x.neg().exp_()), FP16)
    with torch.no_grad():
        loaded.run({"x": x.numpy()}, observer=Reader())
    assert torch.equal(read["exp_#0"], -x)


def test_a_peak_that_is_made_in_place_is_traced_to_its_sample():
    x = zoo.batches()[0]
    x[2] *= 100
    model = zoo.module(lambda self, x: self.step(x).mul_(2), step=nn.Linear(16, 16))
    assert precaudit.scan(model, [x]).layer("mul_#0").peak_sample == "data[0][2]"


def test_a_cast_that_changes_nothing_still_shares_its_memory():
    def forward(self, x):
        y = self.step(x)
        y.float().mul_(2)
        return y

    model, data = zoo.module(forward, step=nn.Linear(16, 16)), zoo.batches()
    real = zoo.real_error(model, data, torch.float16)
    assert precaudit.scan(model, data).all_narrow.error == pytest.approx(real, rel=0.01)
