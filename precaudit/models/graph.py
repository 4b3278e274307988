"""The graph of a model, as its runs record it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from precaudit.models.observer import Call, Observer, Port, Role, Work


@dataclass(eq=False)
class Layer:
    """An operator that touches FP32 tensors. Its counts are totals over every recorded call."""

    name: str
    op: str
    role: Role
    position: int
    inputs: dict[Port, None] = field(default_factory=dict)
    outputs: dict[Port, None] = field(default_factory=dict)
    operands: int = 0  # the most tensors that one call read, counting one twice if it was
    multiply_adds: int = 0
    elements_moved: int = 0
    longest: Work = Work()  # of the call with the longest sums

    @property
    def fixed(self) -> bool:
        """Whether the layer has no narrow form, which leaves a plan nothing to choose."""
        return all(port.fixed for port in (*self.inputs, *self.outputs))

    @property
    def exact(self) -> bool:
        """Whether the layer adds no rounding to that of its inputs."""
        return self.role.exact and bool(self.inputs)


@dataclass(eq=False)
class Edge:
    """An FP32 tensor between layers. A weight or an input of the model has no `producer`."""

    name: str
    producer: Layer | None = None
    consumers: dict[Layer, None] = field(default_factory=dict)
    elements: int = 0
    is_weight: bool = False
    is_output: bool = False

    def narrowed_by(self) -> list[Layer]:
        """The layers that round this tensor when they run narrow, the producer first."""
        port = Port(self.name)
        writes = [self.producer] if self.producer and port in self.producer.outputs else []
        return writes + [layer for layer in self.consumers if port in layer.inputs]


@dataclass(frozen=True)
class Graph:
    """Layers and tensors by name, in the order that they first ran."""

    layers: Mapping[str, Layer]
    edges: Mapping[str, Edge]

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers.values())

    def producers(self, layer: Layer) -> Iterator[Layer]:
        edges = (self.edges[port.tensor] for port in layer.inputs)
        return (edge.producer for edge in edges if edge.producer)

    def consumers(self, layer: Layer) -> Iterator[Layer]:
        return (user for port in layer.outputs for user in self.edges[port.tensor].consumers)

    def neighbours(self, layer: Layer) -> Iterator[Layer]:
        yield from self.producers(layer)
        yield from self.consumers(layer)

    def in_order(self, layers: Iterable[Layer]) -> list[Layer]:
        return sorted(layers, key=attrgetter("position"))


def reach(start: Iterable[Layer], step: Callable[[Layer], Iterable[Layer]]) -> set[Layer]:
    """Return `start` and every layer that repeated steps lead to."""
    seen = set(start)
    pending = list(seen)
    while pending:
        fresh = set(step(pending.pop())) - seen
        seen |= fresh
        pending.extend(fresh)
    return seen


def components(
    layers: Iterable[Layer], step: Callable[[Layer], Iterable[Layer]]
) -> Iterator[list[Layer]]:
    """Split `layers` into the sets that steps among them connect, each in the order that it ran."""
    members = set(layers)
    seen: set[Layer] = set()
    for layer in sorted(members, key=attrgetter("position")):
        if layer not in seen:
            component = reach([layer], lambda one: members.intersection(step(one)))
            seen |= component
            yield sorted(component, key=attrgetter("position"))


class Recorder(Observer):
    """Builds the graph from the calls of any number of runs."""

    def __init__(self, weights: Iterable[str]) -> None:
        self._weights = frozenset(weights)
        self._layers: dict[str, Layer] = {}
        self._edges: dict[str, Edge] = {}
        self._first_readers: dict[Edge, Layer] = {}  # in this run
        self.graph = Graph(self._layers, self._edges)

    def ran(self, call: Call) -> None:
        layer = self._layers.get(call.layer)
        if layer is None:
            layer = Layer(call.layer, call.op, call.role, position=len(self._layers))
            self._layers[call.layer] = layer
        read = written = 0
        for port, value in call.inputs:
            edge = self._edge(port.tensor)
            edge.consumers[layer] = layer.inputs[port] = None
            if edge.producer is None and layer is self._first_readers.setdefault(edge, layer):
                edge.elements = value.numel() + (0 if edge.is_weight else edge.elements)
            read += value.numel()
        for port, value in call.outputs:
            edge = self._edge(port.tensor)
            edge.producer, layer.outputs[port] = layer, None
            edge.elements += value.numel()
            written += value.numel()
        layer.operands = max(layer.operands, len(call.inputs))
        layer.multiply_adds += call.work.multiply_adds
        if call.work.terms > layer.longest.terms:
            layer.longest = call.work
        if call.role is not Role.VIEW:
            layer.elements_moved += written + (written if call.role is Role.PICK else read)

    def returned(self, tensors: Iterable[str]) -> None:
        """End a run, and mark the tensors that it gave as the model's outputs."""
        self._first_readers.clear()
        for name in self._edges.keys() & tensors:
            self._edges[name].is_output = True

    def absorb(self, later: Graph) -> None:
        """Take in the graph of later runs, as if they had been recorded here."""
        for name, theirs in later.layers.items():
            fresh = Layer(name, theirs.op, theirs.role, position=len(self._layers))
            layer = self._layers.setdefault(name, fresh)
            layer.inputs |= theirs.inputs
            layer.outputs |= theirs.outputs
            layer.operands = max(layer.operands, theirs.operands)
            layer.multiply_adds += theirs.multiply_adds
            layer.elements_moved += theirs.elements_moved
            layer.longest = max(layer.longest, theirs.longest, key=attrgetter("terms"))
        for name, other in later.edges.items():
            edge = self._edge(name)
            edge.producer = self._layers[other.producer.name] if other.producer else edge.producer
            edge.consumers |= dict.fromkeys(self._layers[user.name] for user in other.consumers)
            edge.elements = other.elements + (0 if edge.is_weight else edge.elements)
            edge.is_output |= other.is_output

    def _edge(self, name: str) -> Edge:
        if name not in self._edges:
            self._edges[name] = Edge(name, is_weight=name in self._weights)
        return self._edges[name]
