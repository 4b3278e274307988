"""The pieces that every view in the terminal is made of."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from precaudit.report.table import Table
from precaudit.report.text import printable
from precaudit.report.verdicts import LABELS, Verdict

Sections: TypeAlias = Sequence[Iterable[Text]]

LABEL = 13
_LEAST_WIDTH = 40


@dataclass(frozen=True)
class Screen:
    """Names fold to the width, which is known only once a console prints."""

    sections: Callable[[int], Sections]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        sections = self.sections(max(options.max_width, _LEAST_WIDTH))
        shown = [lines for section in sections if (lines := list(section))]
        yield Text("\n").join([line for lines in shown for line in (Text(), *lines)][1:])


def hanging(
    label: Text, words: str, width: int, style: str = "", indent: int | None = None
) -> Iterator[Text]:
    """Wrap words beside a label. Later lines begin at `indent`, or else below the first word."""
    first, later = " " * len(label), " " * (len(label) if indent is None else indent)
    lines = textwrap.wrap(
        printable(words),
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )
    for index, line in enumerate(lines):
        yield Text(line, style) if index else Text.assemble(label, (line[len(label) :], style))


def tabulated(table: Table) -> Iterator[Text]:
    return (Text(line, "" if index else "bold") for index, line in enumerate(table.lines()))


def labelled(
    lines: Iterable[tuple[str, str]], width: int, written: Sequence[Path] = ()
) -> Iterator[Text]:
    for label, words in (*lines, ("Wrote", ", ".join(map(str, written)))):
        yield from hanging(Text(label.ljust(LABEL), "dim"), words, width)


def headlines(verdicts: Iterable[Verdict], width: int, is_judged: bool = True) -> Iterator[Text]:
    for line in verdicts:
        if line.passed is None:
            label = Text(" " * 6 if is_judged else f"{LABELS[None]}  ", "bold yellow")
        else:
            label = Text(f"{LABELS[line.passed]}  ", "bold green" if line.passed else "bold red")
        yield from hanging(label, line.words, width, "bold")
