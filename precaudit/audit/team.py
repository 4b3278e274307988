"""The processes that share a job's passes over all the data.

Rank 0 runs the method and takes every decision. The others only answer its questions about their
own batches, so ranks whose last bits differ cannot drift into measuring different plans.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn, TypeAlias

from precaudit.errors import InputError

Question: TypeAlias = Literal["terms", "verify", "profile", "score", "compare"]
"""Each is a method of `Worker`."""


class Team:
    """A team of one. Nothing in the package joins a larger one but the command line."""

    rank, size = 0, 1
    local_rank: int | None = None

    def share(self, batches: int) -> range:
        """This rank's batches. Shares follow each other in rank order, and rank 0 has the first."""
        start, stop = (-(-batches * k // self.size) for k in (self.rank, self.rank + 1))
        return range(start, stop)

    def ask(self, question: Question, *details: object) -> Iterable[Any]:
        """Set the other ranks to work. Their answers, in rank order, are awaited as they are read,
        and must be read before the next question. What a rank raised is raised in its turn."""
        return ()

    def serve(self, worker: object) -> NoReturn:
        """Answer rank 0 until it ends the job, and this process with it."""
        raise NotImplementedError

    def finish(self) -> None:
        """Raise if a rank was lost. From here on, rank 0 needs no other."""


ALONE = Team()


def need_alike(ours: Mapping[str, object], others: Iterable[Mapping[str, object]]) -> None:
    for rank, theirs in enumerate(others, 1):
        if unlike := [name for name in ours if theirs.get(name) != ours[name]]:
            raise InputError(
                f"Rank {rank} and rank 0 differ in {' and '.join(unlike)}. Give every rank the "
                "same command and files, and all of the data in one order, or run one process."
            )
