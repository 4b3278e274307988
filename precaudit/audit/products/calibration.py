"""The products that can be quantised, each with the scales that the profile gives it."""

from collections.abc import Container, Iterator

import torch

from precaudit.audit.bench import Bench
from precaudit.audit.finding import Finding
from precaudit.audit.hazards.hazard import names
from precaudit.audit.hazards.ranges import HEADROOM
from precaudit.audit.measurement import percent
from precaudit.audit.profile import Range
from precaudit.models.graph import Graph
from precaudit.models.plan import Product
from precaudit.numerics.formats import FP32
from precaudit.numerics.scaling import scale_for
from precaudit.numerics.scheme import Scheme


def calibrate(bench: Bench, scheme: Scheme) -> tuple[Product, ...]:
    """Where an overflow would give NaN or Inf, a scale leaves its activation room to double."""
    operands = bench.profile.operands

    def scale(layer: str, side: int) -> float | None:
        seen = operands[layer, side]
        if seen.is_weight or not scheme.format.is_scaled:
            return None
        peak = seen.statistics.peak * (1 if scheme.saturate else HEADROOM)
        return float(scale_for(torch.tensor(peak), scheme)) if scheme.is_calibrated else 1.0

    return tuple(
        Product(name, (scale(name, 0), scale(name, 1)))
        for name, layer in bench.profile.graph.layers.items()
        if operands.keys() >= {(name, 0), (name, 1)}
        and (scheme.base == FP32 or not any(port.fixed for port in layer.outputs))
    )


def overshoot(seen: Range, scale: float | None, scheme: Scheme) -> float:
    """How many times an operand's peak is the largest value that its scale lets the format hold."""
    scale = scale if scheme.is_calibrated or not scheme.format.is_scaled else 1.0
    return seen.statistics.peak / (scale * scheme.format.largest) if scale else 0.0


def left_out(graph: Graph, products: Container[str], scheme: Scheme) -> Iterator[Finding]:
    """Own up to the multiply-adds that no plan can quantise."""
    if others := [x for x in graph.layers.values() if x.multiply_adds and x.name not in products]:
        share = sum(x.multiply_adds for x in others) / graph.multiply_adds
        ops = ", ".join(sorted({layer.op for layer in others}))
        message = (
            f"{ops} is not put in {scheme.format} here, which leaves out {percent(share)} of the "
            "multiply-adds. The verdict holds only if the target leaves them out too."
        )
        yield Finding("no-narrow-form", "note", names(others), message)
