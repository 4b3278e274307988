import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import precaudit
from precaudit.numerics.devices import explaining_faults
from tests.simulated_jobs import JOBS


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    command = [sys.executable, "-m", "tests.simulated_jobs", tmp_path_factory.mktemp("gpu")]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


@pytest.mark.parametrize("job", [job.__name__ for job in JOBS])
def test_on_a_simulated_gpu(failures, job):
    assert job not in failures, failures[job]


@pytest.mark.parametrize(
    "device", ["gpu", "", "cuda:", "cuda:-1", "cuda:0:0", "cpu:1", "mps", None]
)
def test_an_unknown_device_is_refused_before_the_model_is_opened(device):
    with pytest.raises(precaudit.InputError, match="--device takes cpu, cuda or cuda:N"):
        precaudit.scan("absent.onnx", "random", device=device)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused_before_the_model_is_opened():
    with pytest.raises(precaudit.InputError, match="finds no GPU"):
        precaudit.check("absent.onnx", calib="random", device="cuda")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), "ran out of memory"),
        (torch.AcceleratorError("CUDA error: device-side assert triggered"), "The GPU failed"),
    ],
)
def test_a_fault_of_the_gpu_is_explained(error, words):
    with pytest.raises(precaudit.PrecauditError, match=words), explaining_faults():
        raise error
