"""The axes of the two operands of each kind of product, for every kind of model alike."""

from typing import TypeAlias

from precaudit.numerics.scaling import Axes

Pair: TypeAlias = tuple[Axes, Axes]

CONVOLUTION: Pair = Axes(1), Axes(1, channel=0)
TRANSPOSED_CONVOLUTION: Pair = Axes(1), Axes(0, channel=1)


def matrices(left_is_transposed: bool = False, right_is_transposed: bool = False) -> Pair:
    rows, columns = Axes(-1, channel=-2), Axes(-2, channel=-1)
    return columns if left_is_transposed else rows, rows if right_is_transposed else columns


def einsum(equation: str) -> Pair | None:
    """Return None unless the equation sums a product of two operands."""
    sources, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = sources.split(",")
    if len(terms) != 2:
        return None
    left, right = terms
    summed = [x for x in left if x != "." and x in right and not (arrow and x in result)]
    if not summed:
        return None
    return _axes(left, right, summed[-1]), _axes(right, left, summed[-1])


def fitted(axes: Axes, rank: int) -> Axes:
    """A vector is summed along its one axis."""
    return axes if rank > 1 else Axes(0)


def _axes(term: str, other: str, summed: str) -> Axes:
    own = [x for x in term if x != "." and x not in other]
    return Axes(_axis(term, summed), _axis(term, own[-1]) if own else None)


def _axis(term: str, letter: str) -> int:
    index = term.index(letter)
    return index - len(term) if "." in term[:index] else index
