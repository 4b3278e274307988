"""Find the weights that a module's own `half` or `_apply` leaves in FP32."""

import copy
from typing import Any

import torch
from torch import nn

from precaudit.models.plan import Wire
from precaudit.models.pytorch.loan import float_weights
from precaudit.models.pytorch.names import SPARED, WIDENED

_INEXACT = 1 / 3


def spared_weights(model: nn.Module, dtype: torch.dtype) -> tuple[Wire, ...]:
    """Convert a copy whose weights are one number each, which shows whether they were rounded."""
    method = "half" if dtype == torch.float16 else "bfloat16"
    if not any(_overrides(module, "_apply", method) for module in model.modules()):
        return ()
    weights = float_weights(model)
    memo: dict[int, Any] = {}
    for weight in weights.values():
        value = torch.full((1,) * weight.ndim, _INEXACT, dtype=torch.float32)
        memo[id(weight)] = nn.Parameter(value) if isinstance(weight, nn.Parameter) else value
    stand_ins = set(map(id, memo.values()))
    try:
        probe = copy.deepcopy(model, memo)
        if not stand_ins.issuperset(map(id, float_weights(probe).values())):
            return ()  # a `__deepcopy__` that shares a part would get the user's own converted
        getattr(probe, method)()
    except Exception:  # it may need the real weights, and is then taken to convert them all
        return ()
    rounded = torch.tensor(_INEXACT, dtype=dtype).item()
    found: dict[str, list[str]] = {}
    for name, value in float_weights(probe).items():
        if name in weights and value.dtype == torch.float32:
            found.setdefault(WIDENED if (value == rounded).all() else SPARED, []).append(name)
    return tuple(Wire(kind, False, tuple(names)) for kind, names in found.items())


def _overrides(module: nn.Module, *methods: str) -> bool:
    return any(getattr(type(module), name) is not getattr(nn.Module, name) for name in methods)
