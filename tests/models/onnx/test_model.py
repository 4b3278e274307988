import numpy as np
import pytest

from precaudit.models.onnx.model import load
from precaudit.models.plan import Plan, Replacement
from precaudit.numerics.formats import FP16
from tests.graphs import model, saved


@pytest.mark.parametrize(("new", "is_alike"), [(1.5, True), (2.0, False), (99.0, False)])
def test_a_plan_gives_its_own_outputs_whatever_its_twin_does(tmp_path, new, is_alike):
    """The twin picks the same column, another one, or one that does not exist."""
    body = "place = Cast<to=7>(w)  y = Gather<axis=1>(x, place)"
    path = saved(tmp_path, model(body, "(float[N,16] x) => (float[N,1] y)", w=[1.0]))
    x, twin = np.arange(16, dtype=np.float32)[None], (Replacement("w", 1.0, new),)

    outputs, alike = load(path, FP16).run_beside(
        {"x": x}, Plan(FP16), Plan(FP16, replacements=twin), False
    )

    assert (outputs["y"].value.tolist(), alike) == ([[1.0]], is_alike)
