import pytest
import torch
from torch import nn

import precaudit
from tests.models.pytorch import zoo


def layer(heads=2, batch_first=True, **settings):
    return nn.TransformerEncoderLayer(16, heads, 32, batch_first=batch_first, **settings)


def masked_layer(**settings):
    return zoo.module(lambda self, x: self.layer(x, x.new_zeros(6, 6)), layer=layer(**settings))


def attention(mask=lambda x: None, **settings):
    def forward(self, x):
        return self.attend(x, x, x, attn_mask=mask(x), need_weights=False)[0]

    return zoo.module(forward, attend=nn.MultiheadAttention(16, 2, batch_first=True, **settings))


CALLS = {
    "layer": (layer, True),
    "layer with a float mask": (masked_layer, True),
    "unfused layer with a float mask": (lambda: masked_layer(activation=nn.SiLU()), False),
    "sequence first": (lambda: layer(batch_first=False), False),
    "odd heads": (lambda: layer(heads=1), False),
    "attention": (attention, True),
    "boolean mask": (lambda: attention(lambda x: torch.eye(6).bool()), True),
    "float mask": (lambda: attention(lambda x: x.new_zeros(6, 6)), False),
    "no bias": (lambda: attention(bias=False), False),
    "bias for keys": (lambda: attention(add_bias_kv=True), False),
    "zero attention": (lambda: attention(add_zero_attn=True), False),
}


@pytest.mark.parametrize("call", CALLS)
def test_scores_overflow_only_where_torchs_fast_path_for_attention_stores_them(call):
    build, overflows = CALLS[call]
    model = zoo.made(build)
    x = 400 * torch.randn(4, 6, 16, generator=torch.Generator().manual_seed(0))

    result = precaudit.scan(model, [x])

    with torch.no_grad():
        assert precaudit.apply(model, result)(x).isfinite().all()
        assert model.half()(x.half()).isfinite().all() == (not overflows)
    assert result.passed and bool(result.all_narrow.worst.faults) == overflows
