"""`precaudit scan`."""

from functools import partial
from pathlib import Path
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
@click.option(
    "--calib",
    metavar="DATA",
    help="Real inputs: a file or folder of arrays, pictures or text, loader.py:function, or "
    "random. Without it, only weights are audited.",
)
@click.option(
    "--output",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="Write the mixed model (.onnx), the plan (.json), or a script that hands the plan to "
    "another converter (.py).",
)
@report_option
@click.option(
    "--format",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    multiple=True,
    default=["fp16"],
    show_default=True,
    help="The narrow format. Repeat it to compare formats and get the better one.",
)
@budget_options
@fp8_options
@gate_options
@click.option(
    "--sweep",
    type=click.Choice(["estimate", "exact"]),
    default="estimate",
    show_default=True,
    help="Estimate each layer's sensitivity and run the top ones, or run every layer.",
)
@click.option("--keep", multiple=True, metavar="PATTERN", help="Keep these layers in FP32.")
@click.option("--keep-base", multiple=True, metavar="PATTERN", help="Keep these layers above FP8.")
@click.option("--narrow", multiple=True, metavar="PATTERN", help="Make these layers narrow.")
@model_options
@device_option
@data_options
def scan(**options: Any) -> None:
    """Find the cheapest layers to keep in FP32.

    MODEL is an ONNX file, or a PyTorch model as model.py:factory, a Hugging Face folder or hf:NAME.
    """
    from precaudit.cli.running import run_job

    run_job(partial(_job, options))


def _job(options: dict[str, Any], progress: Progress, team: Team) -> tuple[Any, bool]:
    from precaudit.api.scan import scan
    from precaudit.report.terminal import render

    files: dict[str, Any] = {"output": (), "report": ()} if team.rank else {}
    result = scan(**options | files, trace=False, progress=progress, team=team)
    errors = any(finding.severity == "error" for finding in result.findings)
    failed = errors if result.passed is None else not result.passed
    return render(result, [*options["output"], *options["report"]]), failed
