import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

import precaudit
from tests.models.pytorch import zoo


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    "step",
    [
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x: flex_attention(*[x[:, None]] * 3),
    ],
    ids=["cond", "flex_attention"],
)
def test_an_operator_that_takes_functions_is_one_layer(step):
    model = zoo.made(
        lambda: zoo.module(lambda self, x: step(zoo.unit(self.first(x))), first=nn.Linear(16, 16))
    )
    data = zoo.batches()[:1]
    result = precaudit.scan(model, data)
    assert not result.all_narrow.passed
    assert zoo.error(precaudit.apply(model, result), model, data) < 0.01
