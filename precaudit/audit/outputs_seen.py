"""Refuse a model whose FP32 outputs leave nothing to compare."""

from dataclasses import dataclass, field

from precaudit.errors import InputError
from precaudit.models.model import Outputs


@dataclass
class OutputsSeen:
    """The outputs that are floats, those that were ever not empty, and those that ever held a
    finite number."""

    floats: set[str] = field(default_factory=set)
    filled: dict[str, None] = field(default_factory=dict)
    finite: set[str] = field(default_factory=set)

    def add(self, outputs: Outputs) -> None:
        for name, output in outputs.items():
            if output.value.is_floating_point():
                self.floats.add(name)
            if output.value.numel() and name not in self.finite:
                self.filled[name] = None
                if output.value.isfinite().any():
                    self.finite.add(name)

    def absorb(self, later: "OutputsSeen") -> None:
        self.floats |= later.floats
        self.filled |= later.filled
        self.finite |= later.finite

    def need_numbers(self, model: str) -> None:
        """A NaN that FP32 gives too is no error, so outputs of nothing else would always pass."""
        broken = [name for name in self.filled if name not in self.finite]
        if broken or not self.filled or (self.floats and self.floats.isdisjoint(self.filled)):
            what = f"only NaN or Inf in {broken[0]}" if broken else "only empty outputs"
            raise InputError(
                f"{model} gives {what} in FP32 on this data, so there is nothing to compare. "
                "Check its weights and the data."
            )
