"""Jobs on the simulated GPU. Run as a module, this prints their failures as JSON."""

import json
import sys
import traceback
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import precaudit
from precaudit.api.loading import load_model
from precaudit.audit.options import Options
from precaudit.numerics import devices
from tests import simulated_gpu
from tests.graphs import matrix, model, noise, run_truly, saved
from tests.simulated_gpu import NAME

DATA = noise(8, 16, batches=2)

# A loop, a constant, an overflow, a node that only ONNX Runtime runs, and an output of indices.
GRAPH = """
    h = MatMul(x, w)
    s, trips = Loop(two, "", h) <body = body (int64 i, bool go, float[N,16] a)
        => (bool on, float[N,16] b, float trip) {
        on = Identity(go) trip = Cast <to = 1> (i) b = Add(a, trip)
    }>
    shape = Shape(s)
    zeros = ConstantOfShape(shape)
    up = Mul(s, gain)
    down = Div(up, gain)
    soft = com.microsoft.QuickGelu(down)
    sum = Add(soft, zeros)
    y = MatMul(sum, v)
    top = ArgMax <axis = 1> (y)
"""


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(16, 16), nn.Linear(16, 16)
        self.register_buffer("order", torch.arange(16).flip(0))
        self.unregistered = torch.full([16], 0.5)

    def forward(self, x):
        h = self.first(x)[:, self.order] * 50000 / 50000
        return self.last(h + self.unregistered + torch.arange(16, device=x.device) / 16)


def onnx_file(folder):
    signature = "(float[N,16] x) => (float[N,16] y, int64[N,1] top)"
    return saved(folder, model(GRAPH, signature, w=matrix(), v=matrix(seed=1), gain=5e4, two=2))


def assert_as_on_the_cpu(job, *arguments, **options):
    seen = set()
    expected = job(*arguments, **options)
    simulated_gpu.spy = seen.add
    result = job(*arguments, **options, device=NAME)

    assert torch.ops.aten.mm.out in seen or torch.ops.aten.addmm.out in seen
    assert not simulated_gpu.refusals
    assert (result.plan, result.passed) == (expected.plan, expected.passed)
    assert result.planned.error == pytest.approx(expected.planned.error, rel=1e-3)
    assert [gate.value for gate in result.gates] == [gate.value for gate in expected.gates]
    return result


def an_onnx_model_gets_the_cpus_plan_and_its_file_is_checked(folder):
    path, mixed = onnx_file(folder), folder / "mixed.onnx"
    assert "up" in assert_as_on_the_cpu(precaudit.scan, path, DATA, output=mixed).plan.keep
    assert_as_on_the_cpu(precaudit.check, path, mixed, calib=DATA)


def only_nodes_without_a_lowering_leave_the_device(folder):
    loaded = load_model(onnx_file(folder), Options(), None, False, devices.find_device(NAME))
    outputs = loaded.run(DATA[0])
    assert loaded.fallbacks == {"soft"}
    assert {output.value.device.type for output in outputs.values()} == {NAME}


def fp8_under_a_labelled_gate_gets_the_cpus_plan(folder):
    path = saved(folder, model("h = MatMul(x, w) y = MatMul(h, v)", w=matrix(), v=matrix(seed=1)))
    labels = np.concatenate([run_truly(path, batch)[0] for batch in DATA]).argmax(1)
    options = {"format": "fp8-e4m3", "labels": labels, "max_drop": 0.1}
    assert_as_on_the_cpu(precaudit.scan, path, DATA, **options, output=folder / "fp8.onnx")


def a_module_gets_the_cpus_plan_and_stays_where_it_was(folder):
    net = Net()
    assert assert_as_on_the_cpu(precaudit.scan, net, DATA).plan.keep
    assert all(x.is_cpu for x in (*net.parameters(), *net.buffers(), net.unregistered))


def an_exported_program_leaves_the_device_that_it_was_traced_on(folder):
    program = torch.export.export(nn.Sequential(Net()), (torch.from_numpy(DATA[0]["x"]),))
    before = str(program.graph)
    assert_as_on_the_cpu(precaudit.scan, program, [batch["x"] for batch in DATA])
    assert str(program.graph) == before


def tf32_is_off_for_the_job_and_back_on_after_it(folder):
    cudnn, matmul, seen = torch.backends.cudnn, torch.backends.cuda.matmul, set()

    def switches():
        return matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.benchmark

    def spy(operator):
        seen.update([switches()] * ("mm" in str(operator)))

    matmul.allow_tf32 = cudnn.benchmark = True
    simulated_gpu.spy = spy
    precaudit.scan(Net(), DATA, device=NAME)
    assert seen == {("ieee", "ieee", False)}
    assert switches() == ("tf32", "tf32", True) and matmul.allow_tf32 and cudnn.allow_tf32


def running_out_of_memory_in_any_product_ends_the_job(folder):
    def fail_at(turn):
        products = count()

        def spy(operator):
            if "mm" in str(operator) and next(products) == turn:
                raise torch.OutOfMemoryError("CUDA out of memory.")

        simulated_gpu.spy = spy
        return products

    plain = saved(folder, model("y = MatMul(x, w)", w=matrix()))
    for subject in (plain, nn.Linear(16, 16)):
        products = fail_at(None)
        precaudit.scan(subject, [DATA[0]["x"]], device=NAME)
        for turn in range(next(products)):
            fail_at(turn)
            with pytest.raises(precaudit.PrecauditError, match=r"GPU ran out of memory"):
                precaudit.scan(subject, [DATA[0]["x"]], device=NAME)


def a_rank_gets_its_own_gpu_unless_one_is_named(folder):
    assert devices.find_device(f"{NAME}:0", 1) == torch.device(NAME, 0)
    with pytest.raises(precaudit.InputError, match="there is no GPU 1"):
        devices.find_device(NAME, 1)


JOBS = [
    an_onnx_model_gets_the_cpus_plan_and_its_file_is_checked,
    only_nodes_without_a_lowering_leave_the_device,
    fp8_under_a_labelled_gate_gets_the_cpus_plan,
    a_module_gets_the_cpus_plan_and_stays_where_it_was,
    an_exported_program_leaves_the_device_that_it_was_traced_on,
    tf32_is_off_for_the_job_and_back_on_after_it,
    running_out_of_memory_in_any_product_ends_the_job,
    a_rank_gets_its_own_gpu_unless_one_is_named,
]

if __name__ == "__main__":
    simulated_gpu.install()
    devices.GPUS = (NAME,)
    failures = {}
    for job in JOBS:
        torch.manual_seed(0)
        simulated_gpu.spy = lambda operator: None
        try:
            job(Path(sys.argv[1], job.__name__))
        except (Exception, pytest.fail.Exception):
            failures[job.__name__] = traceback.format_exc()
    print(json.dumps(failures))
