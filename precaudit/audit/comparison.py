"""Compare narrow outputs with FP32's, a batch at a time."""

import math
from collections.abc import Set
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from precaudit.audit.measurement import Measurement
from precaudit.audit.tally import Tally, View
from precaudit.inputs import Batch
from precaudit.models.graph import Graph, Layer
from precaudit.models.model import Outputs
from precaudit.models.observer import Role
from precaudit.models.plan import Plan


@dataclass(frozen=True)
class Heads:
    """The output tensors that hold logits, and those that hold probabilities."""

    logits: Set[str] = frozenset()
    probabilities: Set[str] = frozenset()

    @classmethod
    def of(cls, graph: Graph) -> "Heads":
        def source(layer: Layer | None) -> Role | None:
            """Look back through reshapes and a bias."""
            seen = set()
            while layer and layer not in seen and (layer.role.moves or layer.role is Role.ADD):
                seen.add(layer)
                producers = list(graph.producers(layer))
                layer = producers[0] if len(producers) == 1 else None
            return layer.role if layer else None

        roles = {name: source(e.producer) for name, e in graph.edges.items() if e.is_output}
        return cls(
            {name for name, role in roles.items() if role is Role.MATMUL},
            {name for name, role in roles.items() if role is Role.SOFTMAX},
        )


class Comparison:
    """Takes pairs of outputs and keeps a few numbers a sample.

    `twin` is another plan that the result holds for too, until a run shows otherwise.
    """

    def __init__(self, heads: Heads, twin: Plan | None = None) -> None:
        self._heads, self.twin = heads, twin
        self._tallies: dict[str, Tally] = {}
        self._faults: dict[str, int] = {}

    @property
    def is_settled(self) -> bool:
        """Whether every output has had a NaN or an Inf, so that no batch could change a figure."""
        return bool(self._tallies) and not any(tally.finite for tally in self._tallies.values())

    def fail(self, index: int, fault: str) -> None:
        self._faults.setdefault(fault, index)
        self.twin = None

    def add(self, index: int, batch: Batch, samples: int, want: Outputs, got: Outputs) -> None:
        if want.keys() != got.keys():
            self.fail(index, "other outputs than in FP32")
        for name in (name for name in want if name in got):
            actual = got[name].value.detach()
            expected = want[name]._replace(value=want[name].value.to(actual.device))
            tally = self._tallies.setdefault(name, Tally())
            if actual.shape != expected.value.shape:
                self.fail(index, f"another shape for {name}")
            elif not actual.numel():
                continue
            elif not expected.value.is_floating_point():
                tally.add_integers(index, expected, actual)
            else:
                logits = "logit" in name.lower() or expected.tensor in self._heads.logits
                ranked = logits or expected.tensor in self._heads.probabilities
                mask = attention_mask(batch, actual)
                if not tally.add_floats(
                    index, samples, expected.value, actual, mask, logits, ranked
                ):
                    self.fail(index, f"NaN or Inf in {name}")

    def absorb(self, later: "Comparison") -> None:
        """Take in a comparison of the batches that follow."""
        self.twin = self.twin and later.twin
        for fault, index in later._faults.items():
            self.fail(index, fault)
        for name, tally in later._tallies.items():
            self._tallies.setdefault(name, Tally()).absorb(tally)

    def result(self) -> Measurement:
        outputs = tuple(tally.result(name) for name, tally in self._tallies.items())
        worst = max((tally.worst_sample() for tally in self._tallies.values()), default=(0, 0))
        batch = next(iter(self._faults.values()), worst[1])
        views = (view for tally in self._tallies.values() for view in tally.views.values())
        spread = max(views, key=lambda view: view.error or 0.0, default=View()).spread
        return Measurement(outputs, tuple(self._faults), batch, spread)


def attention_mask(batch: Batch, output: Tensor) -> Tensor | None:
    """Return which rows of an output of shape [batch, tokens, ...] are not padding."""
    shape = output.shape
    # An encoder-decoder's outputs follow the decoder's mask, even where both have one length.
    for name in sorted(batch, key=lambda name: "decoder" not in name):
        mask = batch[name]
        fits = isinstance(mask, np.ndarray) and len(shape) > 2 and mask.shape == tuple(shape[:2])
        if "mask" in name.lower() and fits and np.isin(mask, (0, 1)).all():
            # In a padding mask, it is the padding that is marked.
            real = torch.from_numpy(mask != ("pad" in name.lower())).to(output.device)
            return real.reshape(-1, 1).expand(-1, math.prod(shape[2:-1])).reshape(-1)
    return None
