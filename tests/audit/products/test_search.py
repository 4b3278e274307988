"""Searches that the estimates of a sweep do not steer well."""

import math

import numpy as np
import pytest

import precaudit
from tests.graphs import array, matrix, model, noise, saved

PAIR = "(float[N,16] x, float[N,16] z) => (float[N,16] y)"
ROTATIONS = {f"w{k}": np.linalg.qr(matrix(seed=k))[0] for k in range(6)}
CHAIN = "  ".join(f"h{k + 1} = MatMul(h{k}, w{k})" for k in range(6))


def scanned(folder, body, usual, last, **options):
    """The input z is `usual` in each batch but the last."""
    path, data = saved(folder, model(body, PAIR, **ROTATIONS)), noise(64, 16, batches=4)
    for batch, z in zip(data, [usual] * 3 + [last], strict=True):
        batch["z"] = array(np.full((64, 16), z, float))
    return precaudit.scan(path, data, format="fp8-e4m3", batch_size=64, **options)


@pytest.mark.parametrize("saturate", [True, False])
def test_a_product_that_overflows_on_one_batch_alone_stays_above(tmp_path, saturate):
    body = f"h0 = Identity(x)  {CHAIN}  late = MatMul(z, w0)  y = Add(h6, late)"

    result = scanned(tmp_path, body, 0.01, 2000, scales="none", saturate=saturate, max_error=0.15)

    assert result.passed and result.keep_above == ["late"]


@pytest.mark.parametrize(
    ("detour", "usual", "last"),
    [("s = Add(x, z)  h0 = Sub(s, z)", 0, 1000), ("s = Mul(x, z)  h0 = Div(s, z)", 1, 1.3e-4)],
    ids=["rounded", "flushed"],
)
def test_a_base_that_one_batch_harms_leaves_the_budget_to_products(tmp_path, detour, usual, last):
    body = f"{detour}  {CHAIN}  y = Identity(h6)"

    result = scanned(tmp_path, body, usual, last, max_error=0.12)

    assert result.passed and "s" in result.keep_fp32 and not result.keep_above


@pytest.mark.parametrize("gate", [{"min_agreement": 1}, {"min_cosine": 0.99999}], ids=str)
def test_a_strict_gate_leaves_the_harmless_products_in_fp8(tmp_path, gate):
    blocks = "  ".join(f"m{k} = MatMul(h{k}, w)  h{k + 1} = Add(h{k}, m{k})" for k in range(4))
    body = f"h0 = Identity(x)  {blocks}  y = MatMul(h4, head)"
    path = saved(tmp_path, model(body, w=matrix() / 50, head=matrix(seed=1)))

    result = precaudit.scan(path, noise(32, 16), format="fp8-e4m3", max_error=math.inf, **gate)

    assert result.passed and result.keep_above == ["y"]
