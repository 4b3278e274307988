"""Start a job that several ranks share: all must hold the same one, and only rank 0 goes on."""

import pickle
from collections.abc import Callable, Sequence
from hashlib import sha256

from precaudit.api.provenance import of_weights
from precaudit.audit.gates.judge import Gates
from precaudit.audit.options import Options
from precaudit.audit.result import Provenance
from precaudit.audit.team import Team, need_alike
from precaudit.audit.worker import Worker
from precaudit.data.dataset import Dataset
from precaudit.models.candidate import Candidate
from precaudit.models.model import Model


def assemble(
    team: Team,
    model: Model,
    data: Dataset,
    options: Sequence[Options],
    gates: Gates,
    provenance: Provenance,
    load: Callable[[Options], Model],
    candidate: Candidate | None = None,
) -> None:
    """Returns on rank 0 alone. `model` is for the first of `options`; `load` gives the others."""
    if team.size == 1:
        return
    terms = {
        "the version of precaudit": provenance.versions.get("precaudit"),
        "the options": (list(options), provenance.options),
        **{
            f"the {role}": [digest.sha256 for digest in provenance.inputs if digest.role == role]
            for role in ("model", "data", "candidate", "labels", "classes", "metric")
        },
        # A factory may read weights from a file that we know nothing of.
        "the weights": of_weights(model),
        "the samples": [sha256(pickle.dumps(x)).digest() for x in (data.sizes, *data.labels)],
    }
    if team.rank:

        def model_for(wanted: Options) -> Model:
            return model if wanted == options[0] else load(wanted)

        Worker(model_for, candidate, data, gates, terms, team).serve()
    need_alike(terms, team.ask("terms"))
