import subprocess
import sys

import pytest
from click.testing import CliRunner

from precaudit.cli import main


def run(*words):
    return CliRunner().invoke(main, ["formats", *words])


def row(text, name):
    return next(line for line in run(text).output.splitlines() if line.startswith(name)).split()


def test_the_table_has_the_true_limits():
    rows = {line.split()[0]: line.split() for line in run().output.splitlines() if line}
    assert rows["FP16"][1:3] == ["1+5+10", "65504"]
    assert (rows["E4M3"][2], rows["E4M3"][-2], rows["E4M3FNUZ"][2]) == ("448", "no", "240")


@pytest.mark.parametrize(
    ("text", "name", "stored", "kind"),
    [
        ("2049", "FP16", "2048", "normal"),
        ("-1.5", "BF16", "-1.5", "normal"),
        ("-1e-8", "FP16", "-0", "flushed"),
        ("1e-7", "FP16", "1.1920929e-7", "subnormal"),
        ("65519.99", "FP16", "65504", "normal"),
        ("65520", "FP16", "Inf", "overflow"),
        ("464", "E4M3", "448", "normal"),
        ("465", "E4M3", "NaN", "overflow"),
        ("500", "MXFP8", "448", "clipped"),
        ("-inf", "FP32", "-Inf", "infinite"),
        ("nan", "E5M2", "NaN", "NaN"),
        ("-0", "E4M3FNUZ", "0", "zero"),
        ("1e999999999", "FP32", "Inf", "overflow"),
        ("1e-999999999", "FP32", "0", "flushed"),
        ("0x3C00", "BF16", "0.0078125", "normal"),
        ("0b1111110", "E4M3", "448", "normal"),
        ("0x3F800000", "FP32", "1", "normal"),
    ],
)
def test_a_number_is_shown_as_each_format_stores_it(text, name, stored, kind):
    cells = row(text, name)
    assert (cells[1], cells[-4]) == (stored, kind)
    assert max(map(len, run(text).output.splitlines())) <= 80


def test_ties_and_saturation_are_explained():
    assert " ".join(row("2049", "FP16")[2:]) == "-1 0.0488% 2 normal 0 11010 0000000000"
    assert "A tie in FP16, TF32," in run("2049").output
    assert "saturating cast gives 448 in E4M3, 240 in E4M3FNUZ." in run("2049").output
    assert "tie" not in run("2048").output


@pytest.mark.parametrize("text", ["", ".", "1,5", "--json", "-0x3C00", "0x123456789", "9" * 5000])
def test_what_is_no_number_exits_with_2_before_any_table(text):
    result = run("1", text)
    assert (result.exit_code, result.stdout) == (2, "")


def test_it_imports_no_array_library():
    code = (
        "import sys; from precaudit.cli import main; main(['formats', '1'], standalone_mode=False);"
        "assert not {'torch', 'numpy'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
