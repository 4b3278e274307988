"""Open a PyTorch model, from a module or from whatever MODEL names."""

import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from precaudit.errors import InputError
from precaudit.models.pytorch import hub
from precaudit.models.pytorch.calling import Caller
from precaudit.models.pytorch.checkpoints import (
    checkpoint_files,
    load_weights,
    narrow_already,
    read_file,
    state_dicts,
)
from precaudit.models.pytorch.exported import ProgramCaller
from precaudit.models.pytorch.huggingface import TransformersCaller, is_transformer
from precaudit.models.pytorch.loan import float_weights
from precaudit.models.pytorch.model import TorchModel
from precaudit.models.pytorch.scopes import Scope
from precaudit.models.pytorch.sources import HUB_PREFIX, factory_in
from precaudit.models.pytorch.stored import StoredWeights
from precaudit.numerics.devices import CPU
from precaudit.numerics.formats import Format
from precaudit.user_code import own_random_state, source_file, user_function


def load(
    source: object,
    format: Format,
    *,
    weights: Path | None = None,
    trust: bool = False,
    device: torch.device = CPU,
) -> TorchModel | StoredWeights:
    """Open a model, to be run in FP32 or under plans for `format`. Bad input raises InputError."""
    if not isinstance(source, str | os.PathLike):
        if weights:
            raise InputError("`weights` would change your module. Load them into it yourself.")
        return _model(source, format, device, type(unwrapped(source)).__name__)
    text, files = os.fspath(source), []
    with own_random_state():
        if text.startswith(HUB_PREFIX) or Path(text).is_dir():
            if weights:
                raise InputError(f"{text} has its own weights. Leave out --weights.")
            found = hub.fetch(text, trust)
            caller = TransformersCaller(found.module, continues=True, device=device)
            return TorchModel(caller, format, found.name, found.files, found.folder, found.notes)
        if factory := factory_in(text):
            content, file = _build(*factory)
            name, notes = Path(text).name, [] if weights else [_AS_BUILT]
        else:
            content, file = _read(Path(text), trust), Path(text)
            name, notes = file.name, []
        if weights:
            if not isinstance(content, nn.Module):
                raise InputError(f"--weights needs a module to fill, and {name} is none.")
            files = checkpoint_files(weights)
            notes += load_weights(unwrapped(content), files, trust)
    files += [file] if file else []
    return _model(content, format, device, name, files, file.parent if file else None, notes)


_AS_BUILT = "The weights are as the factory left them; --weights loads a checkpoint."


def unwrapped(module: Any) -> Any:
    """Take off the wrappers that only say how a module is run."""
    while isinstance(module, nn.Module):
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif "_orig_mod" in module._modules:
            module = module._orig_mod
        else:
            break
    return module


def _build(place: str, name: str) -> tuple[nn.Module, Path | None]:
    path = Path(place) if place.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"{path} does not exist. Give the model as path/model.py:factory.")
    torch.default_generator.manual_seed(0)  # so that untrained weights give one answer
    with user_function(path or place, name, "an nn.Module") as factory:
        built = factory if isinstance(factory, nn.Module) else factory()
    if not isinstance(built, nn.Module):
        raise InputError(f"{place}:{name} returned a {type(built).__name__}. Return an nn.Module.")
    return built, path or source_file(factory)


def _read(path: Path, trust: bool) -> Any:
    if path.suffix == ".py":
        raise InputError(f"Name the function that builds the model, as in {path}:build.")
    # A pickle names its classes by module, and those often lie beside it.
    folders = [str(path.absolute().parent), str(Path.cwd())]
    sys.path += folders
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            content = read_file(path, trust)
    finally:
        for folder in folders:
            del sys.path[-1 - sys.path[::-1].index(folder)]
    if isinstance(content, dict):
        return next((item for item in content.values() if isinstance(item, nn.Module)), content)
    return content


def _model(
    content: Any,
    format: Format,
    device: torch.device,
    name: str,
    files: Sequence[Path] = (),
    folder: Path | None = None,
    notes: Sequence[str] = (),
) -> TorchModel | StoredWeights:
    module = unwrapped(content)
    mend = "To measure errors and get a plan, scan model.py:factory --weights FILE."
    if isinstance(module, torch.export.ExportedProgram):
        notes = [*notes, *narrow_already(module.parameters())]
        return TorchModel(ProgramCaller(module, device), format, name, files, folder, notes)
    if not isinstance(module, nn.Module):
        if (found := next(state_dicts(module), None)) is None:
            raise InputError(f"{name} is neither a module nor a state dict. Give one of those.")
        why = f"{name} holds weights and no code, so only the weights can be audited. {mend}"
        return StoredWeights(found[1], name, files, why)
    _check(module, name)
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        why = (
            f"TorchScript hides the operators of {name}, so only its weights can be audited. {mend}"
        )
        return StoredWeights(float_weights(module), name, files, why)
    notes = [*notes, *narrow_already(module.parameters())]
    kind = partial(TransformersCaller, continues=False) if is_transformer(module) else Caller
    return TorchModel(kind(module, device=device), format, name, files, folder, notes)


def _check(module: nn.Module, name: str) -> None:
    for key, tensor in (*module.named_parameters(), *module.named_buffers()):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"'{key}' of {name} has no values yet. Load its weights first.")
    if any(isinstance(vars(part).get("forward"), Scope) for part in module.modules()):
        raise InputError(f"{name} has a plan applied already. Give the FP32 original.")
