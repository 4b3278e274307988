"""Show a run to an observer, and note in the ledger what it reveals."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from precaudit.models.observer import Call, Observer, Operand, Port, Work
from precaudit.models.pytorch.backward import Differentiable
from precaudit.models.pytorch.constants import (
    extreme_number,
    follows_type,
    has_extreme,
    without_extremes,
)
from precaudit.models.pytorch.imposer import Args, Function, Keywords
from precaudit.models.pytorch.ledger import Ledger
from precaudit.models.pytorch.names import INPUT, constant_of, limit_of
from precaudit.models.pytorch.nests import floats_in, map_floats, tensors_in
from precaudit.models.pytorch.operators import CASTS, NUMBER_READERS, destination, role_of
from precaudit.models.pytorch.products import map_operands
from precaudit.models.pytorch.rules import Rules
from precaudit.models.pytorch.survey import numbers_in
from precaudit.models.pytorch.work import work_of
from precaudit.numerics.formats import Format
from precaudit.numerics.scaling import Axes

_Shown: TypeAlias = list[tuple[Port, Tensor]]


@dataclass
class _Memory:
    """What a tensor and its views share: their name, and the layer or weight that made them.

    `follows_type` marks a constant such as `finfo(x.dtype).min`, and what it has been added to.
    """

    name: str
    maker: str
    follows_type: bool = False


class Watcher(Differentiable):
    """`survey` records an all-narrow run of this batch, and is called if a new layer appears."""

    def __init__(
        self,
        rules: Rules,
        format: Format,
        flush: bool,
        observer: Observer,
        ledger: Ledger,
        weights: Mapping[str, Tensor],
        survey: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(rules, format, flush)
        self._observer, self._ledger, self._weights = observer, ledger, weights
        self._survey = survey
        # Showing a tensor takes copies, which are wasted on a hook that does nothing.
        self._hooks = {
            hook
            for hook in ("multiply", "ran", "read", "write")
            if getattr(type(observer), hook) is not getattr(Observer, hook)
        }
        self._shows_calls = bool(self._hooks & {"ran", "read"}) or rules.dtype == torch.float32
        self._memories: MutableMapping[Tensor, _Memory] = WeakIdKeyDictionary()
        for name, weight in weights.items():
            self._memories[weight] = _Memory(name, name)

    def name_of(self, tensor: Tensor) -> str:
        """Name an output, which may be a part that was cut from a tensor after the run."""
        whole = tensor._base
        relatives = (m for x, m in self._memories.items() if x is whole or x._base is whole)
        memory = self._memories.get(tensor) or (None if whole is None else next(relatives, None))
        return memory.name if memory else ""

    def enter(self, path: str) -> None:
        super().enter(path)
        self._ledger.entered.add(path)

    def pass_through(self, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        result = super().pass_through(op, func, args, kwargs)
        if results := floats_in(result):
            sources = floats_in((args, kwargs))
            sources = sources if op == "broadcast_tensors" else sources[:1] * len(results)
            for source, tensor in zip(sources, results, strict=False):
                if tensor is not source and (memory := self._memories.get(source)):
                    shared = op == "get" or op == "detach" or tensor._base is not None
                    self._memories[tensor] = memory if shared else replace(memory)
        return result

    def perform(self, layer: str, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        if torch._C._are_functorch_transforms_active():  # as in vmap, whose values cannot be read
            return super().perform(layer, op, func, args, kwargs)
        target = destination(op, args, kwargs)
        # These take only a type or a shape from a tensor.
        is_template = op.endswith("_like") or op.startswith("new")
        read = [] if is_template else floats_in(args[:1] if op in CASTS else (args, kwargs))
        if read:
            self._meet(layer)
        weights: dict[int, bool] = {}
        if "multiply" in self._hooks:
            map_operands(partial(self._find_weight, weights), op, args, kwargs)
        args, kwargs, inputs, memories = self._show_inputs(layer, op, args, kwargs, len(read))
        if weights:
            args, kwargs = map_operands(partial(self._multiply, layer, weights), op, args, kwargs)
        result = super().perform(layer, op, func, args, kwargs)
        written = result if target is None else destination(op, args, kwargs)
        if not floats_in(written) and not (read and (tensors_in(result) or op in NUMBER_READERS)):
            return result
        self._meet(layer)
        numbers = numbers_in(args, kwargs)
        has_limit = follows_type(layer, numbers, self._ledger.survey)
        typed = has_limit or any(memory.follows_type for memory in memories)
        written, outputs = self._show_outputs(layer, written, typed)
        if target is None:
            result = written
        else:
            result = None if result is None else target
            self._write_back(layer, target, written, outputs)
        work = work_of(op, [x for _, x in inputs], outputs[0][1]) if outputs else Work()
        if inputs or outputs:
            if floats_in(written) and not outputs:  # the author's own cast to another float type
                inputs = [(Port(port.tensor, fixed=True), value) for port, value in inputs]
            inputs += self._constant(layer, op, numbers)
            call = Call(layer, op, role_of(op), inputs, outputs, work)
            self._note(call, target, result, has_limit)
            self._observer.ran(call)
        return result

    def _show_inputs(
        self, layer: str, op: str, args: Args, kwargs: Keywords, count: int
    ) -> tuple[Args, Keywords, _Shown, list[_Memory]]:
        """Return the arguments once the observer has read their first `count` floats, and what it
        was shown of them."""
        target = destination(op, args, kwargs)
        inputs: _Shown = []
        memories: list[_Memory] = []

        def show_input(tensor: Tensor) -> Tensor:
            if len(memories) == count:
                return tensor
            memories.append(memory := self._memory(tensor, f"{layer} input {len(memories)}", op))
            if not self._is_shown(tensor):
                return tensor
            if not self._shows_calls:
                return tensor.clone() if tensor is target else tensor
            port = Port(memory.name, self._reads_fixed(layer, memory))
            seen = tensor
            if self.records or "read" in self._hooks:
                # The observer and the backward pass may keep it.
                copies = memory.maker in self._ledger.overwritten
                seen = self._swap(partial(self._observer.read, layer, port), tensor, memory, copies)
            if tensor is not target:
                inputs.append((port, self._shown(seen, memory)))
                return seen
            # The observer learns of the call afterwards, and may keep what it reads or writes.
            inputs.append(
                (port, self._shown(seen.clone() if "ran" in self._hooks else seen, memory))
            )
            return seen.clone() if self.records or self._hooks & {"read", "write"} else seen

        return map_floats(show_input, args), map_floats(show_input, kwargs), inputs, memories

    def _show_outputs(self, layer: str, written: Any, typed: bool) -> tuple[Any, _Shown]:
        """Return what a call wrote once the observer has had it, and what it was shown."""
        outputs: _Shown = []
        may_be_kept = self.records or "write" in self._hooks

        def show_output(tensor: Tensor) -> Tensor:
            name = f"{layer}[{len(outputs)}]" if outputs else layer
            memory = _Memory(name, layer, typed and has_extreme(tensor))
            if self._is_shown(tensor):
                port = Port(name, layer in self._ledger.survey.wide)
                if may_be_kept:
                    tensor = self._swap(partial(self._observer.write, layer, port), tensor, memory)
                outputs.append((port, self._shown(tensor, memory)))
            if tensor in self._memories:  # a cast that changes nothing returns its operand
                tensor = tensor.view_as(tensor)
            if may_be_kept and layer in self._ledger.overwritten:
                tensor = tensor.clone()
            self._memories[tensor] = memory
            return tensor

        return map_floats(show_output, written), outputs

    def _find_weight(self, found: dict[int, bool], side: int, axes: Axes, tensor: Tensor) -> Tensor:
        found[side] = tensor in self._memories and self._memories[tensor].maker in self._weights
        return tensor

    def _multiply(
        self, layer: str, weights: Mapping[int, bool], side: int, axes: Axes, tensor: Tensor
    ) -> Tensor:
        if tensor.dtype != torch.float32 or tensor.layout is not torch.strided:
            return tensor
        return self._observer.multiply(Operand(layer, side, axes, weights[side]), tensor)

    def _meet(self, layer: str) -> None:
        if layer not in self._ledger.survey and layer not in self._ledger.seen and self._survey:
            survey, self._survey = self._survey, None
            survey()

    def _memory(self, tensor: Tensor, fallback: str, op: str) -> _Memory:
        """A tensor from nowhere is an input of the model, or one that it keeps unregistered."""
        if op == INPUT:
            return _Memory(fallback.partition("#")[2].partition(" ")[0], "")
        return self._memories.get(tensor) or _Memory(fallback, "")

    def _is_shown(self, tensor: Tensor) -> bool:
        narrow = tensor.dtype == self.rules.dtype and bool(self.rules.narrow or not self.rules.keep)
        return (tensor.dtype == torch.float32 or narrow) and tensor.layout is torch.strided

    def _reads_fixed(self, layer: str, memory: _Memory) -> bool:
        """Even the author's FP32 layer gets its weights rounded, unless the plan keeps it."""
        survey = self._ledger.survey
        wide = layer in survey.wide and layer not in survey.narrow
        return wide and (memory.maker not in self._weights or memory.maker in survey.spared)

    def _swap(
        self,
        hook: Callable[[Tensor], Tensor],
        tensor: Tensor,
        memory: _Memory,
        copies: bool = False,
    ) -> Tensor:
        followed = self.records and memory.maker not in self._weights
        value = (tensor if followed else tensor.detach()).float()
        if copies or (self.records and tensor.is_inference()):
            value = value.clone()
        seen = hook(value)
        return tensor if seen is value and not self.records else seen.to(tensor.dtype)

    def _shown(self, tensor: Tensor, memory: _Memory) -> Tensor:
        """A narrow run has its own type's limit where FP32 has 3.4e38, so that is no overflow."""
        if not self._shows_calls:
            return tensor
        return without_extremes(tensor) if memory.follows_type else tensor.float()

    def _write_back(self, layer: str, target: Tensor, written: Tensor, outputs: _Shown) -> None:
        try:
            target.copy_(written)
        except RuntimeError:  # autograd cannot follow a write into a leaf or a part of a split
            target.data.copy_(written.detach())
        whole = target if target._base is None else target._base
        memory = self._memories.get(target) or self._memories.setdefault(whole, _Memory(layer, ""))
        self._memories[target] = memory
        self._ledger.overwritten.add(memory.maker)
        memory.name = layer
        memory.follows_type |= self._memories[written].follows_type
        if outputs and whole.numel() > target.numel():  # later layers read the rest by this name
            outputs[0] = outputs[0][0], self._shown(whole, memory)

    def _constant(self, layer: str, op: str, numbers: list[float]) -> _Shown:
        """Show a call's extreme number as a weight, which a plan can then replace."""
        number = extreme_number(layer, op, numbers, self._ledger.survey, self.format)
        if number is None:
            return []
        known = self._ledger.constants.setdefault(layer, number)
        return [(Port(constant_of(layer)), torch.tensor(float(known)))]

    def _note(self, call: Call, target: Tensor | None, result: Any, has_limit: bool) -> None:
        ledger, ports = self._ledger, [port for port, _ in (*call.inputs, *call.outputs)]
        ledger.seen.add(call.layer)
        if not all(port.fixed for port in ports):
            needs = ledger.needs.setdefault(call.layer, {})
            for name in (port.tensor for port, _ in call.inputs):
                if name in self._weights or name == constant_of(call.layer):
                    needs[name] = None
            if target is not None and (maker := self._memories[target].maker):
                needs[maker] = None
            if has_limit:
                needs[limit_of(call.layer)] = None
        whole = [x for x in tensors_in(result) if not x.is_floating_point()]
        if call.op in ("int", "long") or (
            call.op in CASTS and whole and whole[0].dtype != torch.bool
        ):
            ledger.indexers.add(call.layer)
