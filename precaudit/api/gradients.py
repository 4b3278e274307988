"""`precaudit.gradients`."""

import os
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import torch

from precaudit.api.destinations import Paths, destinations, publish, refuse_clashes
from precaudit.api.gating import files_among
from precaudit.api.loading import ModelSource
from precaudit.api.provenance import record
from precaudit.audit.gradients.audit import audit_gradients
from precaudit.audit.gradients.result import GradientOptions, GradientResult
from precaudit.audit.gradients.runs import Runs
from precaudit.audit.options import from_keywords
from precaudit.audit.progress import Progress, silent
from precaudit.data.labels.read import LabelSource, class_names, read_labels
from precaudit.data.labels.targets import targets
from precaudit.data.options import DataOptions
from precaudit.data.read import read
from precaudit.data.readers.sources import Source, is_noise
from precaudit.errors import InputError
from precaudit.models.pytorch.exported import ProgramCaller
from precaudit.models.pytorch.load import load
from precaudit.models.pytorch.loss import Loss
from precaudit.models.pytorch.model import TorchModel
from precaudit.models.pytorch.sources import factory_in, is_pytorch
from precaudit.models.pytorch.training import TorchTrainer
from precaudit.numerics.formats import FP32, HALVES, format_named
from precaudit.report.gradients.writers import WRITERS
from precaudit.report.writers import save
from precaudit.user_code import own_random_state, user_function

LossSource: TypeAlias = str | Callable[..., Any]


@torch.inference_mode(False)  # which turns gradients on too
@own_random_state()
def gradients(
    model: ModelSource,
    calib: Source,
    *,
    loss: LossSource,
    format: str = "fp16",
    autocast: bool = False,
    tolerance: float = 0.01,
    learning_rate: float | None = None,
    labels: LabelSource | None = None,
    classes: str | os.PathLike[str] | None = None,
    report: Paths = (),
    weights: str | os.PathLike[str] | None = None,
    trust: bool = False,
    progress: Progress = silent,
    **reading: Any,
) -> GradientResult:
    """Find the loss scales with which a PyTorch model trains safely in FP16 or BF16.

    `model` and `calib` are as for `scan`, and `loss` is a function of the outputs and the labels,
    or "file.py:function". Each keyword is the command-line option of the same name. The model
    is left as it was. Bad input raises InputError; where no scale is safe, the result's `scale`
    is None.
    """
    options = from_keywords(
        GradientOptions,
        format=format_named(format, HALVES),
        autocast=autocast,
        tolerance=tolerance,
        learning_rate=learning_rate,
    )
    data_options = from_keywords(DataOptions, **reading)
    reports = destinations("--report", report, WRITERS)
    files = files_among(
        loss=_place(loss)[0] if isinstance(loss, str) else None, labels=labels, classes=classes
    )
    if is_noise(calib):
        raise InputError("Noise tells nothing about gradients. Give real data with --calib.")
    criterion = _loss(loss)
    loaded = _load(model, Path(weights) if weights else None, trust)
    trainer = TorchTrainer(loaded.caller.module, criterion, autocast)

    carried = criterion.takes_labels and labels is None
    with read(calib, loaded.inputs, data_options, loaded.folder, carried) as data:
        refuse_clashes(reports, chain(loaded.files, data.files, *files.values()))
        notes, batched = [*loaded.notes, *data.notes], [None] * len(data)
        if criterion.takes_labels and (found := read_labels(labels, data)):
            names = class_names(Path(classes) if classes else None, loaded.folder)
            batched, note = targets(found, data, names)
            notes.append(note)
        provenance = record(loaded, data, vars(data_options) | {"loss": criterion.name}, **files)
        runs = Runs(trainer, data, batched, progress)
        result = audit_gradients(loaded.name, runs, options, notes, provenance)

    publish({path: partial(save, WRITERS[path.suffix.lower()](result)) for path in reports})
    return result


def _place(loss: str) -> tuple[Path | None, str, str]:
    """The file of a loss, if it names one, and the two parts of its name."""
    if not (parts := factory_in(loss)):
        raise InputError(f"--loss takes file.py:function or package.module:function, not {loss!r}.")
    return Path(parts[0]) if parts[0].endswith(".py") else None, *parts


def _loss(source: LossSource) -> Loss:
    if not isinstance(source, str):
        return Loss(source)
    file, module, name = _place(source)
    with user_function(file or module, name, "a loss", "outputs and labels") as function:
        return Loss(function)


def _load(model: ModelSource, weights: Path | None, trust: bool) -> TorchModel:
    mend = "Give an eager one: model.py:factory, a Hugging Face folder or hf:NAME."
    if not is_pytorch(model):
        raise InputError(f"Gradients need a PyTorch model, and {model} is not one. {mend}")
    loaded = load(model, FP32, weights=weights, trust=trust)
    if not isinstance(loaded, TorchModel) or isinstance(loaded.caller, ProgramCaller):
        raise InputError(f"{loaded.name} is not a model that can be trained. {mend}")
    return loaded
