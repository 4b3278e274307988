"""The keep list in the terms of other converters, with what must go with it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from precaudit.audit.result import Result
from precaudit.numerics.formats import FP16
from precaudit.report import facts
from precaudit.report.places import is_eager
from precaudit.report.templating import fill
from precaudit.report.verdicts import LABELS, overall

_NAMES_A_PATTERN = 200  # AutoCast tries each pattern on each node, and `re` caches only 512
_NUMBERED = r"__v_\d+$"  # how a node ends that raising the opset added; the number varies
_TRTEXEC_SYNTAX = frozenset(",'*")


@dataclass(frozen=True)
class Export:
    """`values` are for a program to pass on, and `text` is the same for a person to paste.

    Both are empty where the tool cannot express the plan, and `needs` then says why.
    """

    title: str
    values: Sequence[str]
    text: str
    needs: Sequence[str]


def exports(result: Result) -> dict[str, Export]:
    """Return one export for each tool, or none unless the result has a 16-bit plan for a graph."""
    if result.job != "scan" or result.plan is None or result.plan.scheme or is_eager(result):
        return {}
    wide = _wide_layers(result)
    return {
        "onnxruntime": _onnxruntime(result, wide),
        "autocast": _autocast(result, wide),
        "trtexec": _trtexec(result, wide),
    }


def script(result: Result) -> str:
    """Return a Python program that hands the plan to one of the tools, and sees to its needs."""
    assert result.plan
    verdict = overall(result)
    return fill(
        "convert.py.jinja",
        verdict=f"{LABELS[verdict.passed]}: {verdict.words}",
        format=result.options.format.name,
        numbered=_NUMBERED,
        keep=_wide_layers(result),
        replacements=result.plan.replacements,
        exports=exports(result),
    )


def _wide_layers(result: Result) -> list[str]:
    """A converter also needs to be told of the layers that have no narrow form."""
    fixed = (layer.name for layer in result.layers if not layer.narrow)
    names = dict.fromkeys([*result.keep_fp32, *fixed])
    return [name for name in names if not re.search(_NUMBERED, name)]


def _changes(result: Result) -> Iterator[str]:
    return (f"Change {change} first." for change in facts.changes(result))


def _onnxruntime(result: Result, wide: Sequence[str]) -> Export:
    title = "ONNX Runtime's converter"
    if result.options.format != FP16:
        return Export(title, [], "", ["It writes only FP16."])
    needs = [
        *_changes(result),
        "Remove the pair of casts that it puts between two blocked nodes, or their tensor still "
        "passes through FP16.",
        "Give blocked nodes initializers of their own: it rounds every Constant node, and any "
        "initializer that a narrow node reads too.",
    ]
    return Export(title, wide, f"node_block_list={wide!r}, keep_io_types=True", needs)


def _autocast(result: Result, wide: Sequence[str]) -> Export:
    def pattern(name: str) -> str:
        # AutoCast fuses a written-out LayerNorm, and names it after the first mean.
        fuses = (layer := result.layer(name)) and layer.op == "ReduceMean"
        literal = "".join(re.escape(c) if c.isprintable() else f"\\U{ord(c):08x}" for c in name)
        return f"(?:LayerNorm_)?{literal}" if fuses else literal

    patterns = [
        f"(?:{'|'.join(map(pattern, wide[start : start + _NAMES_A_PATTERN]))})$"
        for start in range(0, len(wide), _NAMES_A_PATTERN)
    ]
    flags = ["--low_precision_type", result.options.format.name, "--keep_io_types"]
    flags += ["--data_max", "inf", "--nodes_to_exclude", *patterns]
    needs = [
        *_changes(result),
        "Without --data_max inf it keeps further nodes by their range.",
        "It decides for a whole If or Loop, so exclude one that holds a kept layer.",
    ]
    return Export("NVIDIA AutoCast", patterns, shlex.join(flags), needs)


def _trtexec(result: Result, wide: Sequence[str]) -> Export:
    title = "trtexec 10"
    if unfit := [name for name in wide if _TRTEXEC_SYNTAX & set(name) or not name.isprintable()]:
        return Export(title, [], "", [f"Its flags cannot spell the name {unfit[0]!r}."])
    flags = [f"--{result.options.format.name}", "--noTF32"]
    if types := ",".join(f"{name}:fp32" for name in wide):
        flags += ["--precisionConstraints=obey", f"--layerPrecisions={types}"]
        flags += [f"--layerOutputTypes={types}"]
    needs = [
        *_changes(result),
        "TensorRT fuses layers and may sum in FP16, so check the engine's outputs too.",
        "TensorRT 11 has none of these flags. Give it the mixed ONNX file.",
    ]
    return Export(title, flags, shlex.join(flags), needs)
