"""Faster ways to make a few of torch's calls on a CPU, with torch's types and layouts.

What one refuses, as under vmap or forward-mode gradients, goes to torch's own.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from precaudit.models.matmul import matmul, suits_onednn


def _linear(*args: Any, **kwargs: Any) -> Tensor:
    operands = [x for x in args if x is not None]
    if not kwargs and _are_plain(*operands) and not torch.is_autocast_enabled("cpu"):
        x, weight, *bias = operands
        fits = all(b.shape == weight.shape[:1] and b.dtype == x.dtype for b in bias)
        if fits and weight.ndim == 2 and suits_onednn(x, weight.T):
            with suppress(RuntimeError):
                product = matmul(x, weight.T)
                return product + bias[0] if bias else product
    return functional.linear(*args, **kwargs)


def _max_pool2d(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Only the kernel for channels that lie last is vectorised."""
    if _are_plain(x) and x.ndim == 4 and x.is_contiguous():
        with suppress(RuntimeError):
            if (last := x.contiguous(memory_format=torch.channels_last)) is not x:
                pooled = functional.max_pool2d(last, *args, **kwargs)
                return pooled.clone(memory_format=torch.contiguous_format)
    return functional.max_pool2d(x, *args, **kwargs)


def _are_plain(*operands: Any) -> bool:
    kinds = {type(x) for x in operands}
    return kinds <= {Tensor, nn.Parameter} and all(
        x.is_cpu and x.layout is torch.strided and not x.is_nested for x in operands
    )


FASTER: Mapping[Callable[..., Any], Callable[..., Any]] = {
    functional.linear: _linear,
    functional.max_pool2d: _max_pool2d,
}
