"""Read weights as checkpoints are really saved, and put them into a module."""

import argparse
import json
import pickle
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from precaudit.errors import InputError
from precaudit.models.pytorch.huggingface import is_transformer

_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net", "weights")
_COMPILED = "_orig_mod."
_EXTRA_STATE = "_extra_state"
_INDEX = ".index.json"
_MISFIT = "Give the weights that were saved from this model."
_RENAMED = "save_pretrained may rename weights, so load its files by from_pretrained."


class Form(Enum):
    SAFETENSORS = auto()
    EXPORTED = auto()
    TORCHSCRIPT = auto()
    PICKLE = auto()


def form_of(path: Path) -> Form:
    """Tell a file's form from its content, since `.pt` stands for three of them."""
    try:
        with path.open("rb") as file:
            if file.read(9)[8:] == b"{":
                return Form.SAFETENSORS
        if not zipfile.is_zipfile(path):
            return Form.PICKLE
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Check the path and the file.") from error
    if names & {"archive_format", "serialized_exported_program.json"}:
        return Form.EXPORTED
    return Form.TORCHSCRIPT if "constants.pkl" in names else Form.PICKLE


def require_trust(path: Path, what: str, trust: bool) -> None:
    if not trust:
        raise InputError(
            f"{path.name} {what}, and loading it can run code. If you trust it, pass --trust."
        )


def read_file(path: Path, trust: bool) -> Any:
    """Return what a file holds. Without `trust`, that can only be tensors and plain values."""
    form = form_of(path)
    try:
        if form is Form.SAFETENSORS:
            from safetensors.torch import load_file

            return load_file(path)
        if form is Form.EXPORTED:
            require_trust(path, "is an exported program", trust)
            with path.open("rb") as file:
                return torch.export.load(file)
        if form is Form.TORCHSCRIPT:
            require_trust(path, "is a TorchScript file", trust)
            return torch.jit.load(path, map_location="cpu")  # type: ignore[no-untyped-call]
        try:
            with torch.serialization.safe_globals(_settings()):
                return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if "GLOBAL" not in str(error) and not trust:
                raise ValueError("it is not a file of tensors") from error
            require_trust(path, "holds pickled objects besides tensors", trust)
            return torch.load(path, map_location="cpu", weights_only=False)
    except InputError:
        raise
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{path.name} needs the code that it was saved with: {error}. Make that importable, "
            "or pass model.py:factory with a state dict as --weights."
        ) from error
    except (Exception, SystemExit) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise InputError(
            f"{path.name} cannot be read: {cause}. It may be cut short or damaged: save it again."
        ) from error


def _settings() -> list[Any]:
    """What training scripts save beside the weights, and holds no code: options and scores."""
    numbers = (np.float32, np.float64, np.int32, np.int64)
    scalar = np.float64().__reduce__()[0]
    kinds = [argparse.Namespace, np.dtype, scalar, *(type(np.dtype(kind)) for kind in numbers)]
    # Leaving the block would also take away those that the user had allowed.
    allowed = torch.serialization.get_safe_globals()
    older = (scalar, "numpy.core.multiarray.scalar")
    return [kind for kind in (*kinds, older) if kind not in allowed]


def checkpoint_files(path: Path) -> list[Path]:
    """Return the file that `path` stands for and, if that is an index, its shards."""
    if path.is_dir():
        patterns = f"*.safetensors{_INDEX}", f"*{_INDEX}", "*.safetensors"
        found = next(filter(None, (sorted(path.glob(pattern)) for pattern in patterns)), [])
        if len(found) != 1:
            raise InputError(f"{path} is a folder. Name the checkpoint in it, or its *{_INDEX}.")
        [path] = found
    if not path.name.endswith(_INDEX):
        return [path]
    try:
        shards = {path.with_name(x) for x in json.loads(path.read_bytes())["weight_map"].values()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path.name} has no weight_map of the shards beside it. Save the checkpoint again."
        ) from error
    return [path, *sorted(shards)]


def state_dicts(content: Any, *keys: str) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Yield each dict of tensors in a checkpoint with its key, the likeliest first."""
    if isinstance(content, nn.Module):
        yield ".".join(keys), dict(content.state_dict())
    elif isinstance(content, list | tuple) and not keys:
        for index, item in enumerate(content):
            yield from state_dicts(item, str(index))
    elif isinstance(content, Mapping) and len(keys) < 3:
        for key in (key for key in _WRAPPERS if key in content):
            yield from state_dicts(content[key], *keys, key)
        if own := {str(k): v for k, v in content.items() if isinstance(v, Tensor)}:
            extra = {k: v for k, v in content.items() if str(k).endswith(_EXTRA_STATE)}
            yield ".".join(keys), own | extra
        for key in (key for key in content if key not in _WRAPPERS and "optim" not in str(key)):
            yield from state_dicts(content[key], *keys, str(key))


def load_weights(module: nn.Module, files: Sequence[Path], trust: bool) -> list[str]:
    """Fill every weight of `module` from `checkpoint_files`, or raise InputError. Returns notes."""
    (path, *shards), wanted = files, module.state_dict(keep_vars=True)
    content = _joined(shards, trust) if shards else read_file(path, trust)
    found = {
        ".".join(filter(None, (key, prefix.removesuffix(".")))) or "top level": renamed
        for key, state in state_dicts(content)
        for prefix, renamed in _renamings(state, wanted)
    }
    if not found:
        raise InputError(f"{path.name} holds no state dict. Save model.state_dict() in it.")
    matches = {key: len(state.keys() & wanted.keys()) for key, state in found.items()}
    chosen, *rivals = (key for key in found if matches[key] == max(matches.values()))
    state = found[chosen]
    tensors = {name: value for name, value in wanted.items() if isinstance(value, Tensor)}
    # Of tied weights, safetensors stores one.
    by_identity = {id(tensors[name]): state[name] for name in tensors if name in state}
    for name, tensor in tensors.items():
        value = state.get(name, by_identity.get(id(tensor)))
        if value is None and not name.endswith("num_batches_tracked"):
            others = sorted(state.keys() - wanted.keys())
            raise InputError(
                f"{path.name} has no '{name}', which the model needs"
                + (f"; it has others, such as '{others[0]}'. " if others else ". ")
                + (_RENAMED if is_transformer(module) else _MISFIT)
            )
        if value is not None and not nn.parameter.is_lazy(tensor) and value.shape != tensor.shape:
            raise InputError(
                f"'{name}' is {list(value.shape)} in {path.name} and {list(tensor.shape)} in the "
                "model. Build the model with the settings that it was trained with."
            )
        if value is not None:
            state[name] = value
    module.float()  # or a model that is built narrow would round its reference
    on_meta = any(tensor.is_meta for tensor in tensors.values())
    module.load_state_dict({k: state[k] for k in wanted if k in state}, False, assign=on_meta)
    notes = [
        f"Loaded '{chosen}' from {path.name}. To audit '{key}', which fits too, save it alone."
        for key in rivals
    ]
    if not on_meta:  # which leaves the module in the checkpoint's types, for `load` to tell
        notes += narrow_already(state[name] for name in tensors if name in state)
    if extra := sorted(state.keys() - wanted.keys()):
        notes.append(
            f"The model has no use for {len(extra)} tensor(s) of {path.name}, such as {extra[0]}."
        )
    return notes


def narrow_already(weights: Iterable[Tensor]) -> list[str]:
    """Return a note if the reference cannot have its weights' full precision."""
    types = sorted({str(w.dtype) for w in weights if w.is_floating_point() and w.itemsize < 4})
    note = (
        f"Weights are {' and '.join(types)} already. The reference runs them in FP32; "
        "scan the FP32 original, if there is one, to count their rounding too."
    )
    return [note] if types else []


def _joined(shards: Sequence[Path], trust: bool) -> dict[str, Tensor]:
    states = (state for shard in shards for _, state in state_dicts(read_file(shard, trust)))
    return {name: value for state in states for name, value in state.items()}


def _renamings(
    state: Mapping[str, Tensor], wanted: Collection[str]
) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Take off the prefix that a wrapper added, such as DataParallel's `module.`.

    Several may fit, as in a Lightning module that holds a `model` and its `ema`.
    """
    if not any(_COMPILED in name for name in wanted):
        state = {name.replace(_COMPILED, ""): value for name, value in state.items()}
    prefixes = dict.fromkeys(
        name[: at + 1] for name in state for at, char in enumerate(name) if char == "."
    )
    first = next(iter(wanted), "")
    likely = [
        "",
        *(prefix for prefix in prefixes if prefix + first in state or prefix.count(".") < 2),
    ]
    fits = {prefix: sum(prefix + name in state for name in wanted) for prefix in likely}
    best = [prefix for prefix in fits if fits[prefix] == max(fits.values()) > 0] or [""]
    others = {name: value for name, value in state.items() if not name.startswith(tuple(best))}
    for prefix in sorted(best, key=lambda x: bool(x) and x.removesuffix(".") not in _WRAPPERS):
        inside = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        yield prefix if len(best) > 1 else "", others | inside
