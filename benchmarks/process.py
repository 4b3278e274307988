"""Time a whole process, and read its peak memory as Linux reports it."""

import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    seconds: float
    gigabytes: float
    failure: str | None


def measure(command, most_seconds=3600.0, most_gigabytes=18.0, allowed=(0,)) -> Usage:
    """A process that passes a limit is killed, before the system picks one to kill."""
    start, failure = time.perf_counter(), None
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        if pages * os.sysconf("SC_PAGE_SIZE") > most_gigabytes * 1e9:
            failure = "out of memory"
        elif time.perf_counter() - start > most_seconds:
            failure = "out of time"
        if failure:
            os.kill(process.pid, 9)
        time.sleep(0.01)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if not failure and process.returncode not in allowed:
        failure = f"exit {process.returncode}"
    return Usage(time.perf_counter() - start, ended[2].ru_maxrss * 1024 / 1e9, failure)
