"""RNN, GRU and LSTM: torch's fused kernel where a node has that form, and a loop otherwise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import torch
from torch import Tensor

from precaudit.models.matmul import matmul
from precaudit.models.onnx.operators import activation
from precaudit.models.onnx.operators.arguments import ints, require
from precaudit.models.onnx.operators.indexing import reverse_sequence
from precaudit.models.onnx.operators.table import Lowering, lowers

_Activation: TypeAlias = Callable[[Tensor], Tensor]
_State: TypeAlias = Sequence[Tensor]
"""The hidden state, then an LSTM's cell state; each is batch x hidden."""

# Each function, and the parameters that it draws from `activation_alpha` and `activation_beta`.
_ACTIVATIONS: dict[str, tuple[Lowering, tuple[str, ...]]] = {
    "elu": (activation.elu, ("alpha",)),
    "hardsigmoid": (activation.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (activation.leaky_relu, ("alpha",)),
    "relu": (torch.relu, ()),
    "sigmoid": (torch.sigmoid, ()),
    "softplus": (activation.softplus, ()),
    "softsign": (activation.softsign, ()),
    "tanh": (torch.tanh, ()),
}


@dataclass(frozen=True, slots=True)
class _Cell:
    """One direction's weights and settings, with the gates in ONNX's order."""

    input_weight: Tensor
    state_weight: Tensor
    input_bias: Tensor
    state_bias: Tensor
    peepholes: Tensor | None
    activations: tuple[_Activation, ...]
    clip: float | None
    input_forget: bool
    linear_before_reset: bool

    def gate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else x.clamp(-self.clip, self.clip))

    def recur(self, hidden: Tensor, rows: slice = slice(None)) -> Tensor:
        return torch.addmm(self.state_bias[rows], hidden, self.state_weight[rows].T)


def _rnn_step(cell: _Cell, x: Tensor, state: _State) -> _State:
    return [cell.gate(0, x + cell.recur(state[0]))]


def _gru_step(cell: _Cell, x: Tensor, state: _State) -> _State:
    (hidden,) = state
    gates, rest = slice(2 * hidden.shape[1]), slice(2 * hidden.shape[1], None)
    update, reset = cell.gate(0, x[:, gates] + cell.recur(hidden, gates)).chunk(2, 1)
    if cell.linear_before_reset:
        recalled = reset * cell.recur(hidden, rest)
    else:
        recalled = cell.recur(reset * hidden, rest)
    return [(1 - update) * cell.gate(1, x[:, rest] + recalled) + update * hidden]


def _lstm_step(cell: _Cell, x: Tensor, state: _State) -> _State:
    hidden, memory = state
    *gates, candidate = (x + cell.recur(hidden)).chunk(4, 1)

    def opening(gate: int, seen: Tensor) -> Tensor:
        if cell.peepholes is None:
            return cell.gate(0, gates[gate])
        return cell.gate(0, gates[gate] + cell.peepholes.view(3, -1)[gate] * seen)

    write = opening(0, memory)
    keep = 1 - write if cell.input_forget else opening(2, memory)
    memory = keep * memory + write * cell.gate(1, candidate)
    return [opening(1, memory) * cell.activations[2](memory), memory]


@dataclass(frozen=True, slots=True)
class _Kind:
    """What tells RNN, GRU and LSTM apart."""

    step: Callable[[_Cell, Tensor, _State], _State]
    states: int
    activations: tuple[str, ...]
    torch_gate_order: tuple[int, ...]


_KINDS = {
    "RNN": _Kind(_rnn_step, 1, ("tanh",), (0,)),
    "GRU": _Kind(_gru_step, 1, ("sigmoid", "tanh"), (1, 0, 2)),
    "LSTM": _Kind(_lstm_step, 2, ("sigmoid", "tanh", "tanh"), (0, 2, 3, 1)),
}

# torch's kernels, by their activations and by `linear_before_reset`.
_FUSED: dict[tuple[tuple[_Activation, ...], bool], Callable[..., tuple[Tensor, ...]]] = {
    ((torch.relu,), False): torch.rnn_relu,
    ((torch.tanh,), False): torch.rnn_tanh,
    ((torch.sigmoid, torch.tanh), True): torch.gru,
    ((torch.sigmoid, torch.tanh, torch.tanh), False): torch.lstm,
}


def _run(kind: _Kind, cell: _Cell, x: Tensor, state: _State) -> tuple[Tensor, _State]:
    """Return the hidden state at every step of `x`, and the whole state after the last."""
    kernel = _FUSED.get((cell.activations, cell.linear_before_reset))
    if kernel is None or cell.clip is not None or cell.peepholes is not None or cell.input_forget:
        steps = []
        for projected in matmul(x, cell.input_weight.T) + cell.input_bias:
            state = kind.step(cell, projected, state)
            steps.append(state[0])
        return torch.stack(steps), state
    order = kind.torch_gate_order
    weights = [
        torch.cat([weight.chunk(len(order))[gate] for gate in order])
        for weight in (cell.input_weight, cell.state_weight, cell.input_bias, cell.state_bias)
    ]
    initial = [part[None].contiguous() for part in state]
    y, *final = kernel(
        x,
        initial if kind.states > 1 else initial[0],
        weights,
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),  # cuDNN has no backward pass otherwise.
        bidirectional=False,
        batch_first=False,
    )
    return y, [part[0] for part in final]


def _run_ragged(
    kind: _Kind, cell: _Cell, x: Tensor, state: _State, lengths: Tensor
) -> tuple[Tensor, _State]:
    """Run from one sample's end to the next; one that has ended holds its state and gives zeros."""
    pieces = []
    for start, end in pairwise(sorted({0, *ints(lengths)})):
        y, reached = _run(kind, cell, x[start:end], state)
        running = (lengths >= end)[:, None]
        state = [torch.where(running, new, old) for new, old in zip(reached, state, strict=True)]
        pieces.append(torch.where(running, y, 0))
    return torch.cat([*pieces, x.new_zeros(len(x) - end, *state[0].shape)]), state


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> tuple[_Activation, ...]:
    supplies = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[_Activation] = []
    for name in map(str.lower, names):
        require(name in _ACTIVATIONS, "the usual activations")
        function, parameters = _ACTIVATIONS[name]
        require(all(supplies[key] for key in parameters), "activations with stated parameters")
        values = {key: supplies[key].pop(0) for key in parameters}
        functions.append(partial(function, **values) if values else function)
    return tuple(functions)


def _recurrence(kind: _Kind) -> Lowering:
    def lowering(
        x: Tensor,
        input_weight: Tensor,
        state_weight: Tensor,
        bias: Tensor | None = None,
        lengths: Tensor | None = None,
        hidden: Tensor | None = None,
        memory: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Tensor, ...]:
        if layout:
            x, hidden, memory = x.transpose(0, 1), _batch_second(hidden), _batch_second(memory)
        (directions, rows, size), (steps, batch, _) = state_weight.shape, x.shape
        if bias is None:
            bias = x.new_zeros(directions, 2 * rows)
        if lengths is None:
            lengths = torch.full([batch], steps, device=x.device)
        require(((lengths > 0) & (lengths <= steps)).all(), "sequences of at least one step")
        names = activations or kind.activations * directions
        functions, each = (
            _activations(names, activation_alpha, activation_beta),
            len(kind.activations),
        )

        results = []
        for side in range(directions):
            cell = _Cell(
                input_weight[side],
                state_weight[side],
                bias[side, :rows],
                bias[side, rows:],
                None if peepholes is None else peepholes[side],
                functions[side * each : (side + 1) * each],
                clip,
                bool(input_forget),
                bool(linear_before_reset),
            )
            given = (hidden, memory)[: kind.states]
            state: _State = [x.new_zeros(batch, size) if s is None else s[side] for s in given]
            backwards = side == 1 or direction == "reverse"
            source = reverse_sequence(x, lengths) if backwards else x
            y, state = _run_ragged(kind, cell, source, state, lengths)
            results.append((reverse_sequence(y, lengths) if backwards else y, *state))

        y, *final = (torch.stack(parts, -3) for parts in zip(*results, strict=True))
        return tuple(part.movedim(-2, 0) for part in (y, *final)) if layout else (y, *final)

    return lowering


def _batch_second(state: Tensor | None) -> Tensor | None:
    return None if state is None else state.transpose(0, 1)


for _name, _kind in _KINDS.items():
    lowers(_name)(_recurrence(_kind))
