"""Open what a check judges. It comes before the model, whose format it decides."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from precaudit.audit.result import Result
from precaudit.errors import InputError
from precaudit.models.candidate import Candidate
from precaudit.models.model import Model
from precaudit.models.plan import Plan, Product
from precaudit.numerics.formats import FP16, Format, format_named
from precaudit.numerics.scheme import Scheme
from precaudit.report.plan_file import read_plan

CandidateSource: TypeAlias = str | os.PathLike[str] | Plan | Result


@dataclass(frozen=True)
class Opened:
    """`name` is None for all-narrow, and `bind` gives what to judge, once there is a model.

    Only a mixed file has `products`, with the scales that it stores.
    """

    name: str | None
    format: Format
    files: Sequence[Path]
    bind: Callable[[Model], Plan | Candidate]
    scheme: Scheme | None = None
    products: Sequence[Product] | None = None

    def settle(self, **given: Any) -> dict[str, Any]:
        """Return the options for a scheme. Those that were given must be the candidate's own."""
        if not (self.scheme and self.format.is_fp8):
            return given
        own = vars(self.scheme) | {"base": self.scheme.base.name}
        usual = vars(Scheme(self.format, FP16)) | {"base": FP16.name}
        # A file holds the scales, and need not show the rule that chose them.
        unseen = () if self.products is None else ("scales", "power_of_two")
        for name, value in given.items():
            if name in unseen or value is None:
                continue
            if str(value).lower() != str(own[name]).lower():
                raise InputError(
                    f"{self.name} has {self.scheme} over {self.scheme.base}, which "
                    f"--{name.replace('_', '-')} contradicts. Leave it out."
                )
        return {name: None if own[name] == usual[name] else own[name] for name in given}


def open_candidate(source: CandidateSource | None, formats: Sequence[str]) -> Opened:
    """A candidate must have one of `formats`, if any are given."""
    allowed = list(dict.fromkeys(map(format_named, formats)))
    if source is None:
        if len(allowed) > 1:
            raise InputError("A check judges one format. Give a candidate, or one --format.")
        return _of_plan(None, Plan(allowed[0] if allowed else FP16))
    opened = _open(source, allowed[0] if allowed else FP16)
    if allowed and opened.format not in allowed:
        lacks_fp8 = opened.products is not None and not opened.scheme and allowed[0].for_products
        what = f"holds no {allowed[0].family}" if lacks_fp8 else f"is {opened.format}"
        raise InputError(
            f"{opened.name} {what}, and --format asks for {allowed[0].name}. "
            "Leave --format out, or give another candidate."
        )
    return opened


def _open(source: CandidateSource, default: Format) -> Opened:
    given = source.plan if isinstance(source, Result) else source
    if isinstance(given, Plan):
        return _of_plan("The plan", given)
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    if path and path.suffix.lower() == ".json":
        return _of_plan(path.name, read_plan(path), path)
    if path and path.suffix.lower() == ".onnx":
        return _of_file(path, default)
    what = path or f"This {type(source).__name__}"
    raise InputError(f"{what} is no candidate. Give a plan (.json) or a mixed model (.onnx).")


def _of_plan(name: str | None, plan: Plan, *files: Path) -> Opened:
    return Opened(name, (plan.scheme or plan).format, files, lambda model: plan, plan.scheme)


def _of_file(path: Path, default: Format) -> Opened:
    from precaudit.models.onnx.candidate import MixedFile, OnnxCandidate
    from precaudit.models.onnx.model import OnnxModel

    file = MixedFile(path)

    def bind(model: Model) -> Candidate:
        if not isinstance(model, OnnxModel):
            raise InputError(
                f"{path.name} is an ONNX file, and {model.name} is not. Give the FP32 ONNX model "
                "that it was made from."
            )
        return OnnxCandidate(file, model)

    scheme = file.fp8.scheme
    format = scheme.format if scheme else file.format or (FP16 if default.for_products else default)
    return Opened(path.name, format, file.files, bind, scheme, file.fp8.products)
