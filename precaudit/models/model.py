"""The seam between the audit and every kind of model."""

from collections.abc import Callable, Mapping, Sequence, Set
from enum import Enum
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import torch
from torch import Tensor

from precaudit.inputs import Batch, Input
from precaudit.models.graph import Graph
from precaudit.models.observer import Observer
from precaudit.models.plan import Plan, Wire


class Ranking(NamedTuple):
    """The scores that an output of indices ranks along `axis`."""

    scores: Tensor
    axis: int


class Output(NamedTuple):
    """One output of a run, and the name that its tensor has in the graph."""

    value: Tensor
    tensor: str
    ranking: Ranking | None = None


Outputs: TypeAlias = Mapping[str, Output]

Replay: TypeAlias = Callable[[Set[str], bool], Outputs]
"""Runs one batch with only the given layers narrow, flushing subnormals if told to."""


class Weight(NamedTuple):
    """An FP32 parameter or constant, and the first layer that reads it."""

    value: Tensor
    layer: str


class Pin(Enum):
    """Why a layer stays in FP32 whatever is measured."""

    SHAPE = "computes a shape or an index"
    AUTHOR = "FP32 by the author's choice"
    UNENTERED = "never entered in calibration"
    MISMATCH = "hands FP32 to a narrow layer"
    NO_KERNEL = "has no narrow kernel"


class Model(Protocol):
    """A model that can be run in FP32 or under a plan. Equal calls give equal results."""

    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> Sequence[Input]: ...

    @property
    def files(self) -> Sequence[Path]:
        """Every file that the model was read from."""

    @property
    def folder(self) -> Path | None:
        """Where its tokenizer or image settings may lie."""

    @property
    def unrunnable(self) -> str | None:
        """What more it would take to run the model, if only its weights are known."""

    @property
    def device(self) -> torch.device:
        """Where it runs, and where the tensors that it shows and returns are."""

    @property
    def learnt(self) -> int:
        """A count that grows whenever a watched FP32 run shows the model more of itself."""

    @property
    def weights(self) -> Mapping[str, Weight]: ...

    @property
    def modules(self) -> Mapping[str, str]:
        """The path of the module that each layer belongs to, where the model says."""

    @property
    def wiring(self) -> tuple[Wire, ...]:
        """What a plan must carry to be imposed later, without data. A graph file needs none."""

    def verify(self, batch: Batch) -> Sequence[str]:
        """Make sure that `run` gives the model's true FP32 outputs, before any other run.

        Returns notes for the user. Raises InputError if the model cannot run the batch.
        """

    def run(
        self,
        batch: Batch,
        plan: Plan | None = None,
        observer: Observer | None = None,
        flush: bool = False,
    ) -> Outputs:
        """Run a batch, in FP32 if there is no plan. Raises RunError if a layer refuses.

        Autograd follows the run from any tensor that the observer gives a gradient.
        """

    def run_beside(self, batch: Batch, plan: Plan, twin: Plan, flush: bool) -> tuple[Outputs, bool]:
        """Run a plan, and tell if one that differs only in its replacements is sure to give the
        same outputs. That takes far less than a second run."""

    def replay(self, batch: Batch, plan: Plan) -> Replay:
        """Prepare to run a batch many times, with the format and replacements of `plan`."""

    def pins(self, graph: Graph) -> Mapping[str, Pin]:
        """Name the layers that the model's structure keeps in FP32, given what ran."""

    def alternatives(self) -> Mapping[str, Plan]:
        """Other ways in which users narrow this model, each under a label, to be measured too."""


@runtime_checkable
class Writable(Protocol):
    """A model whose mixed form is a file."""

    @property
    def unwritable(self) -> str | None:
        """Why no file can be written in the format that it was opened for."""

    def write(self, path: Path, plan: Plan, graph: Graph) -> None:
        """Save the model that `plan` describes. `graph` tells which of its tensors are FP32."""


def data_file(path: Path) -> Path:
    """Where a model too large for one file keeps its weights."""
    return path.with_name(f"{path.name}.data")


def structure_of(model: Model) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """What identifies a model to a plan. It survives retraining."""
    return tuple((name, tuple(weight.value.shape)) for name, weight in model.weights.items())
