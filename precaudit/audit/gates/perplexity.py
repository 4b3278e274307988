"""The perplexity of a model that predicts the next token."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from precaudit.audit.comparison import attention_mask
from precaudit.audit.gates.metric import Metric, Records, Scorer
from precaudit.data.labels.classes import IGNORED
from precaudit.data.roles import Role, role
from precaudit.errors import InputError
from precaudit.inputs import Batch, Input
from precaudit.models.model import Outputs


class Perplexity(Metric):
    """Its drop is its relative rise. Padding does not count, nor does a token labelled -100."""

    name = "perplexity"
    _vocabulary = 0

    def records(self, batch: int, outputs: Outputs) -> Records:
        name, feed = self.task.scored_output(outputs), self.task.data[batch]
        logits = outputs[name].value
        tokens = _tokens(feed, logits)
        if tokens is None:
            raise InputError(
                f"Perplexity needs token ids, and logits for each of them; {name} has shape "
                f"{list(logits.shape)}. Give a language model with its head, or another --metric."
            )
        self._vocabulary = logits.shape[-1]
        targets = tokens[:, 1:].clone()
        if (mask := attention_mask(feed, logits)) is not None:
            real = mask.reshape(tokens.shape)
            targets[~(real[:, 1:] & real[:, :-1])] = IGNORED
        records = []
        for sample, rows, wanted in zip(self.task.samples(batch), logits, targets, strict=False):
            if self.task.labels and np.shape(own := self.task.labels.values[sample]) == (
                len(rows),
            ):
                wanted[np.asarray(own)[1:] == IGNORED] = IGNORED
            losses = cross_entropy(rows[:-1], wanted, ignore_index=IGNORED, reduction="none")
            records.append((losses.double().sum().item(), int((wanted != IGNORED).sum())))
        return records

    def scorer(self, records: Records) -> Scorer:
        table = np.array(records, np.float64)

        def score(samples: NDArray[np.int64]) -> float:
            loss, tokens = table[samples].sum(0)
            with np.errstate(all="ignore"):
                return float(np.exp(loss / tokens))

        return score

    def vet(self, fp32: Records, max_drop: float | None) -> None:
        if not any(tokens for _, tokens in fp32):
            raise InputError("Perplexity needs texts of two tokens or more. Give longer ones.")
        if not (score := self.score(fp32)) < self._vocabulary:
            raise InputError(
                f"FP32's perplexity is {score:.4g}, no better than a guess among "
                f"{self._vocabulary:,} tokens. Check the tokenizer, and that the model predicts "
                "the next token."
            )

    def drop(self, fp32: float, narrow: float) -> float:
        return narrow / fp32 - 1

    def words(self, score: float) -> str:
        return f"{score:.5g}"


def _tokens(batch: Batch, logits: Tensor) -> Tensor | None:
    """An encoder-decoder's logits follow the decoder's tokens."""
    for name in sorted(batch, key=lambda name: ("decoder" not in name, "ids" not in name)):
        ids = batch[name]
        fits = logits.ndim == 3 and ids.shape == logits.shape[:2] and ids.dtype.kind in "iu"
        if fits and role(Input(name)) in (Role.TOKENS, Role.OTHER):
            known = ids.max() < logits.shape[2]
            return torch.from_numpy(ids).to(logits.device, torch.int64) if known else None
    return None
