"""How far the outputs move when one product alone is quantised."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from precaudit.audit.bench import Bench
from precaudit.audit.measurement import Measurement
from precaudit.audit.sensitivity import ALWAYS_MEASURED, Sensitivity
from precaudit.audit.taps import Taps, squared_sum
from precaudit.models.observer import Operand
from precaudit.models.plan import Plan
from precaudit.numerics.scaling import quantise

_OFF_CENTRE = 2  # times the size that logits have without their mean
_UNFORESEEN = 2  # times the error that the products' own add up to


def sweep_products(bench: Bench, plan: Plan, batches: Sequence[int]) -> dict[str, Sensitivity]:
    """Sweep some batches, and the plan's worst too if they do not account for how it fails."""
    every = replace(plan, keep=frozenset())
    found = _sweep(bench, every, batches)
    whole = bench.measure(plan, bench.options.flush_modes[0], "Verifying a plan")
    if whole.worst_batch in batches or bench.load(whole) <= whole.margin:
        return found
    foreseen = math.hypot(*(found[name].error for name in plan.quantised))
    if whole.faults or whole.load(1.0) > _UNFORESEEN * foreseen * whole.emphasis:
        return _sweep(bench, every, [*batches, whole.worst_batch])
    return found


def _sweep(bench: Bench, plan: Plan, batches: Sequence[int]) -> dict[str, Sensitivity]:
    """Estimate each of a plan's products, then run the top ones and those without a gradient."""
    taps = _OperandTaps(plan)
    if bench.options.sweep == "estimate":
        taps.sweep(bench, batches, plan.replacements, len(batches))
    found = {name: Sensitivity(math.sqrt(taps.errors[name])) for name in plan.quantised}
    ranked = sorted(found, key=lambda name: -found[name].error)
    chosen = [x for k, x in enumerate(ranked) if k < ALWAYS_MEASURED or not found[x].error]
    wide = replace(plan, keep=bench.choices.union(found))
    flush = bench.options.flush_modes[0]
    trials = bench.trials([{name} for name in chosen], batches, wide, flush, "Measuring layers")
    return found | {name: _sensitivity(bench, t) for name, t in zip(chosen, trials, strict=True)}


def binding_errors(
    bench: Bench, plan: Plan, batches: Sequence[int], sensitivities: Mapping[str, Sensitivity]
) -> dict[str, float]:
    """Return each product's error by the term of the budget that decides.

    Logits with a large mean are far further off once it is taken away, and not by one factor for
    all products: the noise of a language model's head is all in what remains.
    """
    whole = bench.measure(plan, bench.options.flush_modes[0], "Verifying a plan")
    taps = _OperandTaps(plan)
    wide = bench.reference[batches[0]]
    logits = (output.name for output in whole.outputs if output.centred and output.name in wide)
    taps.centred = {name for name in logits if _is_off_centre(wide[name].value)}
    if taps.centred and bench.load(whole) > whole.margin:
        taps.sweep(bench, batches, plan.replacements, len(batches))
    return {name: max(x.error, math.sqrt(taps.errors[name])) for name, x in sensitivities.items()}


def _is_off_centre(logits: Tensor) -> bool:
    centred = logits - logits.mean(-1, keepdim=True)
    return squared_sum(logits) > _OFF_CENTRE**2 * squared_sum(centred)


def _sensitivity(bench: Bench, trial: Measurement) -> Sensitivity:
    """Changed integers count as the error that would take as much of the budget."""
    changed = trial.load(math.inf) * min(bench.options.max_error, 1.0)
    return Sensitivity(max(trial.error, changed), measured=True)


class _OperandTaps(Taps[Operand]):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan
        self.errors: dict[str, float] = defaultdict(float)

    def multiply(self, operand: Operand, value: Tensor) -> Tensor:
        return self.tap(operand, value) if operand.layer in self._plan.quantised else value

    def credit(self, place: Operand, value: Tensor, gradient: Tensor) -> Tensor:
        assert self._plan.scheme
        scale = self._plan.quantised[place.layer][place.side]
        change = quantise(value, self._plan.scheme, place.axes, scale) - value
        if not math.isfinite(error := _squared_effect(change * gradient)):
            gradient = gradient.nan_to_num(0, 0, 0)  # as from a root or a quotient at zero
            error = _squared_effect(change * gradient)
        self.errors[place.layer] += math.inf if math.isnan(error) else error * self.scale
        return gradient


def _squared_effect(effects: Tensor) -> float:
    """Errors that share a sign, as those of small attention weights do, add up along a row."""
    return max(squared_sum(effects), squared_sum(effects.sum(-1)))
