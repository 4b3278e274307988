"""Choose the layers to keep, as a minimum cut.

A plan's time and its squared error are both sums of terms of the form "this much, if that layer is
FP32 and this one narrow". So `time + rate * error` is the weight of a cut between an FP32 terminal
and a narrow one, which a maximum flow minimises exactly. Moving `rate` traces the frontier.
"""

from collections.abc import Iterable, Iterator, Mapping, Set

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

from precaudit.audit.cost import cast_seconds, has_fp32_end, layer_seconds
from precaudit.audit.estimates import Estimates, Site
from precaudit.models.graph import Edge, Graph
from precaudit.models.observer import Port

_WIDE, _NARROW = 0, 1
_UNFUSED_CASTS = 0.8  # runtimes fuse some, so no layer stays in FP32 just to spare a cast
_UNITS = 1 << 28  # SciPy's flows are 32-bit integers


class Frontier:
    """The trade between a graph's time and its squared error, in units of the budget squared."""

    def __init__(self, graph: Graph, estimates: Estimates, flush: bool, max_error: float) -> None:
        self._names = [name for name, layer in graph.layers.items() if not layer.fixed]
        self._node = {name: node for node, name in enumerate(self._names, 2)}
        self._size = len(self._names) + 2
        rows = []
        for name, node in self._node.items():
            layer = graph.layers[name]
            rows.append(
                (node, _NARROW, layer_seconds(layer, False) - layer_seconds(layer, True), 0.0)
            )
        for edge in graph.edges.values():
            rows += self._cast_terms(edge)
            rows += self._error_terms(edge, estimates, flush)
        table = np.array(rows).reshape(-1, 4)
        self._tails, self._heads = table[:, 0].astype(np.int32), table[:, 1].astype(np.int32)
        self._seconds, self._errors = table[:, 2], table[:, 3] / max(max_error, 1e-30) ** 2
        self._incoming = np.bincount(self._heads, self._errors, self._size)
        self._penalties = np.zeros(self._size)
        self.emphasis = 1.0
        """How many times the plain error, which gradients estimate, the budget's tightest is."""

    def penalise(self, squared_errors: Mapping[str, float]) -> None:
        """Add measured errors that layers cause when narrow, and that gradients do not show."""
        for name in squared_errors.keys() & self._node.keys():
            node = self._node[name]
            self._penalties[node] = max(self._penalties[node], squared_errors[name])

    def predict(self, keep: Set[str]) -> tuple[float, float]:
        """Return the two parts of a plan's squared error: by gradients, and by penalties."""
        return self._predict(self._mask(keep))

    def added(self, keep: Set[str], released: Iterable[str]) -> float:
        """Return how much more squared error a plan has with some of its kept layers narrow."""
        wide = self._mask(keep)
        before = sum(self._predict(wide))
        wide[[self._node[name] for name in released if name in self._node]] = False
        return max(sum(self._predict(wide)) - before, 0.0)

    def alone(self, layer: str) -> float:
        """Return the squared error with only one layer narrow."""
        node = self._node[layer]
        return float(self.emphasis**2 * self._incoming[node] + self._penalties[node])

    def cheapest(self, squared_error: float, keep: Set[str], narrow: Set[str]) -> frozenset[str]:
        """Return the cheapest choice that includes `keep`, excludes `narrow`, and is predicted
        within `squared_error`; or, if none is, the one that comes closest."""
        kept = self._mask(keep)
        nodes = np.where(kept, _WIDE, np.arange(self._size))
        nodes[[self._node[name] for name in narrow if name in self._node]] = _NARROW
        wide = self._solve(0.0, nodes)
        if sum(self._predict(wide)) > squared_error:
            unit = self._seconds.sum() / max(squared_error, 1e-60)
            low, high = -10.0, 4.0
            wide = self._solve(unit * 10**high, nodes)
            while high - low > 0.002:
                middle = (low + high) / 2
                choice = self._solve(unit * 10**middle, nodes)
                if sum(self._predict(choice)) <= squared_error:
                    high, wide = middle, choice
                else:
                    low = middle
        self._release_regions(wide, kept, squared_error)
        return frozenset(name for name, node in self._node.items() if wide[node]).union(keep)

    def _cast_terms(self, edge: Edge) -> Iterator[tuple[int, int, float, float]]:
        """A tensor is cast once if its ends differ, however many of them there are."""
        ends = {self._node[layer.name] for layer in edge.narrowed_by()}
        ends |= {_WIDE} if has_fp32_end(edge) else set()
        seconds = _UNFUSED_CASTS * cast_seconds(edge)
        if seconds and len(ends) == 2:
            first, second = sorted(ends)
            yield from ((first, second, seconds, 0.0), (second, first, seconds, 0.0))
        elif seconds and len(ends) > 2:
            any_wide, all_wide = self._size, self._size + 1
            self._size += 2
            yield any_wide, all_wide, seconds, 0.0
            for end in sorted(ends):
                yield from ((end, any_wide, seconds, 0.0), (all_wide, end, seconds, 0.0))

    def _error_terms(
        self, edge: Edge, estimates: Estimates, flush: bool
    ) -> Iterator[tuple[int, int, float, float]]:
        """A narrow producer rounds a tensor for everyone; after a wide one, each reader may."""
        port, producer, source = Port(edge.name), edge.producer, _WIDE
        if producer and port in producer.outputs:
            source = self._node[producer.name]
            if not producer.exact:
                yield (
                    _WIDE,
                    source,
                    0.0,
                    estimates.squared(Site(producer.name, edge.name, True), flush),
                )
        for layer in (layer for layer in edge.consumers if port in layer.inputs):
            error = estimates.squared(Site(layer.name, edge.name, False), flush)
            yield source, self._node[layer.name], 0.0, error

    def _mask(self, keep: Iterable[str]) -> NDArray[np.bool_]:
        wide = np.zeros(self._size, bool)
        wide[[_WIDE, *(self._node[name] for name in keep if name in self._node)]] = True
        return wide

    def _predict(self, wide: NDArray[np.bool_]) -> tuple[float, float]:
        cut = wide[self._tails] & ~wide[self._heads]
        return self.emphasis**2 * float(self._errors[cut].sum()), float(
            self._penalties[~wide].sum()
        )

    def _solve(self, rate: float, nodes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return which nodes are FP32 in the minimum cut; a tie goes to narrow."""
        tails = np.concatenate([nodes[self._tails], np.full(self._size, _WIDE)])
        heads = np.concatenate([nodes[self._heads], nodes])
        weights = np.concatenate(
            [self._seconds + rate * self.emphasis**2 * self._errors, rate * self._penalties]
        )
        weights *= _UNITS / (self._seconds.sum() or 1.0)
        free = tails != heads
        network = csr_array((weights[free], (tails[free], heads[free])), (self._size, self._size))
        network.data = network.data.clip(max=2 * _UNITS).round()
        network = network.astype(np.int32)
        residual = network - maximum_flow(network, _WIDE, _NARROW).flow
        wide = np.zeros(self._size, bool)
        wide[breadth_first_order(residual > 0, _WIDE, return_predecessors=False)] = True
        return wide[nodes]

    def _release_regions(
        self, wide: NDArray[np.bool_], kept: NDArray[np.bool_], squared_error: float
    ) -> None:
        """Drop whole regions that the budget can spare, the least useful for their time first.

        A cut may keep a region only to save a cast, and one rate may buy more than is needed.
        """
        inner = (
            wide[self._tails] & wide[self._heads] & (np.minimum(self._tails, self._heads) > _NARROW)
        )
        links = (np.ones(inner.sum()), (self._tails[inner], self._heads[inner]))
        count, region = connected_components(
            csr_array(links, (self._size, self._size)), directed=False
        )

        def change(weights: NDArray[np.float64]) -> NDArray[np.float64]:
            """By how much the cut's weight grows when each region alone turns narrow."""
            joins = (self._tails == _WIDE) & wide[self._heads]
            leaves = (self._tails != _WIDE) & wide[self._tails] & ~wide[self._heads]
            more = np.bincount(region[self._heads[joins]], weights[joins], count)
            less = np.bincount(region[self._tails[leaves]], weights[leaves], count)
            return np.subtract(more, less, dtype=np.float64)

        harm = self.emphasis**2 * change(self._errors) + np.bincount(region, self._penalties, count)
        saving = np.maximum(-change(self._seconds), 1e-30)
        spare = squared_error - sum(self._predict(wide))
        optional = np.setdiff1d(region[wide], region[kept])
        for label in optional[np.argsort((harm / saving)[optional], kind="stable")]:
            if harm[label] <= spare:
                spare -= float(harm[label])
                wide[region == label] = False
