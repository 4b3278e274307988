"""`precaudit check`."""

import sys
from typing import Any

import click

from precaudit.cli.config import Configured
from precaudit.cli.options import (
    budget_options,
    data_options,
    fp8_options,
    gate_options,
    model_options,
    report_option,
)
from precaudit.numerics.formats import FORMATS


@click.command(cls=Configured)
@click.argument("model")
@click.argument("candidate", required=False)
@click.option(
    "--calib",
    metavar="DATA",
    required=True,
    help="Real inputs: a file or folder of arrays, pictures or text, or loader.py:function.",
)
@report_option
@click.option(
    "--format",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    multiple=True,
    help="The narrow format.  [default: the candidate's, or fp16]",
)
@budget_options
@fp8_options
@gate_options
@model_options
@data_options
def check(**options: Any) -> None:
    """Exit with 0 if the narrow model is still good enough.

    MODEL is the FP32 model, as for scan. CANDIDATE is a plan (.json) or a mixed ONNX file from any
    tool; without one, every layer is narrow.
    """
    from precaudit.cli.running import FAILED, running, show

    with running() as progress:
        from precaudit.api.check import check
        from precaudit.report.terminal import render

        result = check(**options, progress=progress)
        summary = render(result, options["report"])
    show(summary)
    if not result.passed:
        sys.exit(FAILED)
