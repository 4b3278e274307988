"""Settings for a process that does nothing but audit. A caller from Python keeps its own."""

import ctypes
import gc
import os
import platform
import sys
from importlib import import_module

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def import_engine() -> None:
    if "torch" in sys.modules:
        return
    # OpenMP's threads spin for milliseconds by default, which is ruinous on cores that are shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    _reuse_freed_memory()
    # torch makes a million objects that never die, and the collector would walk them often.
    gc.disable()
    import_module("precaudit.audit.scan")
    gc.freeze()
    gc.enable()


def _reuse_freed_memory() -> None:
    """glibc hands each freed activation back to the system, and the next faults its pages in."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        limits = {_M_MMAP_THRESHOLD: 1 << 30, _M_TRIM_THRESHOLD: 1 << 30, _M_TOP_PAD: 1 << 26}
        for setting, size in limits.items():
            ctypes.CDLL(None).mallopt(setting, size)
