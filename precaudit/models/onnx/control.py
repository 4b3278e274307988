"""The operators that run subgraphs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import onnx_ir as ir
import torch
from torch import Tensor

from precaudit.errors import RunError
from precaudit.models.onnx.steps import Block, Step

MAX_TRIPS = 100_000


class Runner(Protocol):
    @property
    def device(self) -> torch.device: ...

    def enter(self, step: Step, body: Block, inputs: Sequence[Any]) -> list[Any]: ...


def _if(run: Runner, step: Step, inputs: list[Any]) -> list[Any]:
    return run.enter(step, step.bodies["then_branch" if inputs[0].item() else "else_branch"], [])


def _loop(run: Runner, step: Step, inputs: list[Any]) -> list[Any]:
    limit, going, *state = [*inputs, None][: max(len(inputs), 2)]
    trips = float("inf") if limit is None else limit.item()
    going = torch.tensor(True, device=run.device) if going is None else going
    rows: list[list[Tensor]] = []
    while len(rows) < trips and going.item():
        trip = torch.tensor(len(rows), device=run.device)
        going, *rest = run.enter(step, step.bodies["body"], [trip, going, *state])
        state = rest[: len(state)]
        rows.append(rest[len(state) :])
    if rows:
        return [*state, *(_stack(step, column, 0) for column in zip(*rows, strict=True))]
    scanned = step.node.attributes["body"].as_graph().outputs[1 + len(state) :]
    return [*state, *(_no_rows(value, run.device) for value in scanned)]


def _scan(run: Runner, step: Step, inputs: list[Any]) -> list[Any]:
    def setting(name: str, index: int) -> int:
        values = step.attributes.get(f"scan_{name}")
        return values[index] if values else 0

    split = len(inputs) - step.attributes["num_scan_inputs"]
    state, rows = inputs[:split], []
    columns = [
        value.unbind(setting("input_axes", k))[:: -1 if setting("input_directions", k) else 1]
        for k, value in enumerate(inputs[split:])
    ]
    for slices in zip(*columns, strict=False):
        results = run.enter(step, step.bodies["body"], [*state, *slices])
        state = results[:split]
        rows.append(results[split:])
    if not rows:
        declared = step.node.attributes["body"].as_graph().outputs[split:]
        return [*state, *(_no_rows(value, run.device) for value in declared)]
    scanned = [
        _stack(
            step, column[:: -1 if setting("output_directions", k) else 1], setting("output_axes", k)
        )
        for k, column in enumerate(zip(*rows, strict=True))
    ]
    return [*state, *scanned]


def _sequence_map(run: Runner, step: Step, inputs: list[Any]) -> list[Any]:
    rows = [
        run.enter(step, step.bodies["body"], [v[k] if isinstance(v, list) else v for v in inputs])
        for k in range(len(inputs[0]))
    ]
    return [[row[k] for row in rows] for k in range(len(step.outputs))]


def _stack(step: Step, column: Sequence[Tensor], axis: int) -> Tensor:
    if len({tensor.shape for tensor in column}) > 1:
        raise RunError(f"{step.name} gave results of different shapes on different trips")
    return torch.stack(list(column), axis)


def _no_rows(declared: ir.Value, device: torch.device) -> Tensor:
    shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
    dtype = ir.tensor_adapters.to_torch_dtype(declared.dtype or ir.DataType.FLOAT)
    return torch.empty([0, *shape], dtype=dtype, device=device)


CONTROL: dict[str, Callable[[Runner, Step, list[Any]], list[Any]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
