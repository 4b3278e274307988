"""The command line: options in, an exit code out. Heavy imports wait until a command runs."""

import click

from precaudit.cli.check import check
from precaudit.cli.formats import formats
from precaudit.cli.gradients import gradients
from precaudit.cli.scan import scan


@click.group(
    commands=[scan, check, gradients, formats],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="precaudit")
def main() -> None:
    """Measure what FP16, BF16 or FP8 does to a model, and find what must stay in FP32.

    Exit codes: 0 the budget is met, 1 it is not, 2 an input or option is wrong, 3 the tool failed.
    """
