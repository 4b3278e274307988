"""`precaudit.scan`."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from precaudit.api.destinations import Paths, destinations, publish, refuse_clashes
from precaudit.api.gating import split_options
from precaudit.api.loading import ModelSource, load_model
from precaudit.api.provenance import record
from precaudit.api.sharing import assemble
from precaudit.audit.options import Accumulate, Options, Subnormals, Sweep
from precaudit.audit.progress import Progress, silent
from precaudit.audit.result import Result
from precaudit.audit.scan import recommend, scan_model, scan_weights
from precaudit.audit.team import ALONE, Team
from precaudit.data.read import read
from precaudit.data.readers.sources import Source
from precaudit.errors import InputError
from precaudit.models.model import Model, Writable, data_file
from precaudit.numerics.devices import explaining_faults, find_device
from precaudit.numerics.formats import FP16, Format, format_named
from precaudit.numerics.scheme import Scales
from precaudit.report.exports import script
from precaudit.report.plan_file import write_plan
from precaudit.report.writers import WRITERS, write_report


@explaining_faults()
def scan(
    model: ModelSource,
    calib: Source | None = None,
    *,
    format: str | Iterable[str] = "fp16",
    max_error: float | None = None,
    subnormals: Subnormals = "both",
    accumulate: Accumulate = "fp32",
    sweep: Sweep = "estimate",
    keep: str | Iterable[str] = (),
    narrow: str | Iterable[str] = (),
    base: str | None = None,
    keep_base: str | Iterable[str] = (),
    scales: Scales | None = None,
    power_of_two: bool | None = None,
    saturate: bool | None = None,
    output: Paths = (),
    report: Paths = (),
    weights: str | os.PathLike[str] | None = None,
    trust: bool = False,
    device: str | torch.device = "cpu",
    trace: bool = True,
    progress: Progress = silent,
    team: Team = ALONE,
    **further: Any,
) -> Result:
    """Audit a model in a narrow format, and find the cheapest layers to keep in FP32.

    `model` is what the command line takes, or an `nn.Module`; `calib` likewise, or any iterable
    of batches. Each keyword is the command-line option of the same name, and `further` takes
    the gates, such as `max_drop`, and the options for data. Bad input raises InputError before the
    long work starts. A budget that is not met raises nothing: look at the result's `passed`.
    Given several formats, it returns and writes the one that it recommends.
    `trace=False` saves the runs that follow the error along the depth, unless a report needs them.
    `team` is the command line's: a call from Python never joins a process group.
    """
    options, *rivals = Options.for_each(
        list(dict.fromkeys(map(format_named, _several(format) or [FP16.name]))),
        max_error,
        subnormals=subnormals,
        accumulate=accumulate,
        sweep=sweep,
        keep=_several(keep),
        narrow=_several(narrow),
        base=base,
        keep_base=_several(keep_base) or None,
        scales=scales,
        power_of_two=power_of_two or None,
        saturate=saturate,
    )
    gating, reading = split_options(further)
    outputs = destinations("--output", output, (".onnx", ".json", ".py"))
    reports = destinations("--report", report, WRITERS)
    written = [*outputs, *reports, *(data_file(path) for path in outputs if _is_model(path))]
    for each in (options, *rivals):
        _need_a_writer(each.format, outputs)

    place = find_device(device, team.local_rank)
    load = partial(load_model, model, weights=weights, trust=trust, device=place)
    loaded = load(options)
    refuse_clashes(written, chain(loaded.files, *gating.files.values()))
    _need_a_file(loaded, outputs)
    if calib is None or loaded.unrunnable:
        asked = (outputs, rivals, options.keep, options.narrow, options.keep_base, gating.settings)
        _need_no_data(loaded, any(asked), team)
        provenance = record(loaded, None, {})
        result = scan_weights(loaded, options, progress)
    else:
        with read(
            calib, loaded.inputs, reading, loaded.folder, gating.wants_carried_labels
        ) as data:
            refuse_clashes(written, data.files)
            gates = gating.gates(data, loaded.folder)
            settings = vars(reading) | gating.settings
            provenance = record(loaded, data, settings, **gating.files)
            assemble(team, loaded, data, [options, *rivals], gates, provenance, load)
            audit = partial(scan_model, gates=gates, team=team, trace=trace or bool(reports))
            result = audit(loaded, data, options, progress)
            for other in rivals:
                again = load(other)
                result = recommend(result, audit(again, data, other, progress, result.ranges))
                loaded = again if result.options is other else loaded

    team.finish()
    others = tuple(replace(rival, provenance=provenance) for rival in result.rivals)
    result = replace(result, provenance=provenance, rivals=others)
    _write(loaded, result, outputs, reports, progress)
    return result


def _several(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _need_a_writer(format: Format, outputs: Sequence[Path]) -> None:
    for path in outputs if format.for_products else ():
        if _is_model(path) and not format.is_scaled:
            raise InputError(
                f"--output {path}: precaudit audits {format}, and writes no model in it. "
                "Write a plan.json, or leave --output out."
            )
        if path.suffix.lower() == ".py":
            raise InputError(f"--output {path}: no script hands a {format} plan to a converter.")


def _need_a_file(model: Model, outputs: Sequence[Path]) -> None:
    for path in (path for path in outputs if path.suffix.lower() != ".json"):
        if not isinstance(model, Writable):
            raise InputError(
                f"--output {path} needs an ONNX model. For this one, write a plan.json and pass "
                "it to precaudit.apply."
            )
        if _is_model(path) and model.unwritable:
            raise InputError(model.unwritable)


def _need_no_data(model: Model, wants_a_plan: bool, team: Team) -> None:
    if wants_a_plan:
        raise InputError(model.unrunnable or "A plan is measured on data. Give some with --calib.")
    if team.size > 1:
        raise InputError("An audit of weights alone has no data to share. Run one process.")


def _write(
    model: Model,
    result: Result,
    outputs: Sequence[Path],
    reports: Sequence[Path],
    progress: Progress,
) -> None:
    writers: dict[Path, Callable[[Path], object]] = {
        **{path: partial(_write_output, model, result, path.suffix.lower()) for path in outputs},
        **{path: partial(write_report, result, path.suffix) for path in reports},
    }
    for files in progress([writers] if writers else [], "Writing"):
        publish(files)


def _is_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _write_output(model: Model, result: Result, suffix: str, path: Path) -> None:
    assert result.plan and result.graph
    if suffix == ".onnx" and isinstance(model, Writable):
        model.write(path, result.plan, result.graph)
    elif suffix == ".py":
        path.write_text(script(result), encoding="utf-8")
    else:
        write_plan(result, path)
