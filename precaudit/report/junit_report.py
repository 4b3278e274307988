"""The JUnit XML report. It has a failure exactly when the command exits with 1."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from precaudit.audit.result import Result
from precaudit.report import facts
from precaudit.report.places import place
from precaudit.report.text import printable
from precaudit.report.verdicts import budget_words, how_far, overall

Case: TypeAlias = tuple[str, bool | None, str]
"""A name, whether it passed, and a message."""


def render(result: Result) -> str:
    """The budget and each gate are a test case. Findings are their output, not cases of their
    own, since a plan that cures them passes."""
    findings = "\n".join(
        printable(
            f"{facts.label(finding)} {place(result, finding.layers)}: {facts.account(finding)} "
            f"See {facts.explanation(finding)}."
        )
        for finding in result.findings
    )
    subject = f"{result.candidate or result.model} {result.options.format}"
    stated = {"verdict": overall(result).words, "assumes": result.options.assumptions}
    return document(result.job, subject, stated, facts.origins(result), _cases(result), findings)


def document(
    job: str,
    subject: str,
    stated: Mapping[str, str],
    origins: facts.Origins,
    cases: Iterable[Case],
    findings: str,
) -> str:
    root = Element("testsuites", name="precaudit")
    suite = _add(root, "testsuite", name=f"precaudit {job} {subject}")
    properties = _add(suite, "properties")
    for name, value in [
        *stated.items(),
        ("versions", origins.versions),
        ("options", origins.options),
        *((f"sha256 {name}", sha256) for name, sha256 in origins.hashes),
    ]:
        _add(properties, "property", name=name, value=value)

    for name, passed, message in cases:
        case = _add(suite, "testcase", classname=f"precaudit.{subject}", name=name)
        if passed is None:
            _add(case, "skipped", message=message)
        elif not passed:
            _add(case, "failure", message=message).text = f"{printable(message)}\n{findings}"
        _add(case, "system-out").text = printable(message)
    _add(suite, "system-out").text = findings

    for counter, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
        for element in (root, suite):
            element.set(counter, str(len(suite.findall(f".//{tag}"))))
    suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _cases(result: Result) -> list[Case]:
    if planned := result.planned:
        noise = " on noise" * result.synthetic
        words = f"{how_far(planned)}{noise}; {budget_words(planned.max_error)}."
        gates = ((gate.name, gate.verdict, gate.message) for gate in result.gates)
        return [("budget", planned.passed, words), *gates]
    errors = [finding.message for finding in result.findings if finding.severity == "error"]
    weights = ("weights", not errors, " ".join(errors) or "No error was found in the weights.")
    return [("budget", None, overall(result).words), weights]


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    """XML 1.0 has no way to write most control characters."""
    return SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
