"""Weights without code that can be run: a bare state dict, or a TorchScript file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from torch import Tensor

from precaudit.errors import InputError
from precaudit.inputs import Input
from precaudit.models.model import Weight
from precaudit.models.plan import Plan, Wire
from precaudit.numerics.devices import CPU


class StoredWeights:
    """Implements `Model` as far as an audit of the weights needs."""

    inputs: Sequence[Input] = ()
    folder = None
    device, learnt = CPU, 0
    wiring: tuple[Wire, ...] = ()

    def __init__(
        self, state: Mapping[str, Tensor], name: str, files: Sequence[Path], unrunnable: str
    ) -> None:
        self.name, self.files, self.unrunnable = name, files, unrunnable
        self.modules: Mapping[str, str] = {}
        self.weights = {
            key: Weight(value.detach().cpu().to_dense().float(), key.rpartition(".")[0] or key)
            for key, value in state.items()
            if isinstance(value, Tensor) and value.is_floating_point()
        }
        if not self.weights:
            raise InputError(
                f"{name} holds no float weights to audit, or has them frozen into its code. "
                "Scan model.py:factory --weights FILE."
            )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(self.unrunnable)

    verify = run = run_beside = replay = pins = _refuse

    def alternatives(self) -> Mapping[str, Plan]:
        return {}
