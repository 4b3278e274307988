"""A prepared graph with its steps and weights, ready to run."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from precaudit.models.model import Output, Outputs, Ranking, Weight
from precaudit.models.observer import Observer
from precaudit.models.onnx.engine import Run
from precaudit.models.onnx.fallback import Fallback
from precaudit.models.onnx.outputs import rankings, tensors_in
from precaudit.models.onnx.runtime import placed, stored_tensors, to_engine
from precaudit.models.onnx.steps import compile_graph
from precaudit.models.plan import Plan
from precaudit.numerics.devices import CPU
from precaudit.numerics.formats import Format
from precaudit.numerics.rounding import round_to
from precaudit.numerics.scaling import Axes, quantise
from precaudit.numerics.scheme import Scheme

_CACHE_BYTES = 1 << 30


class Program:
    def __init__(self, model: ir.Model, format: Format, device: torch.device = CPU) -> None:
        self.model, self._device = model, device
        self._rankings = rankings(model.graph)
        scores = frozenset(name for name, _ in self._rankings.values())
        self.main = compile_graph(model.graph, model.opset_imports, format, spare=scores)
        self.entered: set[int] = set()
        self.fallback = Fallback(model, device)
        self._stored = stored_tensors(model.graph, device)
        self._rounded: dict[str, tuple[object, Tensor]] = {}

    @cached_property
    def weights(self) -> dict[str, Weight]:
        found = {}
        for name, value in self.model.graph.initializers.items():
            if value.dtype == ir.DataType.FLOAT and not value.is_graph_input():
                reader = next((user.name for user in value.consumers()), None)
                if reader or value.is_graph_output():
                    found[name] = Weight(self._stored[name], reader or name)
        return found

    def start(
        self,
        feed: Mapping[str, Any],
        plan: Plan | None = None,
        observer: Observer | None = None,
        flush: bool = False,
        kind: type[Run] = Run,
    ) -> Run:
        """Return a run that has its inputs and weights, and has taken no step."""
        self.fallback.restart()
        values: dict[str, Any] = dict.fromkeys(self.main.inputs)  # None for an absent optional
        values |= self._stored
        values |= {name: placed(to_engine(value), self._device) for name, value in feed.items()}
        run = kind(values, self.fallback, observer=observer, entered=self.entered)
        run.weights = self.weights
        if observer and torch.is_grad_enabled():  # a backward pass keeps every activation
            self.release()
        if plan:
            for replacement in plan.replacements:
                values[replacement.weight] = replacement.apply(values[replacement.weight])
            run.is_narrow = lambda layer: layer not in plan.keep
            run.narrow_sums = plan.narrow_sums
            run.rounder = partial(self._round, plan.format, flush)
            if plan.scheme:
                run.scales = dict(plan.products)
                run.quantiser = partial(self._quantise, plan.scheme, flush)
        return run

    def release(self) -> None:
        """Free the rounded weights, before work that needs the memory."""
        self._rounded.clear()

    def results(self, run: Run) -> list[Any]:
        return [run.values[name] for name in self.main.outputs]

    def outputs(self, run: Run) -> Outputs:
        outputs = {}
        for name in self.main.outputs:
            ranking = None
            if name in self._rankings:
                scores, axis = self._rankings[name]
                ranking = Ranking(run.values[scores], axis)
            for part, value in tensors_in(name, run.values[name]):
                outputs[part] = Output(value, name, ranking)
        return outputs

    def _round(self, format: Format, flush: bool, name: str, value: Tensor) -> Tensor:
        return self._remember(name, value, round_to, format, flush)

    def _quantise(self, scheme: Scheme, flush: bool, name: str, value: Tensor, *how: Any) -> Tensor:
        return self._remember(name, value, _quantised, scheme, flush, *how)

    def _remember(
        self, name: str, value: Tensor, convert: Callable[..., Tensor], *how: object
    ) -> Tensor:
        """Convert a tensor, and keep the result if it is a weight, up to a limit on memory."""
        if name not in self._cacheable or self._stored[name] is not value:
            return convert(value, *how)
        if name not in self._rounded or self._rounded[name][0] != how:
            self._rounded.pop(name, None)  # first, so that its pages are used again
            self._rounded[name] = how, convert(value, *how)
        return self._rounded[name][1]

    @cached_property
    def _cacheable(self) -> set[str]:
        totals = accumulate(weight.value.nbytes for weight in self.weights.values())
        return {
            name for name, total in zip(self.weights, totals, strict=True) if total <= _CACHE_BYTES
        }


def _quantised(
    value: Tensor, scheme: Scheme, flush: bool, axes: Axes, scale: float | None
) -> Tensor:
    return round_to(quantise(value, scheme, axes, scale), scheme.base, flush)
