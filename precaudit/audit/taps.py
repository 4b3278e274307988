"""See the gradient at chosen places of a run, as a random vector of ±1 goes back from its outputs.

Where a tensor `x` has the gradient `g`, `sum((g * (round(x) - x)) ** 2)` estimates the squared
output error that rounding it causes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from precaudit.audit.bench import Bench
from precaudit.models.model import Outputs
from precaudit.models.observer import Observer
from precaudit.models.plan import Replacement
from precaudit.numerics.devices import raise_device_fault

_Place = TypeVar("_Place")


class Taps(Observer, ABC, Generic[_Place]):
    """A squared product with a gradient, times `scale`, is a squared relative output error."""

    def __init__(self) -> None:
        self.scale = 1.0
        self.centred: Set[str] = frozenset()
        """The outputs whose error is wanted with each row's mean taken off."""
        self._anchor = torch.zeros((), requires_grad=True)

    @abstractmethod
    def credit(self, place: _Place, value: Tensor, gradient: Tensor, /) -> Tensor:
        """Take note of a tapped tensor's gradient, and return the one to pass on."""

    def tap(self, place: _Place, value: Tensor) -> Tensor:
        tapped: Tensor = _Tap.apply(value, self._anchor, self, place)  # type: ignore[no-untyped-call]
        return tapped

    def sweep(
        self, bench: Bench, batches: Sequence[int], replacements: Sequence[Replacement], among: int
    ) -> None:
        """Run each batch forward in FP32 and back, as one `among` so many to be averaged."""
        plan = bench.only((), replacements) if replacements else None
        generator = torch.Generator().manual_seed(among)
        for index in bench.progress(batches, "Sweeping layers"):
            with torch.enable_grad():
                self._send_back(bench.model.run(bench.data[index], plan, self), generator, among)

    def _send_back(self, outputs: Outputs, generator: torch.Generator, among: int) -> None:
        """Run the backward pass, with each output weighted by the inverse of its norm."""
        found = {k: x.ranking.scores if x.ranking else x.value for k, x in outputs.items()}
        ends = [x - x.mean(-1, keepdim=True) if k in self.centred else x for k, x in found.items()]
        sized = [(end, _norm(end)) for end in ends if end.requires_grad]
        sized = [(end, norm) for end, norm in sized if norm > 0]
        if not sized:
            return
        least = min(norm for _, norm in sized)
        self.scale = 1 / among / least**2
        # As one number: torch imports SymPy to check the shapes of gradients that it is handed.
        signs = (_coins(end, generator).sub_(0.5).mul_(2 * least / norm) for end, norm in sized)
        total = sum((end * each).sum() for (end, _), each in zip(sized, signs, strict=True))
        try:
            torch.autograd.grad(torch.as_tensor(total), self._anchor, allow_unused=True)
        except RuntimeError as error:
            # An operator without a derivative ends the pass. The layers not reached are measured.
            raise_device_fault(error)


class _Tap(torch.autograd.Function):
    """The identity. It shows the gradient of one use of a tensor, and stores none for a weight."""

    @staticmethod
    def forward(context: Any, value: Tensor, anchor: Tensor, taps: Taps[Any], place: Any) -> Tensor:
        context.save_for_backward(value)
        context.taps, context.place = taps, place
        return value.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient = context.taps.credit(context.place, context.saved_tensors[0], gradient)
        return gradient if context.needs_input_grad[0] else None, None, None, None


def _coins(like: Tensor, generator: torch.Generator) -> Tensor:
    """They are drawn on the CPU, so that every device gets the same."""
    return torch.empty_like(like, device="cpu").bernoulli_(generator=generator).to(like.device)


def _norm(output: Tensor) -> float:
    values = output.detach().nan_to_num(0, 0, 0)
    lowest = values.min() if values.numel() else 0
    if lowest <= -1e4:  # a mask fill is no measure of the output's size
        values = values.where(values > lowest, 0)
    return float(torch.linalg.vector_norm(values, dtype=torch.float64))


def squared_sum(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values)) ** 2
