import json

import numpy as np
import pytest

import precaudit
from precaudit import InputError
from tests.graphs import matrix, model, noise, saved


@pytest.mark.parametrize("job", [precaudit.scan, precaudit.check])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_error", "1%"),
        ("max_drop", "1%"),
        ("min_cosine", [0.9]),
        ("saturate", "no"),
        ("samples", 2.5),
        ("image_size", 224),
        ("mean", "0.5"),
    ],
)
def test_an_option_of_the_wrong_type_is_bad_input(job, name, value):
    with pytest.raises(InputError, match=f"{name} takes"):
        job("model.onnx", calib=noise(8, 16), format="fp8-e4m3", **{name: value})


def test_numpys_numbers_do_as_well_as_pythons(tmp_path):
    path = saved(tmp_path, model("y = MatMul(x, w)", w=matrix()))
    options = {"max_error": np.float32(0.5), "min_cosine": 0, "samples": np.int64(8)}

    precaudit.check(path, calib=noise(8, 16), report=tmp_path / "report.json", **options)

    report = json.loads((tmp_path / "report.json").read_bytes())
    assert report["samples"] == 8 and report["options"]["max_error"] == 0.5
