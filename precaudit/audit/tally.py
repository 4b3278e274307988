"""The few numbers a sample from which one output's errors follow."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from precaudit.audit.measurement import OutputError
from precaudit.models.model import Output
from precaudit.numerics.formats import FP16

_CHUNK = 1 << 18
_MASK_FILL = -1e4
_FEWEST_SAMPLES = 8


@dataclass
class View:
    """One way to look at an output, with each sample's squared error and squared size."""

    errors: list[float] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)

    def extend(self, errors: list[float], sizes: list[float]) -> None:
        self.errors += errors
        self.sizes += sizes

    @property
    def error(self) -> float | None:
        return _ratio(sum(self.errors), sum(self.sizes)) if any(self.sizes) else None

    @property
    def spread(self) -> float:
        """The relative standard error of the error, as that of a ratio of two sums."""
        if len(self.errors) < _FEWEST_SAMPLES or not self.error:
            return math.inf
        errors, sizes = np.array(self.errors), np.array(self.sizes)
        return float(np.linalg.norm(errors / errors.sum() - sizes / sizes.sum()) / 2)


@dataclass
class Tally:
    sums: Counter[str] = field(default_factory=Counter)
    views: dict[str, View] = field(default_factory=lambda: defaultdict(View))
    max_error: float = 0.0
    finite: bool = True
    masked: bool = False
    samples: list[tuple[float, float, int]] = field(default_factory=list)  # error², size², batch

    def absorb(self, later: "Tally") -> None:
        self.sums.update(later.sums)
        for name, view in later.views.items():
            self.views[name].extend(view.errors, view.sizes)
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
        rows = torch.cat(parts, dim=1)
        if not rows.isfinite().all():
            self.finite = False
            return False

        views = {"plain": rows[:2], "unmasked": rows[:2] if mask is None else rows[:2] * mask}
        if logits and width > 1:
            views["centred"] = rows[2:]
        for name, pair in views.items():
            self.views[name].extend(*pair.reshape(2, samples, -1).sum(2).tolist())
        self.sums["elements"] += want.numel()
        self.masked |= mask is not None or bool(self.sums["fill_size"])
        if ranked and width > 1:
            best, place = want.max(1, keepdim=True)
            above = ((got >= got.gather(1, place)) & (want < best)).count_nonzero(1)
            top1 = want.gather(1, got.max(1, keepdim=True).indices)[:, 0] == want.amax(1)
            top1, above = (x if mask is None else x[mask] for x in (top1, above))
            self.sums.update(rows=len(top1), top1=int(top1.sum()))
            if width > 5:
                self.sums.update(rows5=len(above), top5=int((above < 5).sum()))
        means = rows[:2].reshape(2, samples, -1).mean(2).div(width).tolist()
        self.samples += [(gap, norm, index) for gap, norm in zip(*means, strict=True)]
        return True

    def _rows(self, want: Tensor, got: Tensor) -> Tensor:
        """Return each row's squared error and squared size, plain and centred."""
        lowest, highest = (bound.item() for bound in want.aminmax())
        want, got = want.double(), got.double()
        counted: Tensor | int = want.shape[1]
        if not (lowest > _MASK_FILL and highest < math.inf):
            # Inf, NaN and mask fills that FP32 has too would drown every other error.
            fills = (want == lowest) & (want <= _MASK_FILL) & torch.isclose(got, want, rtol=0.01)
            fills &= want.isfinite() & (fills.sum() > 1)
            error, size = (x[fills].square().sum().item() for x in (got - want, want))
            self.sums.update({"fill_error": error, "fill_size": size})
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

    def result(self, name: str) -> OutputError:
        sums = self.sums

        def share(part: str, whole: str) -> float | None:
            return sums[part] / sums[whole] if sums[whole] else None

        if not self.finite:
            return OutputError(name, error=math.inf)
        if not sums["elements"]:
            return OutputError(name, agreement=share("agreeing", "integers"))
        plain, overlap = self.views["plain"], sums["overlap"]
        error, size = sum(plain.errors), sum(plain.sizes)
        norms = math.sqrt(size * max(size + 2 * overlap + error, 0))
        return OutputError(
            name,
            error=_ratio(error + sums["fill_error"], size + sums["fill_size"]),
            unmasked=self.views["unmasked"].error if self.masked else None,
            centred=self.views["centred"].error,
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
