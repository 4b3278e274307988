"""The FP32 outputs that every narrow run is compared with."""

import contextlib
import pickle
import tempfile
from typing import Any

import torch

from precaudit.data.dataset import Dataset
from precaudit.models.model import Model, Output, Outputs, Ranking

_DISK_BYTES = 4 << 30


class Reference:
    """Keeps outputs in a temporary file, and runs the model for those that it does not hold.

    Those that it does hold come back on the CPU.
    """

    def __init__(self, model: Model, data: Dataset) -> None:
        self._model, self._data = model, data
        self._offsets: dict[int, int] = {}
        self._file = tempfile.TemporaryFile(buffering=0, prefix="precaudit-")  # noqa: SIM115

    def __setitem__(self, batch: int, outputs: Outputs) -> None:
        offset = self._file.seek(0, 2)
        if offset < _DISK_BYTES:
            with contextlib.suppress(OSError):  # a full disk costs only time
                packed = {name: _pack(output) for name, output in outputs.items()}
                content = pickle.dumps(packed, protocol=5)
                if self._file.write(content) == len(content):
                    self._offsets[batch] = offset

    def __getitem__(self, batch: int) -> Outputs:
        if batch not in self._offsets:
            self[batch] = outputs = self._model.run(self._data[batch])
            return outputs
        self._file.seek(self._offsets[batch])
        return {name: _unpack(*packed) for name, packed in pickle.load(self._file).items()}

    def close(self) -> None:
        self._file.close()


def _pack(output: Output) -> tuple[Any, ...]:
    ranking = output.ranking and (output.ranking.scores.numpy(force=True), output.ranking.axis)
    return output.value.numpy(force=True), output.tensor, ranking


def _unpack(value: Any, tensor: str, ranking: Any) -> Output:
    scores = ranking and Ranking(torch.from_numpy(ranking[0]), ranking[1])
    return Output(torch.from_numpy(value), tensor, scores)
