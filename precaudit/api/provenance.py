"""Record what a job ran on: versions, options and hashes. Of a path, only the name is kept."""

import hashlib
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from precaudit.audit.result import Digest, Provenance
from precaudit.data.dataset import Dataset
from precaudit.models.model import Model
from precaudit.numerics.devices import CPU

_PACKAGES = ("precaudit", "torch", "onnx", "onnxruntime", "numpy")


def record(
    model: Model,
    data: Dataset | None,
    options: Mapping[str, object],
    **files: Iterable[Path],
) -> Provenance:
    """`options` are those beyond `Options`, and `files` are further inputs, by their role.

    A file's hash is what `sha256sum` prints. Data is hashed as the batches that the model was
    fed, so that scaling and tokenizing count, and data in memory has a hash too.
    """
    digests = [
        _of_file(role, path)
        for role, paths in {"model": model.files, **files}.items()
        for path in paths
        if path.is_file()  # a pipe cannot be read twice
    ]
    if not model.files:
        digests.insert(0, Digest("model", "weights in memory", of_weights(model)))
    if data is not None:
        arrays = (pair for batch in data for pair in sorted(batch.items()))
        digests.append(Digest("data", "batches as fed", _of_arrays(arrays)))
    if model.device != CPU:
        options = {**options, "device": model.device.type}
    given = {name: _without_folder(value) for name, value in options.items() if value is not None}
    return Provenance(dict(_versions()), given, tuple(digests))


def of_weights(model: Model) -> str:
    return _of_arrays((name, w.value.numpy(force=True)) for name, w in model.weights.items())


def _versions() -> Iterator[tuple[str, str]]:
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            yield package, metadata.version(package)
    yield "python", platform.python_version()


def _of_file(role: str, path: Path) -> Digest:
    with path.open("rb") as file:
        return Digest(role, path.name, hashlib.file_digest(file, "sha256").hexdigest())


def _of_arrays(arrays: Iterable[tuple[str, NDArray[Any]]]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays:
        values = np.ascontiguousarray(array.astype(str) if array.dtype == object else array)
        digest.update(ascii((name, values.dtype.str, values.shape)).encode())
        digest.update(values.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _without_folder(value: object) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_without_folder, value))
    if isinstance(value, os.PathLike) or (isinstance(value, str) and PurePath(value).anchor):
        return PurePath(value).name
    return value.item() if isinstance(value, np.generic) else value
