"""Open a model of any kind, and its calibration data."""

import os
from pathlib import Path
from typing import TypeAlias

import torch

from precaudit.audit.options import Options
from precaudit.errors import InputError
from precaudit.models.model import Model
from precaudit.models.pytorch.sources import is_pytorch
from precaudit.numerics.devices import CPU

ModelSource: TypeAlias = "str | os.PathLike[str] | torch.nn.Module"

# Once glibc has freed a block of this size, it reuses smaller ones and spares their page faults.
_LARGEST_REUSED_BLOCK = 31 << 20


def load_model(
    source: ModelSource,
    options: Options,
    weights: str | os.PathLike[str] | None,
    trust: bool,
    device: torch.device = CPU,
) -> Model:
    """Each kind of model imports libraries that the other does not need."""
    torch.empty(_LARGEST_REUSED_BLOCK, dtype=torch.uint8, device=CPU)
    if not isinstance(source, str | os.PathLike) or is_pytorch(source):
        from precaudit.models.pytorch.load import load as load_pytorch

        return load_pytorch(
            source,
            options.storage,
            weights=Path(weights) if weights else None,
            trust=trust,
            device=device,
        )
    if weights:
        raise InputError(f"--weights is for PyTorch models, and {source} is not one. Leave it out.")
    from precaudit.models.onnx.model import load as load_onnx

    return load_onnx(Path(source), options.storage, has_fp8=options.format.is_scaled, device=device)
