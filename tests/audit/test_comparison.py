import numpy as np
import pytest
import torch

import precaudit
from precaudit.audit.comparison import Comparison, Heads
from precaudit.models.model import Output
from tests.graphs import ROWS, matrix, model, noise, saved


def measured(want, got, name="y", **batch):
    comparison = Comparison(Heads())
    pair = ({name: Output(torch.from_numpy(np.float32(x)), name)} for x in (want, got))
    comparison.add(0, batch, len(want), *pair)
    return comparison.result()


def test_the_spread_is_a_bootstraps_for_the_term_that_decides():
    """Every sample is shifted alike, which hides from the plain error how much they differ."""
    random = np.random.default_rng(0)
    centred = random.normal(size=(200, 50))
    gaps = 0.01 * random.normal(size=(200, 50)) * random.lognormal(0, 0.7, (200, 1))
    errors, sizes = (x.var(1) for x in (gaps, centred))
    draws = random.integers(200, size=(2000, 200))
    resampled = np.sqrt(errors[draws].sum(1) / sizes[draws].sum(1))

    result = measured(centred + 100, centred + 100.5 + gaps, "logits")

    assert result.outputs[0].centred > result.error
    assert result.spread == pytest.approx(resampled.std() / resampled.mean(), rel=0.15)


def test_an_error_that_lies_in_the_padding_is_said_to():
    want, mask = np.ones((2, 4, 8)), np.int64([[1, 1, 1, 0]] * 2)
    got = want + np.where(mask, 0.001, 0.1)[..., None]

    result = measured(want, got, attention_mask=mask)

    assert result.summary(0.01) == "5% error (0.1% at unmasked positions)"
    assert result.summary(0.1) == result.summary(0.0001) == "5% error"


def test_a_region_that_grew_past_its_fault_says_why(tmp_path):
    body = "q = Mul(x, x)  m = ReduceMean(q, last)  n = Sqrt(m)  u = Div(x, n)"
    body += "  a = MatMul(u, w)  b = MatMul(a, w)  y = MatMul(b, w)"
    path, data = (
        saved(
            tmp_path,
            model(body, last=[-1], w=matrix(256, 256), signature=ROWS.replace("16", "256")),
        ),
        noise(64, 256, scale=300),
    )
    reasons = [
        [region.reason for region in precaudit.scan(path, data, max_error=budget).regions]
        for budget in (0.01, 0)
    ]
    assert reasons == [["overflows"], ["overflows, and rounding error"]]
