"""Compare narrow outputs with FP32's, a batch at a time."""

import math
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from precaudit.audit.measurement import Measurement, OutputError
from precaudit.inputs import Batch
from precaudit.models.graph import Graph, Layer
from precaudit.models.model import Output, Outputs
from precaudit.models.observer import Role
from precaudit.models.plan import Plan
from precaudit.numerics.formats import FP16

_CHUNK = 1 << 18
_MASK_FILL = -1e4
_FEWEST_SAMPLES = 8


@dataclass(frozen=True)
class Heads:
    """The output tensors that hold logits, and those that hold probabilities."""

    logits: Set[str] = frozenset()
    probabilities: Set[str] = frozenset()

    @classmethod
    def of(cls, graph: Graph) -> "Heads":
        def source(layer: Layer | None) -> Role | None:
            """Look back through reshapes and a bias."""
            seen = set()
            while layer and layer not in seen and (layer.role.moves or layer.role is Role.ADD):
                seen.add(layer)
                producers = list(graph.producers(layer))
                layer = producers[0] if len(producers) == 1 else None
            return layer.role if layer else None

        roles = {name: source(e.producer) for name, e in graph.edges.items() if e.is_output}
        return cls(
            {name for name, role in roles.items() if role is Role.MATMUL},
            {name for name, role in roles.items() if role is Role.SOFTMAX},
        )


class Comparison:
    """Takes pairs of outputs and keeps a few numbers a sample.

    `twin` is another plan that the result holds for too, until a run shows otherwise.
    """

    def __init__(self, heads: Heads, twin: Plan | None = None) -> None:
        self._heads, self.twin = heads, twin
        self._tallies: dict[str, _Tally] = {}
        self._faults: dict[str, int] = {}

    @property
    def is_settled(self) -> bool:
        """Whether every output has had a NaN or an Inf, so that no batch could change a figure."""
        return bool(self._tallies) and not any(tally.finite for tally in self._tallies.values())

    def fail(self, index: int, fault: str) -> None:
        self._faults.setdefault(fault, index)
        self.twin = None

    def add(self, index: int, batch: Batch, samples: int, want: Outputs, got: Outputs) -> None:
        if want.keys() != got.keys():
            self.fail(index, "other outputs than in FP32")
        for name in (name for name in want if name in got):
            actual = got[name].value.detach()
            expected = want[name]._replace(value=want[name].value.to(actual.device))
            tally = self._tallies.setdefault(name, _Tally())
            if actual.shape != expected.value.shape:
                self.fail(index, f"another shape for {name}")
            elif not actual.numel():
                continue
            elif not expected.value.is_floating_point():
                tally.add_integers(index, expected, actual)
            else:
                logits = "logit" in name.lower() or expected.tensor in self._heads.logits
                ranked = logits or expected.tensor in self._heads.probabilities
                mask = attention_mask(batch, actual)
                if not tally.add_floats(
                    index, samples, expected.value, actual, mask, logits, ranked
                ):
                    self.fail(index, f"NaN or Inf in {name}")

    def absorb(self, later: "Comparison") -> None:
        """Take in a comparison of the batches that follow."""
        self.twin = self.twin and later.twin
        for fault, index in later._faults.items():
            self.fail(index, fault)
        for name, tally in later._tallies.items():
            self._tallies.setdefault(name, _Tally()).absorb(tally)

    def result(self) -> Measurement:
        outputs = tuple(tally.result(name) for name, tally in self._tallies.items())
        worst = max((tally.worst_sample() for tally in self._tallies.values()), default=(0, 0))
        batch = next(iter(self._faults.values()), worst[1])
        leading = max(outputs, key=lambda output: output.error or 0.0, default=None)
        spread = self._tallies[leading.name].spread() if leading and leading.error else math.inf
        return Measurement(outputs, tuple(self._faults), batch, spread)


def attention_mask(batch: Batch, output: Tensor) -> Tensor | None:
    """Return which rows of an output of shape [batch, tokens, ...] are not padding."""
    shape = output.shape
    # An encoder-decoder's outputs follow the decoder's mask, even where both have one length.
    for name in sorted(batch, key=lambda name: "decoder" not in name):
        mask = batch[name]
        fits = isinstance(mask, np.ndarray) and len(shape) > 2 and mask.shape == tuple(shape[:2])
        if "mask" in name.lower() and fits and np.isin(mask, (0, 1)).all():
            # In a padding mask, it is the padding that is marked.
            real = torch.from_numpy(mask != ("pad" in name.lower())).to(output.device)
            return real.reshape(-1, 1).expand(-1, math.prod(shape[2:-1])).reshape(-1)
    return None


@dataclass
class _Tally:
    sums: Counter[str] = field(default_factory=Counter)
    max_error: float = 0.0
    finite: bool = True
    masked: bool = False
    samples: list[tuple[float, float, int]] = field(default_factory=list)  # error², size², batch

    def absorb(self, later: "_Tally") -> None:
        self.sums.update(later.sums)
        self.max_error = max(self.max_error, later.max_error)
        self.finite &= later.finite
        self.masked |= later.masked
        self.samples += later.samples

    def add_integers(self, index: int, want: Output, got: Tensor) -> None:
        same = want.value == got
        if want.ranking and not same.all():
            scores, axis = want.ranking.scores.to(got.device), want.ranking.axis
            shape = [-1 if k == axis % scores.ndim else size for k, size in enumerate(scores.shape)]
            ours, theirs = (scores.gather(axis, x.long().reshape(shape)) for x in (got, want.value))
            same = torch.isclose(ours, theirs, rtol=1e-6, atol=0)
        self.sums.update(integers=same.numel(), agreeing=int(same.sum()))
        self.samples.append((1 - same.float().mean().item(), 1.0, index))

    def add_floats(
        self,
        index: int,
        samples: int,
        want: Tensor,
        got: Tensor,
        mask: Tensor | None,
        logits: bool,
        ranked: bool,
    ) -> bool:
        """Return False if `got` has a NaN or an Inf that `want` has not."""
        samples = samples if want.ndim and len(want) == samples else 1
        width = want.shape[-1] if want.ndim > 1 else want.numel() // samples
        want, got = want.reshape(-1, width), got.reshape(-1, width)
        step = max(_CHUNK // width, 1)
        parts = [
            self._rows(*pair)
            for pair in zip(torch.split(want, step), torch.split(got, step), strict=True)
        ]
        error, size, centred_error, centred_size = rows = torch.cat(parts, dim=1)
        if not rows.isfinite().all():
            self.finite = False
            return False

        self._add_pair("plain", error, size)
        self.sums["elements"] += want.numel()
        self.masked |= mask is not None or bool(self.sums["fill_size"])
        self._add_pair("unmasked", *(x if mask is None else x[mask] for x in (error, size)))
        if logits and width > 1:
            self._add_pair("centred", centred_error, centred_size)
        if ranked and width > 1:
            best, place = want.max(1, keepdim=True)
            above = ((got >= got.gather(1, place)) & (want < best)).count_nonzero(1)
            top1 = want.gather(1, got.max(1, keepdim=True).indices)[:, 0] == want.amax(1)
            top1, above = (x if mask is None else x[mask] for x in (top1, above))
            self.sums.update(rows=len(top1), top1=int(top1.sum()))
            if width > 5:
                self.sums.update(rows5=len(above), top5=int((above < 5).sum()))
        means = (x.reshape(samples, -1).mean(1).div(width).tolist() for x in (error, size))
        self.samples += [(gap, norm, index) for gap, norm in zip(*means, strict=True)]
        return True

    def _add_pair(self, view: str, error: Tensor, size: Tensor) -> None:
        self.sums.update({f"{view}_error": error.sum().item(), f"{view}_size": size.sum().item()})

    def _rows(self, want: Tensor, got: Tensor) -> Tensor:
        """Return each row's squared error and squared size, plain and centred."""
        lowest, highest = (bound.item() for bound in want.aminmax())
        want, got = want.double(), got.double()
        counted: Tensor | int = want.shape[1]
        if not (lowest > _MASK_FILL and highest < math.inf):
            # Inf, NaN and mask fills that FP32 has too would drown every other error.
            fills = (want == lowest) & (want <= _MASK_FILL) & torch.isclose(got, want, rtol=0.01)
            fills &= want.isfinite() & (fills.sum() > 1)
            self._add_pair("fill", (got - want)[fills].square(), want[fills].square())
            # Code that fills with `finfo(x.dtype).min` means the same in every type.
            fills |= (want == torch.finfo(torch.float32).min) & (got == -FP16.largest)
            skipped = fills | (want.isinf() & (got == want)) | (want.isnan() & got.isnan())
            want, got = want.masked_fill(skipped, 0), got.masked_fill(skipped, 0)
            counted = (~skipped).sum(1).clamp(min=1)
        gap = got - want
        self.max_error = max(self.max_error, *(abs(bound.item()) for bound in gap.aminmax()))
        self.sums.update({"overlap": gap.reshape(-1).dot(want.reshape(-1)).item()})
        plain = [torch.linalg.vector_norm(x, dim=1).square() for x in (gap, want)]
        offsets = [x.sum(1).square() / counted for x in (gap, want)]
        return torch.stack(
            plain + [(a - b).clamp(min=0) for a, b in zip(plain, offsets, strict=True)]
        )

    def worst_sample(self) -> tuple[float, int]:
        if not self.samples:
            return 0.0, 0
        typical = float(np.median([size for _, size, _ in self.samples]))
        typical = typical or float(np.mean([size for _, size, _ in self.samples]))
        return max(
            (_ratio(error, max(size, typical)), batch) for error, size, batch in self.samples
        )

    def spread(self) -> float:
        """Return the relative standard error of the error, as that of a ratio of two sums."""
        if len(self.samples) < _FEWEST_SAMPLES:
            return math.inf
        errors, sizes, _ = np.array(self.samples).T
        if not (errors.any() and sizes.any()):
            return math.inf
        return float(np.linalg.norm(errors / errors.sum() - sizes / sizes.sum()) / 2)

    def result(self, name: str) -> OutputError:
        sums = self.sums

        def relative(view: str) -> float | None:
            size = sums[f"{view}_size"]
            return _ratio(sums[f"{view}_error"], size) if size else None

        def share(part: str, whole: str) -> float | None:
            return sums[part] / sums[whole] if sums[whole] else None

        if not self.finite:
            return OutputError(name, error=math.inf)
        if not sums["elements"]:
            return OutputError(name, agreement=share("agreeing", "integers"))
        error, size, overlap = sums["plain_error"], sums["plain_size"], sums["overlap"]
        norms = math.sqrt(size * max(size + 2 * overlap + error, 0))
        return OutputError(
            name,
            error=_ratio(error + sums["fill_error"], size + sums["fill_size"]),
            unmasked=relative("unmasked") if self.masked else None,
            centred=relative("centred"),
            worst_sample=self.worst_sample()[0],
            max_error=self.max_error,
            mse=error / sums["elements"],
            cosine=min((size + overlap) / norms, 1.0) if norms else float(error == 0),
            top1=share("top1", "rows"),
            top5=share("top5", "rows5"),
            agreement=None,
        )


def _ratio(squared_error: float, squared_size: float) -> float:
    return math.sqrt(squared_error) / math.sqrt(max(squared_size, 1e-300))
