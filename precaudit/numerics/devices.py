"""The device that a job runs on, and the settings under which its FP32 is FP32."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch

from precaudit.errors import InputError, PrecauditError, first_line

CPU = torch.device("cpu")
GPUS = ("cuda",)


def find_device(name: str | torch.device, index: int | None = None) -> torch.device:
    """Return a device that can be used. `index` is the GPU for a name that has no number."""
    kind, colon, number = str(name).partition(":")
    if kind == "cpu" and not colon:
        return CPU
    if kind not in GPUS or (colon and not re.fullmatch("[0-9]+", number)):
        raise InputError(f"--device takes cpu, cuda or cuda:N, not {str(name)!r}.")
    backend = torch.get_device_module(kind)
    if not backend.is_available():
        raise InputError(
            f"--device {name}: torch {torch.__version__} finds no GPU. Install a CUDA build of "
            "torch and check the driver, or leave --device out."
        )
    index = int(number) if colon else backend.current_device() if index is None else index
    if index >= (count := backend.device_count()):
        raise InputError(
            f"--device {name}: there is no GPU {index}, as torch finds {count}. Name one from 0 to "
            f"{count - 1}, and start at most one rank for each."
        )
    return torch.device(kind, index)


def true_fp32(device: torch.device) -> AbstractContextManager[None]:
    """Within this, a GPU takes no short cut in precision, and picks the same kernels each time.

    Enter it after the user's code is imported, which often turns TF32 on.
    """
    return nullcontext() if device == CPU else _without_short_cuts(device)


@contextmanager
def _without_short_cuts(device: torch.device) -> Iterator[None]:
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    operators = (matmul, cudnn.conv, cudnn.rnn, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    # torch has two sets of switches for TF32, and refuses to read the older where they disagree.
    # The older also set the newer, so they go first, both here and on the way back.
    settings = [
        (cudnn, "allow_tf32", False),
        *((operator, "fp32_precision", "ieee") for operator in operators),
        (matmul, "allow_fp16_reduced_precision_reduction", False),
        (matmul, "allow_bf16_reduced_precision_reduction", False),
        (matmul, "allow_fp16_accumulation", False),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
    ]
    switches: list[tuple[Callable[[], Any], Callable[[Any], None], object]] = [
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
        *((partial(getattr, x, name), partial(setattr, x, name), to) for x, name, to in settings),
    ]
    with ExitStack() as stack:
        for read, write, _ in reversed(switches):
            with suppress(RuntimeError):
                stack.callback(write, read())
        for _, write, value in switches:
            write(value)
        stack.enter_context(torch.get_device_module(device).device(device))
        yield


def raise_device_fault(error: BaseException) -> None:
    """Raise `error` again if the GPU failed. That says nothing of the model, so no handler that
    takes an error for a refusal or a failed run may keep it."""
    if isinstance(error, torch.AcceleratorError) or _is_out_of_memory(error):
        raise error


def _is_out_of_memory(error: BaseException) -> bool:
    # cuBLAS and cuDNN allocate outside torch, and their failures have no type of their own.
    words = r"CUDA error: out of memory|CU\w+_ALLOC(ATION)?_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and bool(re.search(words, str(error)))
    )


@contextmanager
def explaining_faults() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = first_line(error)
        if _is_out_of_memory(error):
            raise PrecauditError(
                "The GPU ran out of memory, so there is no verdict. Pass a smaller --batch-size, "
                f"or --device cpu.\n{cause}"
            ) from error
        if isinstance(error, torch.AcceleratorError):
            raise PrecauditError(
                "The GPU failed, so there is no verdict. An index that is out of range does that, "
                f"and --device cpu would name the layer.\n{cause}"
            ) from error
        raise
