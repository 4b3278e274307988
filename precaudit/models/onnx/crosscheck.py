"""Hold the engine's FP32 results against ONNX Runtime's."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from precaudit.errors import RunError
from precaudit.inputs import Batch
from precaudit.models.onnx.engine import Run
from precaudit.models.onnx.fallback import seed_nodes
from precaudit.models.onnx.outputs import tensors_in
from precaudit.models.onnx.runtime import Skeleton, open_session, run_session, to_engine
from precaudit.models.onnx.steps import Step

# Two FP32 libraries differ by about 1e-6 on a deep model; one FP16 rounding is 2e-4.
TOLERANCE = 1e-4


def runtime_results(model: ir.Model, batch: Batch) -> list[Any]:
    """Run the whole model in ONNX Runtime, with the random numbers that the engine draws."""
    skeleton = Skeleton.of(model)
    seed_nodes(skeleton.proto.graph.node, model.opset_imports[""])
    feed = {name: to_engine(array) for name, array in {**skeleton.arrays(), **batch}.items()}
    return run_session(open_session(skeleton.proto), feed)


def gap(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    """Return the worst relative L2 distance between results; Inf if they differ in kind."""
    ours, theirs = (dict(tensors_in("", list(results))) for results in (actual, expected))
    worst = 0.0
    for name, want in theirs.items():
        got = ours.get(name)
        if got is None or got.shape != want.shape or got.dtype != want.dtype:
            return math.inf
        got, want = got.detach().cpu().double(), want.cpu().double()
        counted = (got != want) & ~(got.isnan() & want.isnan())
        size = torch.where(want.isfinite(), want, 0).norm().item()
        distance = torch.where(counted, got - want, 0).norm().item() / max(size, 1e-30)
        worst = max(worst, math.inf if math.isnan(distance) else distance)
    return worst


class CheckedRun(Run):
    """A run on ONNX Runtime's results alone, which drops each lowering that disagrees with it."""

    def compute(self, step: Step, inputs: list[Any]) -> Sequence[Any]:
        ours = super().compute(step, inputs)
        if step.lowering is None or step.node.op_type == "Dropout":
            return ours
        try:
            theirs = self.delegate(step, inputs)
        except RunError:  # alone, a node may lack a type that the whole graph declares
            return ours
        if not self.agree(ours, theirs):
            step.lowering = None
        return theirs

    def agree(self, ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
        return gap(ours, theirs) <= TOLERANCE


class ZeroCheckedRun(CheckedRun):
    """Also wants the same zeros: a model may divide by what is only a rounding error."""

    def agree(self, ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
        zeros = ([x == 0 for _, x in tensors_in("", list(each))] for each in (ours, theirs))
        return super().agree(ours, theirs) and gap(*zeros) == 0


class BitCheckedRun(CheckedRun):
    def agree(self, ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
        return gap(ours, theirs) == 0


CHECKED_RUNS = (CheckedRun, ZeroCheckedRun, BitCheckedRun)
"""Each leaves fewer layers on torch than the one before, and so fewer gradients."""
