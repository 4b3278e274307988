"""The team of a command that torchrun started. All its ranks end with rank 0's exit code."""

import _thread
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn

from precaudit.audit.team import Question, Team
from precaudit.cli.exits import INTERRUPTED, TOOL_FAILED, RankLost
from precaudit.cli.links import PATIENCE, Link, connect
from precaudit.errors import InputError, PrecauditError, first_line
from precaudit.numerics.devices import explaining_faults
from precaudit.report.text import printable

_QUIET_WAIT = _LAST_WAIT = 5  # seconds
_TO_RUN_ALONE = "To run alone, unset WORLD_SIZE."


@contextmanager
def joined(job: Callable[[Team], object]) -> Iterator[Team]:
    """Join the ranks that the environment names. The block runs on rank 0, and ends the process.

    The others run `job` until it has them serve.
    """
    rank, size = _number("RANK"), _number("WORLD_SIZE")
    if rank >= size:
        raise InputError(f"RANK is {rank}, and must be below WORLD_SIZE, {size}. {_TO_RUN_ALONE}")
    local_rank = _number("LOCAL_RANK") if "LOCAL_RANK" in os.environ else None
    group = _meet(rank, size)
    if rank:
        _Follower(group, local_rank).attend(job)
    leader, code = _Leader(group, local_rank), TOOL_FAILED
    try:
        yield leader
        code = 0
    except SystemExit as end:
        code = end.code if isinstance(end.code, int) else TOOL_FAILED
    except Exception:
        traceback.print_exc()
    finally:
        leader.dismiss(code)


def _number(name: str) -> int:
    if not (text := os.environ[name].strip()).isdecimal():
        raise InputError(f"{name} is {text!r}, which is no whole number. {_TO_RUN_ALONE}")
    return int(text)


def _meet(rank: int, size: int) -> Any:
    """A cluster may set these variables for a job whose other ranks never run this command."""
    whom = f"{size} ranks at {os.environ['MASTER_ADDR']}:{_number('MASTER_PORT')}"
    word = f"Rank {rank} waits up to {PATIENCE.seconds} s for {whom}. {_TO_RUN_ALONE}"
    timer = threading.Timer(_QUIET_WAIT, _say, [word])
    timer.start()
    try:
        return connect(rank, size)
    except (RuntimeError, ValueError) as error:
        cause = first_line(error)
        raise PrecauditError(
            f"The {whom} did not meet: {cause}\nStart the command on each. {_TO_RUN_ALONE}"
        ) from error
    finally:
        timer.cancel()


def _say(words: str) -> None:
    print(printable(words), file=sys.stderr, flush=True)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()


def _leave(code: int) -> NoReturn:
    """Python's own exit can abort while a thread waits inside gloo."""
    _flush()
    os._exit(code)


class _Leader(Team):
    def __init__(self, group: Any, local_rank: int | None) -> None:
        self.size, self.local_rank = group.size(), local_rank
        self._loss: RankLost | None = None
        self._needs_all, self._is_ending = True, False
        signal.signal(signal.SIGTERM, self._stop)
        self._answers = {rank: SimpleQueue[bytes]() for rank in range(1, self.size)}
        self._links = [
            Link(group, rank, answers.put, partial(self._lose, rank))
            for rank, answers in self._answers.items()
        ]
        self._asked = 0

    def ask(self, question: Question, *details: object) -> Iterable[Any]:
        self._asked += 1
        for link in self._links:
            link.send((self._asked, question, details))
        return map(partial(self._answer, self._asked), self._answers)

    def finish(self) -> None:
        self._needs_all = False
        if self._loss:
            raise self._loss

    def dismiss(self, code: int) -> NoReturn:
        """torchrun stops every rank once one has failed, so they go only when all is said."""
        self._needs_all, self._is_ending = False, True
        _flush()
        for link in self._links:
            link.send(code)
        for link in self._links:
            link.listener.join(_LAST_WAIT)
        _leave(code)

    def _answer(self, asked: int, rank: int) -> Any:
        content = self._answers[rank].get()
        if self._loss:
            raise self._loss
        if isinstance(message := pickle.loads(content), PrecauditError):
            raise type(message)(f"On rank {rank}: {message}")
        number, answer = message
        assert number == asked, "an answer to an earlier question was not read"
        return answer

    def _lose(self, rank: int) -> None:
        """Runs in a listener's thread, and stops the main one whatever that is doing."""
        if self._needs_all and not self._loss:
            self._loss = RankLost(f"Rank {rank} was lost, so there is no verdict.")
            _thread.interrupt_main(signal.SIGTERM)
            for answers in self._answers.values():
                answers.put(b"")

    def _stop(self, *cause: object) -> None:
        """Only once: torchrun's own signal for a lost rank must not cut the cleaning up short."""
        if not self._is_ending:
            self._is_ending = True
            raise self._loss or KeyboardInterrupt


class _Follower(Team):
    """It writes nothing, so it can be ended at any moment."""

    def __init__(self, group: Any, local_rank: int | None) -> None:
        self.rank, self.size, self.local_rank = group.rank(), group.size(), local_rank
        self._questions = SimpleQueue[tuple[int, Question, tuple[object, ...]]]()
        self._link = Link(group, 0, self._hear, self._lose)

    def attend(self, job: Callable[[Team], object]) -> NoReturn:
        try:
            self._link.send(self._failure_of(job))
            self._link.listener.join()
        except KeyboardInterrupt:
            _leave(INTERRUPTED)
        _leave(TOOL_FAILED)

    def serve(self, worker: object) -> NoReturn:
        while True:
            number, question, details = self._questions.get()
            self._link.send((number, getattr(worker, question)(*details)))

    def _failure_of(self, job: Callable[[Team], object]) -> PrecauditError:
        try:
            with explaining_faults():
                job(self)
        except PrecauditError as error:
            return error
        except (Exception, SystemExit):
            return PrecauditError(f"precaudit itself failed.\n{traceback.format_exc()}")
        return PrecauditError("the job ended before rank 0's.")

    def _hear(self, content: bytes) -> None:
        if isinstance(message := pickle.loads(content), int):
            _leave(message)
        self._questions.put(message)

    def _lose(self) -> None:
        _say(f"error: Rank {self.rank} lost rank 0, so there is no verdict.")
        _leave(TOOL_FAILED)
