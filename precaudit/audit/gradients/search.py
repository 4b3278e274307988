"""Find the safe loss scales. The profile only steers: each end of the range is a narrow run."""

import math
from bisect import bisect_left
from functools import partial

from precaudit.audit.gradients.profile import GradientProfile, norm_lost
from precaudit.audit.gradients.result import Search, Trial
from precaudit.audit.gradients.runs import Runs
from precaudit.numerics.formats import BF16

LOWEST, HIGHEST = -32, 64
"""The exponents of the scales that are searched."""

_SLACK = 1.25  # on an error that rounding alone puts past the tolerance
_TRACE = 0.01  # of the tolerance: small values of one sign, lost together, harm beyond their norm
_LUCK = 0.25
RUINED = 0.2
"""An error of the whole gradient at which nothing is left to call safe."""


def search(runs: Runs, profile: GradientProfile) -> Search:
    """An overflow in the forward pass is judged by its effect: tanh hides that of GELU's cube."""
    found = _search(runs, profile)
    if found.obstacle and profile.overflowing:
        return Search(obstacle="forward-overflow", culprits=tuple(profile.overflowing)[:1])
    return found


def _search(runs: Runs, profile: GradientProfile) -> Search:
    format, tolerance = profile.options.format, profile.options.tolerance
    if (top := _greatest(runs, profile)) < LOWEST:
        return Search(obstacle="not-finite")
    best = runs.trial(format, top)
    if harmed := _harmed_by_range(runs, profile, best):
        return harmed
    if best.error > RUINED:
        return Search(best, None, "inaccurate", (best.worst,))
    limits = {name: max(tolerance, _SLACK * error) for name, error in best.errors.items()}
    # One scale alone leaves no room for the next batch.
    if cramped := runs.trial(format, top - 1).beyond(limits):
        return Search(best, None, "too-wide", cramped)

    holds = partial(runs.holds, format, limits=limits)
    low = LOWEST + bisect_left(range(LOWEST, top - 1), True, key=holds)
    # Gradients spike and they fade, so leave equal room for both. BF16 seldom needs any scale.
    while not holds(chosen := max(low, min(0, top - 1)) if format == BF16 else (low + top) // 2):
        low = chosen + 1
    return Search(runs.trial(format, chosen), (2.0**low, 2.0**top))


def _harmed_by_range(runs: Runs, profile: GradientProfile, best: Trial) -> Search | None:
    """An error that is there at the greatest scale is rounding, unless BF16, with an eighth of the
    precision and all of FP32's range, does better."""
    format, tolerance = profile.options.format, profile.options.tolerance
    if format == BF16 or best.errors[best.worst] <= tolerance:
        return None
    rival = runs.trial(BF16, 0).errors
    lost = (norm_lost(seen, format, best.scale) for seen in profile.at_risk.values())
    underflows = max(lost, default=0) > tolerance * _TRACE
    # With every value in range, BF16 may win by luck: one ReLU that flips is enough.
    out_of_range = underflows or profile.forward_underflows or profile.overflowing
    least = max(tolerance, 0 if out_of_range else _LUCK)
    worse = best.beyond({name: max(least, rival.get(name, 0)) for name in best.errors})
    return Search(best, None, "too-wide" if underflows else "inaccurate", worse) if worse else None


def _greatest(runs: Runs, profile: GradientProfile) -> int:
    """The peaks set a ceiling. A sum inside an operator, or a spike from rounding, can lower it."""
    format = profile.options.format
    peak = max((seen.peak for seen in profile.at_risk.values()), default=0)
    ceiling = min(math.floor(math.log2(format.largest / peak)), HIGHEST) if peak else HIGHEST
    exponents = range(ceiling, LOWEST - 1, -1)
    for exponent in exponents[:2]:
        if runs.trial(format, exponent).is_finite:
            return exponent
    return ceiling - bisect_left(exponents, True, key=lambda x: runs.trial(format, x).is_finite)
