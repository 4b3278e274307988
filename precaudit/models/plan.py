"""A plan: which layers run narrow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from precaudit.models.graph import Layer
from precaudit.numerics.formats import FP32, Format
from precaudit.numerics.scheme import Scheme


@dataclass(frozen=True)
class Replacement:
    """Every element of `weight` that equals `old` becomes `new`."""

    weight: str
    old: float
    new: float

    def apply(self, values: Tensor) -> Tensor:
        return values.masked_fill(values == self.old, self.new)


@dataclass(frozen=True)
class Wire:
    """What it takes to impose a plan on one layer of a model that has no graph until it runs.

    Unless it is kept, a layer that `casts` has its FP32 operands made narrow. If it is kept, the
    weights and the layers' results that it `needs` are stored in FP32.
    """

    layer: str
    casts: bool
    needs: tuple[str, ...]


class Product(NamedTuple):
    """A layer whose two operands are quantised, with the scales that calibration gave them.

    An operand without one takes its scales from its own values, as weights and blocks do.
    """

    layer: str
    scales: tuple[float | None, float | None]


@dataclass(frozen=True)
class Plan:
    """Every layer runs in `format`, except that those named in `keep` stay in FP32.

    A narrow layer has its inputs and weights rounded, computes in FP32 and has its outputs
    rounded. So a tensor stays exact only between a kept producer and a kept consumer.
    Unless they are kept, the `products` go a level lower, as `scheme` says.
    With `narrow_sums`, the sums inside a narrow layer are rounded as they grow.
    `structure` has the name and shape of each weight of the model that the plan was made for,
    and `peaks` the largest magnitude that each layer read or wrote then: None if it never ran.
    """

    format: Format
    keep: frozenset[str] = frozenset()
    replacements: tuple[Replacement, ...] = ()
    structure: tuple[tuple[str, tuple[int, ...]], ...] = field(
        default=(), compare=False, repr=False
    )
    wiring: tuple[Wire, ...] = field(default=(), compare=False, repr=False)
    peaks: tuple[tuple[str, float | None], ...] = field(default=(), compare=False, repr=False)
    narrow_sums: bool = False
    scheme: Scheme | None = None
    products: tuple[Product, ...] = field(default=(), repr=False)

    @cached_property
    def quantised(self) -> Mapping[str, tuple[float | None, float | None]]:
        """The scales of each layer that runs in the scheme's format."""
        return {layer: scales for layer, scales in self.products if layer not in self.keep}

    def narrows(self, layer: Layer) -> bool:
        """Whether a layer's tensors take fewer bits than FP32's."""
        return not (layer.fixed or layer.name in self.keep or self.format == FP32)
