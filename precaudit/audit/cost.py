"""The price of a plan, by a roofline of a data-centre GPU. It ranks plans; it is not a timing."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from precaudit.models.graph import Edge, Graph, Layer
from precaudit.models.observer import Port
from precaudit.models.plan import Plan

_BYTES_PER_SECOND = 1.5e12
_NARROW_FLOPS, _FP32_FLOPS = 312e12, 19.5e12
_FP8_FLOPS, _TF32_FLOPS = 2 * _NARROW_FLOPS, _NARROW_FLOPS / 2


@dataclass(frozen=True)
class Cost:
    """What a plan keeps in FP32, and the speed-up over FP32 that the roofline estimates."""

    layers: int
    fp32_layers: int
    fp32_multiply_adds: float  # a share, as is the next
    fp32_elements: float  # of those that layers read and write
    weight_bytes: int
    fp32_weight_bytes: int  # what all the weights take in FP32
    casts: int
    speedup: float
    quantised_multiply_adds: float = 0.0  # a share


def layer_seconds(layer: Layer, narrow: bool) -> float:
    width, flops = (2, _NARROW_FLOPS) if narrow else (4, _FP32_FLOPS)
    return max(layer.elements_moved * width / _BYTES_PER_SECOND, 2 * layer.multiply_adds / flops)


def cast_seconds(edge: Edge) -> float:
    """Runtimes fold the cast of a weight."""
    return 0.0 if edge.is_weight else edge.elements * 6 / _BYTES_PER_SECOND


def has_fp32_end(edge: Edge) -> bool:
    """Whether a tensor is needed in FP32 under every plan."""
    fixed = Port(edge.name, fixed=True)
    source = fixed in edge.producer.outputs if edge.producer else not edge.is_weight
    return source or edge.is_output or any(fixed in layer.inputs for layer in edge.consumers)


def price(graph: Graph, plan: Plan) -> Cost:
    layers, edges = list(graph.layers.values()), list(graph.edges.values())
    wide = {layer for layer in layers if not plan.narrows(layer)}
    quantised = {layer for layer in layers if layer.name in plan.quantised}
    weights = [edge for edge in edges if edge.is_weight]
    seconds = _seconds(layers, edges, wide.__contains__)
    seconds -= sum(_saving(graph, layer, plan) for layer in layers if layer in quantised)

    def share(some: Iterable[Layer], field: str) -> float:
        whole = sum(getattr(layer, field) for layer in layers)
        return float(sum(getattr(layer, field) for layer in some) / max(whole, 1))

    def width(weight: Edge) -> int:
        is_operand = weight.consumers and all(
            x in quantised and weight.name not in _biases(x) for x in weight.consumers
        )
        if is_operand and plan.scheme and plan.scheme.format.is_fp8:
            return 1
        return 4 if True in _ends(weight, wide.__contains__) else 2

    return Cost(
        layers=len(layers),
        fp32_layers=len(wide - quantised),
        fp32_multiply_adds=share(wide - quantised, "multiply_adds"),
        fp32_elements=share(wide - quantised, "elements_moved"),
        weight_bytes=sum(edge.elements * width(edge) for edge in weights),
        fp32_weight_bytes=sum(4 * edge.elements for edge in weights),
        casts=sum(len(_ends(edge, wide.__contains__)) > 1 for edge in edges),
        speedup=sum(layer_seconds(layer, False) for layer in layers) / seconds if seconds else 1.0,
        quantised_multiply_adds=share(quantised, "multiply_adds"),
    )


def _biases(product: Layer) -> list[str]:
    return [port.tensor for port in product.inputs][2:]


def _saving(graph: Graph, layer: Layer, plan: Plan) -> float:
    """What quantising a product saves, if the layer before it writes the operand so."""
    assert plan.scheme
    is_fp8, width = plan.scheme.format.is_fp8, plan.format.bits // 8
    written = sum(graph.edges[port.tensor].elements for port in layer.outputs)
    moved = written * width + (layer.elements_moved - written) * (1 if is_fp8 else width)
    flops = _FP8_FLOPS if is_fp8 else _TF32_FLOPS
    seconds = max(moved / _BYTES_PER_SECOND, 2 * layer.multiply_adds / flops)
    return layer_seconds(layer, plan.narrows(layer)) - seconds


def premium(graph: Graph, plan: Plan, regions: Iterable[Sequence[str]]) -> Iterator[float]:
    """Yield, for each region, the share of the plan's time that narrowing it would save."""

    def seconds(layers: Iterable[Layer], edges: Iterable[Edge], released: Set[str]) -> float:
        return _seconds(
            layers, edges, lambda x: x.fixed or (x.name in plan.keep and x.name not in released)
        )

    whole = seconds(graph.layers.values(), graph.edges.values(), set()) or 1.0
    for region in regions:
        layers = [graph.layers[name] for name in region]
        edges = dict.fromkeys(
            graph.edges[p.tensor] for x in layers for p in (*x.inputs, *x.outputs)
        )
        yield (seconds(layers, edges, set()) - seconds(layers, edges, set(region))) / whole


def _ends(edge: Edge, is_wide: Callable[[Layer], bool]) -> set[bool]:
    """Return the types in which a tensor is needed: True for FP32."""
    return set(map(is_wide, edge.narrowed_by())) | ({True} if has_fp32_end(edge) else set())


def _seconds(
    layers: Iterable[Layer], edges: Iterable[Edge], is_wide: Callable[[Layer], bool]
) -> float:
    casts = sum(cast_seconds(edge) for edge in edges if len(_ends(edge, is_wide)) > 1)
    return casts + sum(layer_seconds(layer, not is_wide(layer)) for layer in layers)
