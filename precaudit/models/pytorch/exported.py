"""A program from `torch.export`, run as the modules that it was traced from."""

import warnings
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_unflatten

from precaudit.inputs import Input
from precaudit.models.pytorch.calling import Caller
from precaudit.numerics.devices import CPU


def module_of_program(program: ExportedProgram) -> nn.Module:
    """Rebuild the hierarchy of modules if torch can, so that layers have their paths."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            module: nn.Module = torch.export.unflatten(program)
        except Exception:  # it cannot rebuild every program, and says so in many ways
            return program.module()
    for part in module.modules():
        if hasattr(part, "_run_with_interpreter"):  # which prints the graph into every error
            vars(part)["_run_with_interpreter"] = False
    return module


class ProgramCaller(Caller):
    """An exported program declares its inputs, and takes them nested as they were traced."""

    def __init__(self, program: ExportedProgram, device: torch.device = CPU) -> None:
        super().__init__(module_of_program(program), device)
        if device != CPU:
            _retarget(self.module, device)
        traced = {n.name: n.meta.get("val") for n in program.graph.nodes if n.op == "placeholder"}
        self._arguments = [
            spec.arg
            for spec in program.graph_signature.input_specs
            if spec.kind.name == "USER_INPUT"
        ]
        self._nesting = program.call_spec.in_spec
        self.inputs = [
            _declared(argument.name, traced[argument.name])
            for argument in self._arguments
            if isinstance(traced.get(argument.name), Tensor)
        ]

    def call(self, feed: Any) -> Any:
        leaves = [feed.get(arg.name, getattr(arg, "value", None)) for arg in self._arguments]
        args, kwargs = tree_unflatten(leaves, self._nesting)
        return self.module(*args, **kwargs)


def _retarget(module: nn.Module, device: torch.device) -> None:
    """Graphs name the device that they were traced on. torch's own pass would alter the user's."""

    def moved(argument: Any) -> Any:
        return device if isinstance(argument, torch.device) else argument

    for part in module.modules():
        graph = getattr(part, "graph", None)
        for node in graph.nodes if isinstance(graph, fx.Graph) else ():
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), moved)
        if isinstance(compiled := getattr(part, "graph_module", part), fx.GraphModule):
            compiled.recompile()


def _declared(name: str, example: Any) -> Input:
    dtype = torch.float32 if example.is_floating_point() else example.dtype
    shape = tuple(size if isinstance(size, int) else None for size in example.shape)
    return Input(name, torch.empty(0, dtype=dtype).numpy().dtype, shape)
