"""The terminal's view: the verdict, the causes, the plan and its figures, on about one screen."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from precaudit.audit.finding import Finding
from precaudit.audit.result import Result
from precaudit.report import facts, tables
from precaudit.report.folding import abridge
from precaudit.report.places import kept_modules, place
from precaudit.report.screen import LABEL, Screen, Sections, hanging, headlines, labelled, tabulated
from precaudit.report.table import Table
from precaudit.report.text import printable
from precaudit.report.verdicts import verdicts

_COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "dim"}
_MOST_FINDINGS = 5
_MOST_REGIONS = 4
_MOST_FLIPS = 5
_ARROW = "  --> "
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def render(result: Result, written: Sequence[Path] = ()) -> RenderableType:
    return Screen(partial(_sections, result, written))


def _sections(result: Result, written: Sequence[Path], width: int) -> Sections:
    figures, cost = list(tabulated(tables.figures(result))), []
    if any(len(line) > width for line in figures):
        figures, cost = list(tabulated(tables.accuracy(result))), [("Speed-up", facts.cost(result))]
    return [
        headlines(verdicts(result), width, is_judged=result.planned is not None),
        tabulated(tables.rivals(result)),
        _findings(result, width),
        _keep_list(result, width),
        figures,
        tabulated(tables.flips(result, _MOST_FLIPS)),
        labelled([*cost, *facts.facts(result, width - LABEL)], width, written),
    ]


def _findings(result: Result, width: int) -> Iterator[Text]:
    shown, rest = result.findings[:_MOST_FINDINGS], result.findings[_MOST_FINDINGS:]
    for finding in shown:
        yield from _finding(result, finding, width)
    labels = ", ".join(dict.fromkeys(map(facts.label, rest)))
    more = f"{len(rest)} more with --report: {labels}. " if rest else ""
    if rest or any(finding.severity != "note" for finding in shown):
        words = f"{more}See {facts.explanation(shown[0])}."
        yield from hanging(Text(), words, width, "dim")


def _finding(result: Result, finding: Finding, width: int) -> Iterator[Text]:
    label = Text(f"{printable(facts.label(finding))} ", _COLOURS[finding.severity])
    account, command = facts.account(finding), facts.command(finding)
    account = account.removesuffix(command)
    if finding.severity == "note" or not finding.layers:
        style = "dim" if finding.severity == "note" else ""
        yield from hanging(label, account, width, style, indent=2)
    else:
        yield from _headline(result, label, finding.layers, width)
        yield from hanging(Text("  "), account, width)
    yield from _command(command, width)


def _headline(result: Result, label: Text, layers: Sequence[str], width: int) -> Iterator[Text]:
    beside, below = (place(result, layers, width - taken) for taken in (len(label), len(_ARROW)))
    if below.startswith(beside):
        yield Text.assemble(label, (beside, "bold"))
    else:
        yield label
        yield Text.assemble((_ARROW, "dim"), (below, "bold"))


def _command(command: str, width: int) -> Iterator[Text]:
    """Break it only as a shell allows, so that it can be pasted."""
    line = ""
    for word in _SHELL_WORD.findall(printable(command)):
        if line and len(line) + len(word) + 7 > width:
            yield Text(f"   {line} \\", "bold")
            line = ""
        line += f" {word}"
    if line:
        yield Text(f"   {line}", "bold")


def _keep_list(result: Result, width: int) -> Iterator[Text]:
    groups = tables.region_groups(result, _MOST_REGIONS)
    if modules := kept_modules(result):
        names = abridge(map(printable, modules), width - LABEL)
        yield from labelled([("Modules", names)], width)
    full = tables.regions(result, groups)
    lines = list(tabulated(Table(full.header[:-1], [r[:-1] for r in full.rows], full.sides[:-1])))
    room = width - len(lines[0]) - 2 if lines else 0
    if all(len(row[-1]) <= room for row in full.rows):
        yield from tabulated(full)
    else:
        yield lines[0]
        for line, group in zip(lines[1:], groups, strict=True):
            layers = tables.layers_of(group)
            yield line
            yield Text(f"  {place(result, layers, width - 2)}", "dim")
    if changes := facts.changes(result, width // 2):
        yield from hanging(Text(), f"It changes {'; '.join(changes)}.", width)
