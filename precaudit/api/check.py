"""`precaudit.check`."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from precaudit.api.candidates import CandidateSource, open_candidate
from precaudit.api.destinations import Paths, destinations, publish, refuse_clashes
from precaudit.api.gating import split_options
from precaudit.api.loading import ModelSource, load_model
from precaudit.api.provenance import record
from precaudit.api.sharing import assemble
from precaudit.audit.check import check_model
from precaudit.audit.options import Accumulate, Options, Subnormals
from precaudit.audit.progress import Progress, silent
from precaudit.audit.result import Result
from precaudit.audit.team import ALONE, Team
from precaudit.data.read import read
from precaudit.data.readers.sources import Source
from precaudit.errors import InputError
from precaudit.models.model import Writable
from precaudit.models.plan import Plan
from precaudit.numerics.devices import explaining_faults, find_device
from precaudit.numerics.formats import FP16, format_named
from precaudit.numerics.scheme import Scales
from precaudit.report.writers import WRITERS, write_report


@explaining_faults()
def check(
    model: ModelSource,
    candidate: CandidateSource | None = None,
    *,
    calib: Source,
    format: str | Iterable[str] = (),
    max_error: float | None = None,
    subnormals: Subnormals = "both",
    accumulate: Accumulate = "fp32",
    base: str | None = None,
    scales: Scales | None = None,
    power_of_two: bool | None = None,
    saturate: bool | None = None,
    report: Paths = (),
    weights: str | os.PathLike[str] | None = None,
    trust: bool = False,
    device: str | torch.device = "cpu",
    progress: Progress = silent,
    team: Team = ALONE,
    **further: Any,
) -> Result:
    """Measure whether a narrow form of `model` is good enough: look at the result's `passed`.

    `candidate` is the path of a plan.json or of a mixed ONNX file from any tool, a plan, or a
    scan's result. Without one, every layer is narrow. `format` is the candidate's by default.
    Each keyword is the command-line option of the same name; `further` takes the gates, such as
    `max_drop`, and the options for data. `labels` may also be a sequence or a mapping, and `metric`
    a function. Bad input raises InputError, and so does a plan that no longer fits the model.
    """
    if calib is None:
        raise InputError("A check measures on data. Give some with --calib.")
    gating, reading = split_options(further)
    reports = destinations("--report", report, WRITERS)
    formats = [format] if isinstance(format, str) else list(format)
    opened = open_candidate(candidate, formats)
    scheme = opened.settle(
        base=base, scales=scales, power_of_two=power_of_two or None, saturate=saturate
    )
    compared = [opened.format, *map(format_named, formats)]  # they share a budget, as in a scan
    options, *_ = Options.for_each(
        compared, max_error, subnormals=subnormals, accumulate=accumulate, **scheme
    )
    files = {"candidate": opened.files, **gating.files}

    loaded = load_model(model, options, weights, trust, find_device(device, team.local_rank))
    if loaded.unrunnable:
        raise InputError(loaded.unrunnable)
    judged = opened.bind(loaded)
    with read(calib, loaded.inputs, reading, loaded.folder, gating.wants_carried_labels) as data:
        refuse_clashes(reports, chain(loaded.files, data.files, *files.values()))
        gates = gating.gates(data, loaded.folder)
        provenance = record(loaded, data, vars(reading) | gating.settings, **files)
        file = None if isinstance(judged, Plan) else judged
        assemble(team, loaded, data, [options], gates, provenance, lambda _: loaded, file)
        given = {"calib": calib, "weights": weights, "trust": trust or None}
        given |= _changed(options) | vars(gating) | vars(reading)
        has_file = options.format.is_scaled or not options.scheme
        fresh = "mixed.onnx" if has_file and isinstance(loaded, Writable) else "plan.json"
        mend = _mend(model, given | {"output": opened.files[0] if opened.files else fresh})
        stored = opened.products or ()
        result = check_model(
            loaded, data, judged, opened.name, options, gates, mend, progress, team, stored
        )

    team.finish()
    result = replace(result, provenance=provenance)
    publish({path: partial(write_report, result, path.suffix) for path in reports})
    return result


def _changed(options: Options) -> dict[str, Any]:
    usual = vars(Options(options.format, options.format.budget))
    changed = {name: value for name, value in vars(options).items() if value != usual[name]}
    return ({} if options.format == FP16 else {"format": options.format.name}) | changed


def _mend(model: ModelSource, options: Mapping[str, object]) -> str:
    """Name the scan that plans for the same target."""
    given = {f"{'no_' * (v is False)}{k}": v for k, v in options.items() if v is not None}
    flags = {f"--{name.replace('_', '-')}": value for name, value in given.items()}
    plain = (str, os.PathLike, float, int)
    values = [x for v in (model, *flags.values()) for x in (v if isinstance(v, tuple) else [v])]
    if not all(isinstance(value, plain) for value in values):
        return "To mend it, call precaudit.scan with the same arguments for a new plan."
    words = [[flag] if isinstance(x, bool) else [flag, _word(x)] for flag, x in flags.items()]
    return f"To mend it: {shlex.join(['precaudit', 'scan', _word(model), *chain(*words)])}"


def _word(value: object) -> str:
    """Reports hold no absolute path. One with no folder in common with ours is cut to its name."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    path = Path(str(value))
    if not path.is_absolute():
        return str(value)
    return os.path.relpath(path) if path.parts[:2] == Path.cwd().parts[:2] else path.name
