"""A module and its loss, run forward and backward on loan."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils import checkpoint

from precaudit.errors import InputError, RunError, first_line
from precaudit.inputs import Batch
from precaudit.models.pytorch.calling import Caller
from precaudit.models.pytorch.huggingface import is_transformer
from precaudit.models.pytorch.loan import Loan
from precaudit.models.pytorch.loss import Loss
from precaudit.models.pytorch.scopes import install
from precaudit.models.pytorch.training_modes import Autocast, Whole
from precaudit.models.trainer import Step, Watch
from precaudit.numerics.formats import FP32, Format
from precaudit.numerics.rounding import torch_dtype

IGNORED = -100


class TorchTrainer:
    """Implements `Trainer`. A module in eval mode is put in train mode for each step; one that is
    in train mode keeps the parts that its owner has set to eval."""

    def __init__(self, module: nn.Module, loss: Loss, autocast: bool) -> None:
        self._module, self._loss, self._autocast = module, loss, autocast
        self._caller, self._loan = Caller(module), Loan(module)
        self._modes = [(part, part.training) for part in module.modules() if module.training]
        self._trained = {
            name: weight
            for name, weight in module.named_parameters()
            if weight.requires_grad and weight.is_floating_point()
        }
        if not self._trained:
            raise InputError(
                "No weight of the model trains. Call requires_grad_(True) on those that should."
            )
        self.weights = {name: self._loan.reference[name] for name in self._trained}

    def step(
        self, batch: Batch, labels: Any, format: Format, scale: float, watch: Watch | None = None
    ) -> Step:
        kind = Autocast if self._autocast and format != FP32 else Whole
        mode = kind(format, {id(weight): name for name, weight in self._trained.items()}, watch)
        stored = torch.float32 if self._autocast else torch_dtype(format)
        values = {name: value.to(stored) for name, value in self._loan.reference.items()}
        with self._loan.lend(values), _without_checkpoints():
            self._train()
            install(self._module, lambda: mode)
            inputs = self._inputs(batch)
            labels = self._own_tokens(inputs) if labels is None else labels
            with _blaming("forward", mode), mode.running():
                outputs = self._caller.call(self._inputs(batch) | self._decoder(batch, labels))
            loss = self._loss(outputs, labels, inputs)
            with _blaming("backward", mode):
                trained = list(self._trained.values())
                found = torch.autograd.grad(loss * scale, trained, allow_unused=True)
        gradients = {
            name: gradient.to_dense().float() / scale
            for name, gradient in zip(self._trained, found, strict=True)
            if gradient is not None
        }
        return Step(gradients, mode.narrow_weights)

    def _train(self) -> None:
        if not self._modes:
            self._module.train()
        for part, is_training in self._modes:
            part.training = is_training

    def _inputs(self, batch: Batch) -> dict[str, Any]:
        return self._caller.prepare(batch, lambda: self._loan.lend(self._loan.reference))

    def _own_tokens(self, inputs: Mapping[str, Any]) -> Tensor | None:
        """A language model's labels are its text, as transformers' own collator makes them."""
        model: Any = self._module
        if not (is_transformer(model) and model.can_generate() and "input_ids" in inputs):
            return None
        tokens: Tensor = inputs["input_ids"]
        return tokens.where(inputs.get("attention_mask", torch.tensor(1)) != 0, IGNORED)

    def _decoder(self, batch: Batch, labels: Any) -> dict[str, Any]:
        """An encoder-decoder of transformers is taught its labels."""
        shift = getattr(self._module, "prepare_decoder_input_ids_from_labels", None)
        is_taught = shift and labels is not None and "decoder_input_ids" not in batch
        return {"decoder_input_ids": shift(labels)} if shift and is_taught else {}


@contextmanager
def _without_checkpoints() -> Iterator[None]:
    """Checkpointing changes no gradient, and its second forward pass would miss the mode."""
    with (
        patch.object(checkpoint.CheckpointFunction, "apply", lambda run, _, *args: run(*args)),
        patch.object(
            checkpoint, "_checkpoint_without_reentrant_generator", lambda *_, **__: iter([None])
        ),
    ):
        yield


@contextmanager
def _blaming(stage: str, mode: Whole) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        where = mode.place_of(error, stage)
        cause = first_line(error)
        raise RunError(f"{where} raised {type(error).__name__}: {cause}") from error
