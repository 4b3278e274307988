"""Make the model that a plan describes."""

import copy
from collections import OrderedDict
from collections.abc import Mapping
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from precaudit.errors import InputError
from precaudit.models.plan import Plan
from precaudit.models.pytorch.loan import float_weights
from precaudit.models.pytorch.names import is_constant, module_of
from precaudit.models.pytorch.rules import Rules
from precaudit.models.pytorch.scopes import Scope, install
from precaudit.models.pytorch.sentry import sentries


def convert(model: nn.Module, plan: Plan) -> nn.Module:
    """Return a copy of `model` in eval mode that runs as `plan` says."""
    weights = float_weights(model)
    _check_fit(model, {k: w for k, w in weights.items() if w.layout is torch.strided}, plan)
    rules = Rules.of(plan, plan.wiring)
    replaced = rules.replaced(
        {
            r.weight: weights[r.weight].detach().float()
            for r in plan.replacements
            if r.weight in weights
        }
    )
    # Seeding the copy's memo with converted weights spares a second FP32 model.
    memo: dict[int, Any] = {}
    for name, weight in weights.items():
        dtype = torch.float32 if name in rules.stored_wide else rules.dtype
        value = replaced.get(name, weight.detach()).to(dtype, copy=True)
        value = value.float() if name in rules.widened else value
        is_parameter = isinstance(weight, nn.Parameter)
        memo[id(weight)] = nn.Parameter(value, weight.requires_grad) if is_parameter else value
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:  # which deepcopy refuses
                memo.setdefault(id(value), value.detach().clone())
        # An exported program describes its inputs by fake tensors, which cannot be copied.
        if placeholders := vars(module).get("input_placeholders"):
            memo[id(placeholders)] = placeholders
    try:
        converted = copy.deepcopy(model, memo)
    except Exception as error:
        raise InputError(
            f"{type(model).__name__} cannot be copied: {error}. Make copy.deepcopy work on it."
        ) from error
    for module in converted.modules():
        for holder in (vars(module), *vars(module).values()):  # hooks are in dicts
            _rebind(holder, memo)
        module.training = False
    install(converted, sentries(plan, rules))
    return converted


def _check_fit(model: nn.Module, weights: Mapping[str, Tensor], plan: Plan) -> None:
    name, mend = type(model).__name__, "Scan this model to get its own plan."
    if any(isinstance(vars(module).get("forward"), Scope) for module in model.modules()):
        raise InputError(f"{name} has a plan applied already. Give the FP32 original.")
    if (plan.keep or plan.structure) and not plan.wiring:
        raise InputError(f"This plan was not made by a scan of a PyTorch model. {mend}")
    expected = {key: shape for key, shape in plan.structure if not is_constant(key)}
    for key in (*expected, *weights) if plan.wiring else ():
        if key not in weights:
            raise InputError(f"The plan is for a model with '{key}', which {name} lacks. {mend}")
        if key not in expected:
            raise InputError(f"{name} has '{key}', which the plan's model lacks. {mend}")
        if tuple(weights[key].shape) != expected[key]:
            raise InputError(
                f"'{key}' is {list(weights[key].shape)} in {name} and {list(expected[key])} in "
                f"the plan's model. {mend}"
            )
    paths, layers = dict(model.named_modules()), [wire.layer for wire in plan.wiring]
    if stray := [layer for layer in layers if module_of(layer) not in paths]:
        raise InputError(
            f"The plan is for a model with the module '{module_of(stray[0])}', which {name} "
            f"lacks. {mend}"
        )
    is_exported = any(
        isinstance(vars(m).get("graph", vars(m).get("_graph")), torch.fx.Graph)
        for m in paths.values()
    )
    if not is_exported and sum("aten." in layer for layer in layers) > len(layers) / 2:
        raise InputError(f"The plan is for an exported program, and {name} is not one. {mend}")


def _rebind(holder: Any, copies: Mapping[int, Any]) -> None:
    if type(holder) in (dict, OrderedDict, list):
        for key, value in list(enumerate(holder) if type(holder) is list else holder.items()):
            if isinstance(value, FunctionType):
                holder[key] = _rebound(value, copies)


def _rebound(function: FunctionType, copies: Mapping[int, Any]) -> FunctionType:
    """deepcopy shares functions, so a closure over `self` would call the original's modules."""

    def moved(cell: CellType) -> CellType:
        try:
            held = cell.cell_contents
        except ValueError:
            return cell
        is_part = isinstance(held, nn.Module | Tensor | dict | list) and id(held) in copies
        return CellType(copies[id(held)]) if is_part else cell

    cells = tuple(map(moved, function.__closure__ or ()))
    if all(new is old for new, old in zip(cells, function.__closure__ or (), strict=True)):
        return function
    made = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    made.__kwdefaults__ = function.__kwdefaults__
    return made
