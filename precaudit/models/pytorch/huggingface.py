"""Call a transformers model as its users do, with its decoder exercised at length."""

import copy
import hashlib
import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from precaudit.errors import RunError, first_line
from precaudit.inputs import Batch, Input
from precaudit.models.pytorch.calling import Borrow, Caller
from precaudit.models.pytorch.decoding import continued, greedy_tokens
from precaudit.models.pytorch.loan import float_weights
from precaudit.numerics.devices import CPU, raise_device_fault

NEW_TOKENS = 32
_PROMPT_LENGTH = "prompt length"


def is_transformer(module: nn.Module) -> bool:
    library = sys.modules.get("transformers.modeling_utils")
    return library is not None and isinstance(module, library.PreTrainedModel)


class TransformersCaller(Caller):
    """An encoder-decoder without decoder inputs is fed the FP32 model's own greedy output.

    If told that it `continues`, a decoder-only model gets its prompts continued in the same way.
    """

    def __init__(self, module: nn.Module, continues: bool, device: torch.device = CPU) -> None:
        super().__init__(module, device)
        self._model: Any = module
        self._accepts = set(inspect.signature(module.forward).parameters)
        self._continues = continues
        self._decoded: dict[bytes, Tensor] = {}
        config, main = self._model.config, self._model.main_input_name
        self.inputs = [
            _declared(spec, config) if spec.name == main else spec for spec in self.inputs
        ]

    def prepare(self, batch: Batch, in_fp32: Borrow) -> dict[str, Any]:
        feed = super().prepare(batch, in_fp32)
        if self._decodes(batch):
            key = hashlib.blake2b(
                b"".join(repr(x.shape).encode() + x.tobytes() for x in batch.values())
            )
            if key.digest() not in self._decoded:
                self._decoded[key.digest()] = self._decode(batch, in_fp32)
            tokens = self._decoded[key.digest()].clone()
            if self._model.config.is_encoder_decoder:
                feed["decoder_input_ids"] = tokens
            elif tokens.numel():
                length = {_PROMPT_LENGTH: feed["input_ids"].shape[1]}
                feed = continued(feed, tokens, "position_ids" in self._accepts) | length
        return feed

    def call(self, feed: Mapping[str, Any]) -> Any:
        named = {"use_cache": False} if "use_cache" in self._accepts else {}
        named |= feed
        length = named.pop(_PROMPT_LENGTH, None)
        result = self._model(**named)
        if not isinstance(result, Mapping):
            return result
        outputs = dict(result)
        if "logits" in outputs:  # what the encoder hands to the decoder is a cache too
            outputs.pop("encoder_last_hidden_state", None)
            if length is not None:
                logits = outputs["logits"]
                outputs |= {"logits": logits[:, :length], "continuation_logits": logits[:, length:]}
        return outputs

    def notes(self, batch: Batch) -> Sequence[str]:
        if not self._decodes(batch):
            return ()
        return [f"The decoder was fed up to {NEW_TOKENS} tokens of the FP32 model's greedy output."]

    def wide_weights(self, dtype: torch.dtype) -> Mapping[str, frozenset[str]]:
        """`from_pretrained(dtype=...)` spares the modules that the class lists, and the buffers
        that it builds in FP32, such as rotary frequencies."""
        patterns = list(getattr(self._model, "_keep_in_fp32_modules_strict", None) or ())
        if dtype == torch.float16:
            patterns += getattr(self._model, "_keep_in_fp32_modules", None) or ()
        listed = {
            name
            for name in float_weights(self.module)
            if any(re.search(pattern.replace("*", ".*"), name) for pattern in patterns)
        }
        return {"as transformers loads it": frozenset(listed | self._built_in_fp32(dtype))}

    def _built_in_fp32(self, dtype: torch.dtype) -> set[str]:
        if not any(buffer.is_floating_point() for buffer in self.module.buffers()):
            return set()
        try:
            with torch.device("meta"), torch.random.fork_rng(devices=[]):
                config = copy.deepcopy(self._model.config)
                shell = type(self._model)._from_config(config, dtype=dtype)
        except Exception:  # a subclass may need more than a config
            return set()
        return {name for name, buffer in shell.named_buffers() if buffer.dtype == torch.float32}

    def _decodes(self, batch: Batch) -> bool:
        if self._model.config.is_encoder_decoder and "decoder_input_ids" in self._accepts:
            given = batch.keys() & {"decoder_input_ids", "decoder_inputs_embeds"}
            # A head that classifies makes its decoder's inputs from the encoder's.
            return not given and (
                self._model.can_generate() or self._model.base_model is self._model
            )
        plain = "input_ids" in batch and batch.keys() <= {"input_ids", "attention_mask"}
        return self._continues and plain and bool(self._model.can_generate())

    def _decode(self, batch: Batch, in_fp32: Borrow) -> Tensor:
        try:
            with in_fp32(), torch.no_grad():
                return greedy_tokens(self._model, super().prepare(batch, in_fp32), NEW_TOKENS)
        except Exception as error:
            raise_device_fault(error)
            cause = first_line(error)
            raise RunError(f"greedy decoding raised {type(error).__name__}: {cause}") from error


def _declared(spec: Input, config: Any) -> Input:
    """The main input is required, and has a type where its name tells it."""
    if spec.name == "input_ids":
        return Input(spec.name, np.dtype(np.int64), ("batch", "sequence"))
    channels = getattr(config, "num_channels", None)
    if spec.name == "pixel_values" and channels and not hasattr(config, "num_frames"):
        return Input(spec.name, np.dtype(np.float32), ("batch", channels, "height", "width"))
    return replace(spec, optional=False)
