"""A small table in plain text. `precaudit formats` uses it, so it imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from precaudit.report.text import printable


@dataclass(frozen=True)
class Table:
    """`sides` has an l or an r for each column. A table without rows is false."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    sides: str

    def __bool__(self) -> bool:
        return bool(self.rows)

    def lines(self) -> list[str]:
        """The header and the rows, in columns."""
        cells = [[*map(printable, row)] for row in (self.header, *self.rows)] if self else []
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        return ["  ".join(map(_padded, row, widths, self.sides)).rstrip() for row in cells]


def _padded(cell: str, width: int, side: str) -> str:
    gap = " " * (width - cell_len(cell))
    return cell + gap if side == "l" else gap + cell
