"""One recorded all-narrow run, which tells the author's FP32 from the rest.

In an FP32 run, the upcast `x.to(torch.float32)` and the cast back `x.to(dtype)` look the same.
"""

from dataclasses import dataclass, field
from typing import Any

import torch

from precaudit.models.pytorch.emulator import Emulator
from precaudit.models.pytorch.imposer import Args, Function, Keywords, is_number
from precaudit.models.pytorch.nests import floats_in, map_floats
from precaudit.models.pytorch.rules import Rules
from precaudit.numerics.devices import raise_device_fault
from precaudit.numerics.formats import Format


@dataclass
class Survey:
    """What the layers did in `model.half()`. One that is called twice may be both narrow and wide.

    A `mismatched` layer refused a mix of narrow and FP32 operands, and an `unsupported` one has no
    narrow kernel. `numbers` has the plain numbers that each layer was called with. The `spared`
    weights were not rounded.
    """

    narrow: set[str] = field(default_factory=set)
    wide: set[str] = field(default_factory=set)
    mismatched: set[str] = field(default_factory=set)
    unsupported: set[str] = field(default_factory=set)
    numbers: dict[str, set[float]] = field(default_factory=dict)
    spared: frozenset[str] = frozenset()

    def __contains__(self, layer: str) -> bool:
        return layer in self.narrow or layer in self.wide


class Surveyor(Emulator):
    """Fills a survey. Where the real run would stop, this one mends the call and goes on."""

    def __init__(self, rules: Rules, format: Format, survey: Survey) -> None:
        super().__init__(rules, format)
        self._survey = survey

    def perform(self, layer: str, op: str, func: Function, args: Args, kwargs: Keywords) -> Any:
        survey = self._survey
        try:
            result = super().perform(layer, op, func, args, kwargs)
        except (RuntimeError, TypeError) as error:
            raise_device_fault(error)
            result = self._mend(layer, error, op, func, args, kwargs)
        if tensors := floats_in(result) or floats_in(args)[:1]:
            is_narrow = tensors[0].dtype == self.rules.dtype
            (survey.narrow if is_narrow else survey.wide).add(layer)
            survey.numbers.setdefault(layer, set()).update(numbers_in(args, kwargs))
        return result

    def _mend(
        self, layer: str, error: Exception, op: str, func: Function, args: Args, kwargs: Keywords
    ) -> Any:
        if any(tensor.dtype == torch.float32 for tensor in floats_in((args, kwargs))):
            try:
                result = self.run_narrow(op, func, args, kwargs)
            except (RuntimeError, TypeError) as again:
                raise_device_fault(again)
            else:
                self._survey.mismatched.add(layer)
                return result
        result = self.run_wide(op, func, args, kwargs)
        if "overflow" not in str(error):  # a number that does not fit has findings of its own
            self._survey.unsupported.add(layer)
        return map_floats(self.narrowed, result)


def numbers_in(args: Args, kwargs: Keywords) -> list[float]:
    return [value for value in (*args, *kwargs.values()) if is_number(value)]
