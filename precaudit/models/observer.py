"""What a run shows of itself. Only FP32 tensors are shown: no plan affects the others."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from torch import Tensor

from precaudit.numerics.scaling import Axes


class Role(Enum):
    """What a layer does, in terms that every kind of model shares."""

    VIEW = auto()  # renames or reshapes, at no cost
    MOVE = auto()  # rearranges, joins or chooses between values
    PICK = auto()  # reads a part of its input
    CLAMP = auto()  # a maximum, a minimum or a change of sign
    ADD = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    ROOT = auto()
    MATMUL = auto()
    CONVOLUTION = auto()
    SUM = auto()  # a reduction or a pooling that adds
    NORM = auto()
    SOFTMAX = auto()
    EXP = auto()
    LOG = auto()
    PERIODIC = auto()
    COMPARE = auto()
    RANK = auto()
    OTHER = auto()

    @property
    def moves(self) -> bool:
        """Whether the layer does no arithmetic."""
        return self in (Role.VIEW, Role.MOVE, Role.PICK)

    @property
    def exact(self) -> bool:
        """Whether narrow inputs give a result that needs no rounding."""
        return self.moves or self is Role.CLAMP


class Port(NamedTuple):
    """Where a layer reads or writes a tensor. A `fixed` port is FP32 under every plan."""

    tensor: str
    fixed: bool = False


class Operand(NamedTuple):
    """The left (0) or right (1) `side` of a product."""

    layer: str
    side: int
    axes: Axes
    is_weight: bool


class Work(NamedTuple):
    """The sums inside a call: each has `terms`, and may then be averaged or have a root taken."""

    multiply_adds: int = 0
    terms: int = 0
    averages: bool = False
    takes_root: bool = False
    squares: bool = False  # whether each term is squared first
    wide_total: bool = False  # whether the kernel divides, or takes the root, before it rounds


class Call(NamedTuple):
    """One finished call of a layer. A layer in a loop is called many times."""

    layer: str
    op: str
    role: Role
    inputs: Sequence[tuple[Port, Tensor]]
    outputs: Sequence[tuple[Port, Tensor]]
    work: Work = Work()


class Observer:
    """Watches a run, and may swap the tensors that pass. This one does nothing."""

    def read(self, layer: str, port: Port, value: Tensor) -> Tensor:
        """Return what `layer` should see in place of its input `value`."""
        return value

    def multiply(self, operand: Operand, value: Tensor) -> Tensor:
        """Return what a product should take in place of an operand that it has read."""
        return value

    def write(self, layer: str, port: Port, value: Tensor) -> Tensor:
        """Return what later layers should see in place of `layer`'s output `value`."""
        return value

    def ran(self, call: Call) -> None:
        """Learn of a finished call. Its tensors are not to be kept or changed."""
