import ast
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from precaudit.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    ("page", "codes"),
    [
        ("README.md", [0, 0, 1, 0, 0, 0, 0]),
        ("docs/fp8.md", [0, 0]),
        ("docs/formats.md", [0, 0]),
        ("docs/gradients.md", [0]),
        ("docs/scaling.md", [0]),
        ("docs/pytorch.md", [0]),
    ],
)
def test_the_commands_that_need_no_other_files_do_what_the_page_says(
    tmp_path, monkeypatch, page, codes
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_models").symlink_to(ROOT / "sample_models")
    text = (ROOT / page).read_text("utf-8").replace("\\\n", "")
    lines = re.findall(r"(?<!`)precaudit (\w+ sample_models/.*|formats.*)", text)

    assert [CliRunner().invoke(main, shlex.split(line)).exit_code for line in lines] == codes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_every_option_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    parameters = (each for command in main.commands.values() for each in command.params)
    flags = {flag for each in parameters for flag in each.opts if flag.startswith("--")}
    assert flags <= set(re.findall(r"--[\w-]+", reference))


def test_every_kind_of_finding_has_a_heading():
    kinds = {
        node.args[0].value
        for file in ROOT.glob("precaudit/audit/**/*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("Finding", "Overflow", "_Cause")
        and isinstance(node.args[0], ast.Constant)
    }
    assert len(kinds) > 20
    assert kinds <= anchors(ROOT / "docs" / "findings.md")
