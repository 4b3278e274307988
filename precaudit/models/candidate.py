"""A model that was made narrow already, by whichever tool."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Protocol

from precaudit.inputs import Batch
from precaudit.models.model import Outputs
from precaudit.models.observer import Observer
from precaudit.models.plan import Plan


class Candidate(Protocol):
    """Takes its original's batches, and gives outputs under its original's names."""

    @property
    def files(self) -> Sequence[Path]: ...

    @property
    def weights(self) -> Set[str]:
        """The names of its stored tensors."""

    @property
    def narrow(self) -> Set[str]:
        """The layers that have run narrow so far."""

    @property
    def casts(self) -> Set[str]:
        """Those of them that only change a float's type."""

    @property
    def quantised(self) -> Set[str]:
        """The products that read both operands from FP8."""

    @property
    def objection(self) -> str | None:
        """Why its own runtime would refuse to load it, if it would."""

    def verify(self, batch: Batch) -> Sequence[str]:
        """Return notes for the user. Raises InputError if it cannot stand in for the original."""

    def run(
        self,
        batch: Batch,
        plan: Plan | None = None,
        observer: Observer | None = None,
        flush: bool = False,
    ) -> Outputs:
        """Run a batch with every tensor rounded to the type that the candidate gives it.

        The layers that `plan` keeps round nothing. Weights stay as they are stored.
        """
