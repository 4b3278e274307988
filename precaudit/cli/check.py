"""`precaudit check`."""

from functools import partial
from typing import Any

import click

from precaudit.audit.progress import Progress
from precaudit.audit.team import Team
from precaudit.cli.config import Configured
from precaudit.cli.options import (
    budget_options,
    data_options,
    device_option,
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
@device_option
@data_options
def check(**options: Any) -> None:
    """Exit with 0 if the narrow model is still good enough.

    MODEL is the FP32 model, as for scan. CANDIDATE is a plan (.json) or a mixed ONNX file from any
    tool; without one, every layer is narrow.
    """
    from precaudit.cli.running import run_job

    run_job(partial(_job, options))


def _job(options: dict[str, Any], progress: Progress, team: Team) -> tuple[Any, bool]:
    from precaudit.api.check import check
    from precaudit.report.terminal import render

    files: dict[str, Any] = {"report": ()} if team.rank else {}
    result = check(**options | files, progress=progress, team=team)
    return render(result, options["report"]), not result.passed
