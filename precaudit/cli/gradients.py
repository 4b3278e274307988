"""`precaudit gradients`."""

import sys
from pathlib import Path
from typing import Any

import click

from precaudit.cli.config import Configured
from precaudit.cli.exits import FAILED
from precaudit.cli.options import classes_option, data_options, model_options, report_option, share
from precaudit.numerics.formats import HALVES


@click.command(cls=Configured)
@click.argument("model")
@click.option(
    "--calib", metavar="DATA", required=True, help="Real training batches, in any form of scan's."
)
@click.option(
    "--loss",
    metavar="FILE.py:FUNCTION",
    required=True,
    help="Takes (outputs), (outputs, labels) or (outputs, labels, inputs), and gives one number.",
)
@report_option
@click.option(
    "--format",
    type=click.Choice(list(HALVES), case_sensitive=False),
    default="fp16",
    show_default=True,
    help="The narrow format.",
)
@click.option(
    "--autocast", is_flag=True, help="Train as CUDA's torch.autocast does, not as model.half()."
)
@click.option(
    "--tolerance",
    type=share,
    default=0.01,
    metavar="SHARE",
    help="The most that underflow may put a weight's gradient off.  [default: 1%]",
)
@click.option(
    "--learning-rate",
    type=float,
    metavar="RATE",
    help="Count the updates of SGD and of Adam that narrow weights would swallow.",
)
@click.option(
    "--labels",
    type=Path,
    metavar="FILE",
    help="Classes or targets, as for scan.  [default: those in the data]",
)
@classes_option
@model_options
@data_options
def gradients(**options: Any) -> None:
    """Find a safe loss scale for mixed-precision training.

    MODEL is a PyTorch model, as for scan. Exits with 1 if no scale is safe.
    """
    from precaudit.cli.running import running, show

    with running() as progress:
        from precaudit.api.gradients import gradients
        from precaudit.report.gradients.writers import terminal

        result = gradients(**options, progress=progress)
        summary = terminal(result, options["report"])
    show(summary)
    if not result.passed:
        sys.exit(FAILED)
