"""What has become of a model since its plan was made."""

from collections.abc import Iterator, Set

from precaudit.audit.bench import Bench
from precaudit.audit.finding import Finding, count, number
from precaudit.audit.hazards.ranges import HEADROOM
from precaudit.audit.profile import Range
from precaudit.errors import InputError
from precaudit.models.graph import Layer
from precaudit.models.model import structure_of
from precaudit.models.plan import Plan

_GROWTH = 1.1  # beyond what a plan file's three digits explain
_WORTH_A_NOTE = 16  # times below the limit


def peaks_of(bench: Bench) -> tuple[tuple[str, float | None], ...]:
    """Return what a plan carries, so that a later check can tell what has changed."""
    layers = bench.profile.graph.layers
    ran = {name: _highest(bench, layer).statistics.peak for name, layer in layers.items()}
    return tuple((ran | dict.fromkeys(sorted(bench.choices - ran.keys()))).items())


def check_fit(bench: Bench, plan: Plan, name: str, mend: str) -> None:
    """Raise InputError if the model's weights or layers are not those of the plan's model."""
    if misfit := next(_misfits(bench, plan), None):
        raise InputError(f"{name} no longer fits {bench.model.name}: {misfit}. {mend}")


def _misfits(bench: Bench, plan: Plan) -> Iterator[str]:
    model, layers = bench.model, bench.profile.graph.layers
    now, then = dict(structure_of(model)), dict(plan.structure)
    # An eager model shows the numbers in its calls as weights, but only of the layers that ran.
    ran = layers.keys() | dict(plan.peaks).keys() if model.wiring else set()
    for weight in (*then, *now) if then else ():
        if weight.rpartition("/")[0] in ran:
            continue
        if weight not in now:
            yield f"the model no longer has the weight {weight!r}"
        elif weight not in then:
            yield f"the model has a new weight, {weight!r}"
        elif now[weight] != then[weight]:
            yield f"{weight!r} is {list(now[weight])}, and was {list(then[weight])}"
    for change in plan.replacements:
        if change.weight not in now and not model.wiring:
            yield f"it changes {change.weight!r}, which the model lacks"
    never_ran = {layer for layer, peak in plan.peaks if peak is None}
    idle = {model.modules.get(layer) for layer in bench.choices - layers.keys()} - {None}
    for layer in sorted(plan.keep - bench.choices - layers.keys() - never_ran):
        if layer.rpartition("/")[0] not in idle:
            yield f"it keeps {layer!r}, and no such layer ran on this data"
    # An eager model's layers come and go with the data, and an unknown one runs as written.
    if plan.peaks and not model.wiring and (new := layers.keys() - dict(plan.peaks).keys()):
        yield f"the model has {count(len(new), 'new layer')}, such as {min(new)!r}"


def headroom(bench: Bench, plan: Plan, narrow: Set[str]) -> Iterator[Finding]:
    """Tell of narrow layers near the format's limit. With a plan's peaks, of those that grew."""
    format, then = bench.options.storage, dict(plan.peaks)
    near: dict[str, Range] = {}
    for name, layer in bench.profile.graph.layers.items():
        seen = _highest(bench, layer)
        peak, before = seen.statistics.peak, then.get(name)
        room = format.largest / peak if peak else _WORTH_A_NOTE
        if name not in narrow:
            continue
        if before is None:
            tight = 1 <= room < HEADROOM
        else:
            growth = _GROWTH if room < HEADROOM else HEADROOM
            tight = before <= format.largest and room < _WORTH_A_NOTE and peak > growth * before
        if tight:
            near[name] = seen
    if not near:
        return
    layers = sorted(near, key=lambda name: -near[name].statistics.peak)
    seen, before = near[layers[0]], then.get(layers[0])
    peak, sample = seen.statistics.peak, seen.peak_sample(bench.data)
    message = f"Values reach {number(peak)}, where {format}'s limit is {number(format.largest)}."
    if before:
        message += (
            f" Headroom fell from {number(format.largest / before)}x to "
            f"{number(format.largest / peak)}x since the plan was made."
        )
    if peak * HEADROOM > format.largest:
        cure = "A scan shows whether it must stay in FP32."
        yield Finding("headroom", "warning", tuple(layers), message, cure, sample=sample)
    else:
        yield Finding("headroom", "note", tuple(layers), message, sample=sample)


def _highest(bench: Bench, layer: Layer) -> Range:
    """The largest of the tensors that a layer rounds when it is narrow."""
    ports = (port for port in (*layer.inputs, *layer.outputs) if not port.fixed)
    ranges = (bench.profile.ranges[port.tensor] for port in ports)
    return max(ranges, key=lambda seen: seen.statistics.peak, default=Range())
