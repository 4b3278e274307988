"""The options that `scan` and `check` share beside the budget: gates, labels and metrics."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from precaudit.audit.gates.judge import Gates
from precaudit.audit.gates.limits import Limits
from precaudit.audit.gates.metric import Task
from precaudit.audit.gates.perplexity import Perplexity
from precaudit.audit.gates.table import MetricSource, metric_file, metric_named
from precaudit.audit.options import from_keywords
from precaudit.data.dataset import Dataset
from precaudit.data.labels.read import LabelSource, class_names, read_labels
from precaudit.data.options import DataOptions
from precaudit.errors import InputError


@dataclass(frozen=True, eq=False)
class GateOptions(Limits):
    """Each field is the command-line option of the same name."""

    labels: LabelSource | None = None
    metric: MetricSource | None = None
    classes: str | os.PathLike[str] | None = None
    scored_output: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scores and (self.classes or self.scored_output):
            raise InputError("--classes and --scored-output are for a score. Pass --max-drop too.")
        _ = self.files  # a missing one is named before the model is loaded

    @property
    def scores(self) -> bool:
        return any(given is not None for given in (self.max_drop, self.labels, self.metric))

    @property
    def wants_carried_labels(self) -> bool:
        return self.scores and self.labels is None

    @property
    def files(self) -> dict[str, list[Path]]:
        return files_among(
            labels=self.labels, classes=self.classes, metric=metric_file(self.metric)
        )

    @property
    def settings(self) -> dict[str, object]:
        """The options that were given, with a word in place of what is only in memory."""
        plain = (str, os.PathLike, float, int)
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {name: x if isinstance(x, plain) else "in memory" for name, x in given.items()}

    def gates(self, data: Dataset, beside: Path | None) -> Gates:
        """Read the labels and load the metric. `beside` is the model's folder."""
        if not self.scores:
            return Gates(self)
        make = metric_named(self.metric or "top1")
        classes = class_names(Path(self.classes) if self.classes else None, beside)
        labels = read_labels(self.labels, data)
        if make is Perplexity and self.labels is not None:
            raise InputError("Perplexity scores the text's own next tokens. Leave out --labels.")
        return Gates(self, make(Task(data, labels, classes, self.scored_output)))


def split_options(options: Mapping[str, Any]) -> tuple[GateOptions, DataOptions]:
    gating = {field.name for field in fields(GateOptions)}
    return (
        from_keywords(GateOptions, **{k: v for k, v in options.items() if k in gating}),
        from_keywords(DataOptions, **{k: v for k, v in options.items() if k not in gating}),
    )


def files_among(**options: object) -> dict[str, list[Path]]:
    """Return the options that are paths. One that names no file raises InputError."""
    paths = {name: Path(x) for name, x in options.items() if isinstance(x, str | os.PathLike)}
    for name, path in paths.items():
        if not path.is_file():
            raise InputError(f"--{name} {path} is not a file. Check the path.")
    return {name: [path] for name, path in paths.items()}
