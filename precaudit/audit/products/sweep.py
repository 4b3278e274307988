"""How far the outputs move when one product alone is quantised."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from precaudit.audit.bench import Bench
from precaudit.audit.measurement import Measurement
from precaudit.audit.sensitivity import ALWAYS_MEASURED, Sensitivity
from precaudit.audit.taps import Taps, squared_sum
from precaudit.models.observer import Operand
from precaudit.models.plan import Plan
from precaudit.numerics.scaling import quantise


def sweep_products(bench: Bench, plan: Plan, batches: Sequence[int]) -> dict[str, Sensitivity]:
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
