"""Measure what a narrow float format does to a model, and find what must stay in FP32."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from precaudit.errors import InputError, PrecauditError

# ONNX Runtime reads this when it is imported; its API call for the same purpose comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from precaudit.api.check import check
    from precaudit.api.gradients import gradients
    from precaudit.api.pytorch import apply
    from precaudit.api.scan import scan
    from precaudit.audit.finding import Finding
    from precaudit.audit.gradients.result import GradientResult
    from precaudit.audit.result import Result
    from precaudit.models.plan import Plan

__all__ = [
    "Finding",
    "GradientResult",
    "InputError",
    "Plan",
    "PrecauditError",
    "Result",
    "apply",
    "check",
    "gradients",
    "scan",
]

# Importing torch takes seconds, which `precaudit --help` should not pay.
_HOMES = {
    "Finding": "audit.finding",
    "GradientResult": "audit.gradients.result",
    "Plan": "models.plan",
    "Result": "audit.result",
    "apply": "api.pytorch",
    "check": "api.check",
    "gradients": "api.gradients",
    "scan": "api.scan",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
