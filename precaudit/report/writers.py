"""Every form that --report writes, by the file's suffix."""

from collections.abc import Callable, Mapping
from pathlib import Path

from precaudit.audit.result import Result
from precaudit.report import csv_report, html_report, json_report, junit_report, markdown_report

WRITERS: Mapping[str, Callable[[Result], str]] = {
    ".html": html_report.render,
    ".json": json_report.render,
    ".csv": csv_report.render,
    ".md": markdown_report.render,
    ".xml": junit_report.render,
}


def write_report(result: Result, suffix: str, path: Path) -> None:
    save(WRITERS[suffix.lower()](result), path)


def save(text: str, path: Path) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
