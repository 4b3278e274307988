"""The Markdown report, sized for a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator

from precaudit.audit.finding import Finding
from precaudit.audit.result import Result
from precaudit.report import facts, tables
from precaudit.report.places import place
from precaudit.report.table import Table
from precaudit.report.text import printable, shorten
from precaudit.report.verdicts import LABELS, Verdict, verdicts

_MOST_FINDINGS, _MOST_ROWS = 10, 10
_LONGEST_TEXT, _LONGEST_CELL = 600, 120
_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&$]|:(?=\S)|(?<=www)\.")
_REFERENCE = re.compile(r"[@#!](?=\w)")  # these notify people and link issues, even if escaped


def render(result: Result) -> str:
    return document(_blocks(result))


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def opening(job: str, passed: bool | None, subject: str, lines: Iterable[Verdict]) -> Iterator[str]:
    yield f"### precaudit {job}: {LABELS[passed]} for {_text(subject)}"
    yield "\n".join(
        f"- {'' if line.passed is None else f'**{LABELS[line.passed]}** '}{_text(line.words)}"
        for line in lines
    )


def details(
    more: Iterable[Table], lines: Iterable[tuple[str, str]], origins: facts.Origins
) -> Iterator[str]:
    yield "<details><summary>Details</summary>"
    yield from map(tabulated, more)
    lines = [*lines, ("Versions", origins.versions), ("Options", origins.options)]
    lines += [("SHA-256", f"{sha256} {name}") for name, sha256 in origins.hashes[: 2 * _MOST_ROWS]]
    yield "\n".join(f"- **{label}:** {_text(words)}" for label, words in lines)
    yield "</details>"


def _blocks(result: Result) -> Iterator[str]:
    subject = f"{result.candidate or result.model} in {result.options.format}"
    yield from opening(result.job, result.passed, subject, verdicts(result))
    yield tabulated(tables.rivals(result))
    yield tabulated(tables.scores(result))
    yield from (_finding(result, finding) for finding in result.findings[:_MOST_FINDINGS])
    if rest := result.findings[_MOST_FINDINGS:]:
        yield f"The HTML and JSON reports have {len(rest):,} more."
    yield tabulated(tables.regions(result, tables.region_groups(result, _MOST_ROWS)))
    if changes := facts.changes(result):
        yield _text(f"The plan changes {'; '.join(changes)}.")
    yield tabulated(tables.figures(result))
    more = [tables.flips(result, _MOST_ROWS), tables.frontier(result)]
    yield from details(more, facts.facts(result), facts.origins(result))


def _finding(result: Result, finding: Finding) -> str:
    where = "" if finding.severity == "note" else f" in {place(result, finding.layers)}"
    command = facts.command(finding)
    account = _text(facts.account(finding).removesuffix(command))
    link = f"`{facts.explanation(finding)}`"
    words = f"**{_text(facts.label(finding))}**{_text(where)} ({link}): {account}"
    return f"{words}\n\n    {printable(command)}" if command else words


def tabulated(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rows = (table.header, *table.rows)
    head, *body = (line([_text(cell.strip(), _LONGEST_CELL) for cell in row]) for row in rows)
    rule = line(["--:" if side == "r" else "---" for side in table.sides])
    return "\n".join([head, rule, *body]) if table else ""


def _text(words: str, most: int = _LONGEST_TEXT) -> str:
    escaped = _SYNTAX.sub(r"\\\g<0>", shorten(printable(words), most))
    escaped = _REFERENCE.sub(r"\g<0>&#8288;", escaped)
    return re.sub(r"^(\d*)([-+#.)])(?=[ #-])", r"\1\\\2", escaped)  # a list or a heading
