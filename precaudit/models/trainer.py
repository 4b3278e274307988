"""The seam between the audit of gradients and a model with its loss."""

from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple, Protocol, TypeAlias

from torch import Tensor

from precaudit.inputs import Batch
from precaudit.numerics.formats import Format

Watch: TypeAlias = Callable[[str, str, Tensor], None]
"""Is given each layer's name, its operator and each float tensor that it makes."""


class Step(NamedTuple):
    """The FP32 gradient of each weight that the loss reaches, with the loss scale taken out."""

    gradients: Mapping[str, Tensor]
    narrow: Set[str]
    """The weights whose gradients passed through the narrow format."""


class Trainer(Protocol):
    """Equal calls give equal results, and every format draws the same random numbers."""

    @property
    def weights(self) -> Mapping[str, Tensor]:
        """Those that train, in FP32."""

    def step(
        self, batch: Batch, labels: Any, format: Format, scale: float, watch: Watch | None = None
    ) -> Step:
        """Run forward and backward, and update nothing. Raises RunError if a layer refuses."""
