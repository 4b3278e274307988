"""Options that several commands share."""

import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import click

from precaudit.data.options import PRESETS
from precaudit.numerics.formats import BASES

Command: TypeAlias = Callable[..., Any]


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def share(text: str | float) -> float:
    """Read 0.01 or 1%."""
    words = str(text).strip()
    return float(words.removesuffix("%")) / 100 if words.endswith("%") else float(words)


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, re.split(r"[,\s]+", text.strip("[]() "))))


def _size(text: str) -> tuple[int, ...]:
    sides = tuple(map(int, re.split("[x,]", text.lower())))
    return sides * 2 if len(sides) == 1 else sides


budget_options = _together(
    click.option(
        "--max-error",
        type=share,
        metavar="SHARE",
        help="The budget: each output's relative L2 error, as 0.01 or 1%.  "
        "[default: 1%; 5% for E4M3 and MXFP8; 10% for E5M2]",
    ),
    click.option(
        "--subnormals",
        type=click.Choice(["both", "keep", "flush"]),
        default="both",
        show_default=True,
        help="What the target does with subnormals. With both, the budget must hold either way.",
    ),
    click.option(
        "--accumulate",
        type=click.Choice(["fp32", "fp16"]),
        default="fp32",
        show_default=True,
        help="The type of the sums inside the target's FP16 operators.",
    ),
)

fp8_options = _together(
    click.option(
        "--base",
        type=click.Choice(list(BASES), case_sensitive=False),
        help="For FP8: what all but the matmuls and convolutions run in.  [default: fp16]",
    ),
    click.option(
        "--scales",
        type=click.Choice(["tensor", "channel", "none"]),
        help="For FP8: one scale a tensor, one a channel for weights, or none.  [default: tensor]",
    ),
    click.option("--power-of-two", is_flag=True, help="For FP8: round scales up to powers of two."),
    click.option(
        "--saturate/--no-saturate",
        default=None,
        help="For FP8: clip a value past the limit, or make it NaN or Inf.  [default: clip]",
    ),
)

report_option = click.option(
    "--report",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="Write a report: .html, .json, .csv, .md, or .xml for JUnit.",
)

classes_option = click.option(
    "--classes", type=Path, metavar="FILE", help="The model's class names, one a line."
)

gate_options = _together(
    click.option(
        "--max-drop",
        type=share,
        metavar="SHARE",
        help="The most that the score on labelled data may fall, as 0.005 or 0.5%.",
    ),
    click.option(
        "--metric",
        metavar="NAME",
        help="The score: top1, top5, f1, perplexity or file.py:function.  [default: top1]",
    ),
    click.option(
        "--labels",
        type=Path,
        metavar="FILE",
        help="CSV, text, JSON or .npy.  [default: a `labels` array in the data, or class folders]",
    ),
    classes_option,
    click.option("--scored-output", metavar="NAME", help="The output to score, among several."),
    click.option(
        "--min-cosine", type=share, metavar="SHARE", help="The least cosine similarity to FP32."
    ),
    click.option(
        "--min-agreement",
        type=share,
        metavar="SHARE",
        help="The least share of top-1 answers that stay FP32's.",
    ),
    click.option(
        "--min-narrow",
        type=share,
        metavar="SHARE",
        help="The least share of multiply-adds that run narrow.",
    ),
)

model_options = _together(
    click.option("--weights", type=Path, metavar="FILE", help="A PyTorch model's checkpoint."),
    click.option("--trust", is_flag=True, help="Open a model file that can run code on loading."),
)

device_option = click.option(
    "--device",
    default="cpu",
    show_default=True,
    metavar="DEVICE",
    help="Where the model runs: cpu, cuda or cuda:N. Under torchrun, cuda is each rank's own GPU.",
)

data_options = _together(
    click.option("--samples", type=int, metavar="N", help="Use only the first N samples."),
    click.option("--batch-size", type=int, metavar="N", help="Samples in one run."),
    click.option(
        "--preprocess",
        metavar="PRESET|FILE",
        help=f"How to scale pictures: {', '.join(PRESETS)}, or a preprocessor_config.json.",
    ),
    click.option("--mean", type=_numbers, metavar="R,G,B", help="Taken from pixels in 0..1."),
    click.option("--std", type=_numbers, metavar="R,G,B", help="Divides pixels, after --mean."),
    click.option(
        "--image-size", type=_size, metavar="HxW", help="For a model that leaves the size open."
    ),
    click.option("--tokenizer", type=Path, metavar="FILE", help="A tokenizer.json, for text."),
    click.option("--max-length", type=int, metavar="N", help="Cut each text to N tokens."),
    click.option("--text-field", metavar="KEY", help="The key that holds the text in JSONL."),
)
