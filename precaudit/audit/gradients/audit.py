"""The steps of an audit of gradients, in order."""

from collections.abc import Sequence
from typing import Any

from precaudit.audit.finding import count
from precaudit.audit.gradients.profile import GradientProfile, norm_lost, zeroed_share
from precaudit.audit.gradients.result import (
    Gradient,
    GradientOptions,
    GradientResult,
    Trial,
    WeightGradient,
)
from precaudit.audit.gradients.runs import Runs
from precaudit.audit.gradients.search import search
from precaudit.audit.result import Provenance
from precaudit.numerics.formats import BF16
from precaudit.numerics.statistics import Statistics


def audit_gradients(
    model: str, runs: Runs, options: GradientOptions, notes: Sequence[str], provenance: Provenance
) -> GradientResult:
    profile = GradientProfile(runs, options)
    found = search(runs, profile)
    unscaled = runs.trial(options.format, 0)
    fallback = runs.trial(BF16, 0) if found.obstacle and options.format != BF16 else None

    if idle := [name for name in runs.trainer.weights if name not in runs.judged]:
        weights = f"{count(len(idle), 'weight')}, such as {idle[0]}"
        notes = [*notes, f"Not judged, with a gradient that is zero or noise in FP32: {weights}."]
    return GradientResult(
        **vars(found),
        model=model,
        options=options,
        samples=sum(runs.data.sizes),
        batch_size=max(runs.data.sizes),
        unscaled=unscaled,
        fallback=fallback,
        layers=tuple(
            Gradient(name, op, **_figures(profile, name, profile.layers[name], found.best))
            for name, op in profile.ops.items()
            if name in profile.layers
        ),
        weights=tuple(_weight(profile, name, unscaled, found.best) for name in profile.weights),
        swallowed={
            optimiser: counts.total() / profile.updates.total()
            for optimiser, counts in profile.swallowed.items()
        },
        notes=tuple(notes),
        provenance=provenance,
    )


def _figures(
    profile: GradientProfile, name: str, seen: Statistics, best: Trial | None
) -> dict[str, Any]:
    format = profile.options.format
    return {
        "narrow": name in profile.narrow,
        "statistics": seen,
        "norm_lost": norm_lost(seen, format, 1),
        "scaled_zeroed_share": best and zeroed_share(seen, format, best.scale),
        "scaled_norm_lost": best and norm_lost(seen, format, best.scale),
    }


def _weight(
    profile: GradientProfile, name: str, unscaled: Trial, best: Trial | None
) -> WeightGradient:
    updates = profile.updates[name]
    swallowed = {k: counts[name] / updates for k, counts in profile.swallowed.items() if updates}
    return WeightGradient(
        name,
        None,
        **_figures(profile, name, profile.weights[name], best),
        error=unscaled.errors.get(name),
        scaled_error=best.errors.get(name) if best else None,
        swallowed_sgd=swallowed.get("sgd"),
        swallowed_adam=swallowed.get("adam"),
    )
