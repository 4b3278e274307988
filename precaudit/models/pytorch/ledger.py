"""What the runs so far have shown of a model's layers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from precaudit.models.graph import Graph, Layer, reach
from precaudit.models.model import Pin
from precaudit.models.plan import Wire
from precaudit.models.pytorch.names import INPUT, whole_module
from precaudit.models.pytorch.survey import Survey


@dataclass
class Ledger:
    survey: Survey = field(default_factory=Survey)
    seen: set[str] = field(default_factory=set)
    """The layers of the FP32 runs."""
    entered: set[str] = field(default_factory=set)
    """The modules that they called."""
    needs: dict[str, dict[str, None]] = field(default_factory=dict)
    """For each layer that a plan decides on, what must be stored in FP32 if it is kept."""
    overwritten: set[str] = field(default_factory=set)
    """The layers and weights whose memory an in-place call writes into."""
    indexers: set[str] = field(default_factory=set)
    """The layers that turn floats into whole numbers."""
    constants: dict[str, float] = field(default_factory=dict)
    """By layer, a number in its call that is beyond the format's normal range."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The tensor behind each of the model's outputs."""

    @property
    def entries(self) -> int:
        tables = self.seen, self.entered, self.overwritten, self.indexers, self.constants
        return sum(map(len, (*tables, self.outputs, self.needs, *self.needs.values())))

    def scratch(self) -> "Ledger":
        """Return a ledger for one run, which leaves this one as it is."""
        return Ledger(self.survey, overwritten=set(self.overwritten))

    def wiring(self, weights: Mapping[str, str]) -> tuple[Wire, ...]:
        """`weights` has the module of each parameter, and those that never ran get a wire too."""
        wires = [
            Wire(layer, layer not in self.survey.wide, tuple(needs))
            for layer, needs in self.needs.items()
        ]
        idle = self._idle(weights)
        return (*wires, *(Wire(whole_module(path), False, tuple(idle[path])) for path in idle))

    def pins(self, graph: Graph, weights: Mapping[str, str]) -> dict[str, Pin]:
        return {
            **dict.fromkeys(map(whole_module, self._idle(weights)), Pin.UNENTERED),
            **dict.fromkeys(self._shape_arithmetic(graph), Pin.SHAPE),
            **dict.fromkeys(self._mismatch_sources(graph), Pin.MISMATCH),
            **dict.fromkeys(sorted(self.survey.unsupported & graph.layers.keys()), Pin.NO_KERNEL),
        }

    def _idle(self, weights: Mapping[str, str]) -> dict[str, list[str]]:
        """The modules that no sample reached, each with its parameters."""
        read = {need for needs in self.needs.values() for need in needs}
        busy = self.entered | {weights[name] for name in read & weights.keys()}
        idle: dict[str, list[str]] = {}
        for weight, path in weights.items():
            if path and path not in busy:
                idle.setdefault(path, []).append(weight)
        return idle

    def _mismatch_sources(self, graph: Graph) -> Iterator[str]:
        """Naming the FP32 layer ahead of a mismatch costs nothing, and makes the plan cast."""
        if self.survey.unsupported:  # what follows such a layer may be FP32 for that reason alone
            return
        for name, layer in graph.layers.items():
            if name in self.survey.mismatched:
                wide = [x.name for x in graph.producers(layer) if x.name in self.survey.wide]
                yield from wide or [name]

    def _shape_arithmetic(self, graph: Graph) -> Iterator[str]:
        """Yield the layers behind a whole number that neither an input nor a weight reaches."""

        def has_data(layer: Layer) -> bool:
            weighted = any(graph.edges[port.tensor].is_weight for port in layer.inputs)
            return weighted or layer.op == INPUT

        for goal in (layer for name, layer in graph.layers.items() if name in self.indexers):
            behind = reach([goal], lambda x: () if has_data(x) else graph.producers(x))
            if not any(map(has_data, behind)):
                yield from (x.name for x in graph.in_order(behind) if not x.fixed)
