"""Lines between rank 0 and each other rank, over gloo.

The group is private. Were it torch's default one, a user's loader would shard the data by itself.
"""

import os
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch

PATIENCE = timedelta(minutes=2)  # for the ranks to start
# A process that dies closes its sockets at once. A machine that vanishes only falls silent.
_PULSE, _SILENCE = timedelta(seconds=20), timedelta(minutes=5)


def connect(rank: int, size: int) -> Any:
    """Meet the other ranks where MASTER_ADDR and MASTER_PORT say."""
    distributed: Any = torch.distributed
    store, _, _ = next(distributed.rendezvous("env://", rank, size, timeout=PATIENCE))
    # torchrun's store outlives a restart, and a script under it may run several jobs.
    attempt = f"precaudit/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    job = distributed.PrefixStore(f"{attempt}/{store.add(f'{attempt}/{rank}', 1)}", store)
    return distributed.ProcessGroupGloo(job, rank, size, PATIENCE)


class Link:
    """A thread passes each message of `peer` to `heard`, and calls `lost` once the line is dead."""

    def __init__(
        self, group: Any, peer: int, heard: Callable[[bytes], None], lost: Callable[[], None]
    ) -> None:
        self._group, self._peer, self._heard, self._lost = group, peer, heard, lost
        self._sending = threading.Lock()
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()
        threading.Thread(target=self._pulse, daemon=True).start()

    def send(self, message: object) -> None:
        self._send(pickle.dumps(message))

    def _send(self, content: bytes) -> None:
        parts = [torch.tensor([len(content)], device="cpu")]
        parts += [torch.frombuffer(bytearray(content), dtype=torch.uint8)] if content else []
        with self._sending, suppress(RuntimeError):  # the listener reports a dead line
            for part in parts:
                self._group.send([part], self._peer, 0).wait(_SILENCE)

    def _receive(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        part = torch.empty(count, dtype=dtype)
        self._group.recv([part], self._peer, 0).wait(_SILENCE)
        return part

    def _listen(self) -> None:
        try:
            with suppress(RuntimeError):
                while True:
                    if length := int(self._receive(1, torch.int64)):
                        self._heard(self._receive(length, torch.uint8).numpy().tobytes())
        finally:
            self._lost()

    def _pulse(self) -> None:
        while self.listener.is_alive():
            time.sleep(_PULSE.total_seconds())
            self._send(b"")
