"""The user's loss, called as it was written."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor, nn

from precaudit.errors import InputError, first_line
from precaudit.models.pytorch.nests import map_floats
from precaudit.models.pytorch.outputs import outputs_in

_FORMS = "loss(outputs), loss(outputs, labels) or loss(outputs, labels, inputs)"
_OPTIONAL_LABELS = ("label", "labels", "target", "targets", "y")
_MOST_DESCRIBED = 4


class Loss:
    """It gets as many of outputs, labels and inputs as it requires, with the outputs in FP32."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        if not callable(function) or isinstance(function, type):
            raise InputError(f"The loss {self.name} is no function or instance. Give {_FORMS}.")
        self._function, self._takes = function, _arity(function, self.name)

    @property
    def takes_labels(self) -> bool:
        return self._takes > 1

    def __call__(self, outputs: Any, labels: Any, inputs: Mapping[str, Any]) -> Tensor:
        given = (_in_fp32(outputs), copy.deepcopy(labels), inputs)[: self._takes]
        try:
            value = self._function(*given)
        except (Exception, SystemExit) as error:  # An exit with 0 must not pass for a safe scale.
            cause = first_line(error).rstrip(".")
            lacks = self.takes_labels and labels is None
            raise InputError(
                f"The loss {self.name} raised {type(error).__name__}: {cause}. It was given "
                f"{' and '.join(map(_outline, given[:2], ('outputs', 'labels')))}. "
                + ("Give labels with --labels, or in the data." if lacks else "Mend it to fit.")
            ) from error
        if not (isinstance(value, Tensor) and value.numel() == 1):
            raise InputError(
                f"The loss {self.name} returned {_outline(value, 'a result')}. Return a tensor "
                "that holds one number, as .mean() does."
            )
        if not value.requires_grad:
            raise InputError(
                f"The loss {self.name} has no gradient. Compute it from the outputs with torch, "
                "without argmax, detach, item or no_grad."
            )
        return value


def _arity(function: Callable[..., Any], name: str) -> int:
    try:
        signature = inspect.signature(
            function.forward if isinstance(function, nn.Module) else function
        )
    except ValueError:  # a built-in, such as torch.mean
        return 1
    slots = [p for p in signature.parameters.values() if p.kind <= p.VAR_POSITIONAL]
    arity = max(sum(p.default is p.empty for p in slots), 1)
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in slots)
    if is_variadic or (arity == 1 and slots[1:] and slots[1].name in _OPTIONAL_LABELS):
        arity = max(arity - is_variadic, 2)
    try:
        signature.bind(*range(min(arity, 3)))
    except TypeError as error:
        raise InputError(f"The loss is {name}{signature}. Write it as {_FORMS}.") from error
    return arity


def _in_fp32(outputs: Any) -> Any:
    if is_dataclass(outputs) and not isinstance(outputs, dict):
        outputs = copy.copy(outputs)
        vars(outputs).update(map_floats(Tensor.float, vars(outputs)))
    return map_floats(Tensor.float, outputs)


def _outline(value: Any, name: str) -> str:
    if isinstance(value, Tensor):
        return f"{name} as {str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    if value is None or isinstance(value, int | float):
        return f"no {name.removeprefix('a ')}" if value is None else f"the plain number {value:g}"
    members = [_outline(tensor, key) for key, tensor in outputs_in(value)][:_MOST_DESCRIBED]
    return f"{name} as a {type(value).__name__} ({', '.join(members)})"
