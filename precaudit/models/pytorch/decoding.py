"""The tokens that a transformers decoder is fed: its own greedy output."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def greedy_tokens(model: Any, feed: Mapping[str, Any], count: int) -> Tensor:
    """Return `count` tokens a sample, or as many as the model has positions left for.

    An encoder-decoder's begin with its start token. The end token is never chosen.
    """
    from transformers import GenerationConfig, GenerationMixin

    config, own = model.config, getattr(model, "generation_config", None)

    def token(name: str) -> Any:
        values = (getattr(source, f"{name}_token_id", None) for source in (own, config))
        return next((value for value in values if value is not None), None)

    start = next((t for t in map(token, ("decoder_start", "bos", "pad")) if t is not None), 0)
    limit = getattr(config, "max_target_positions", None)
    limit = limit or getattr(config, "max_position_embeddings", None) or float("inf")
    if config.is_encoder_decoder:
        count = int(min(count, limit)) - 1
        if not model.can_generate():  # without a head, it has no output to be fed
            return _stand_in(feed, start, count)
    else:
        feed = _padded_on_the_left(feed)
        count = int(min(count, limit - feed["input_ids"].shape[1]))
        if count <= 0:
            return feed["input_ids"][:, :0]  # type: ignore[no-any-return]
    # The model's own settings may sample, search or force tokens. The loan gives them back.
    model.generation_config = GenerationConfig(
        min_new_tokens=count,
        max_new_tokens=count,
        decoder_start_token_id=start,
        eos_token_id=token("eos"),
        pad_token_id=token("pad") or 0,
    )
    tokens: Any = GenerationMixin.generate(model, **feed)
    new: Tensor = tokens if config.is_encoder_decoder else tokens[:, feed["input_ids"].shape[1] :]
    return new


def continued(feed: Mapping[str, Any], tokens: Tensor, with_positions: bool) -> dict[str, Any]:
    """Put tokens after the prompts and their padding, which leaves the prompts' logits as they
    are in a plain call."""
    prompts = feed["input_ids"]
    mask = feed.get("attention_mask", torch.ones_like(prompts))
    longer = {"input_ids": torch.cat([prompts, tokens], 1)}
    if "attention_mask" in feed:
        longer["attention_mask"] = torch.cat([mask, torch.ones_like(tokens).to(mask.dtype)], 1)
    if with_positions and not mask[:, -1].all():
        own = torch.arange(prompts.shape[1], device=prompts.device).expand_as(prompts)
        last = (own * (mask != 0)).amax(1, keepdim=True)
        further = last + 1 + torch.arange(tokens.shape[1], device=prompts.device)
        longer["position_ids"] = torch.cat([own, further], 1)
    return longer


def _padded_on_the_left(feed: Mapping[str, Any]) -> dict[str, Any]:
    ids = feed["input_ids"]
    mask = feed.get("attention_mask", torch.ones_like(ids)).long()
    order = mask.argsort(dim=1, stable=True)
    return {"input_ids": ids.gather(1, order), "attention_mask": mask.gather(1, order)}


def _stand_in(feed: Mapping[str, Any], start: int, count: int) -> Tensor:
    """The encoder's own tokens after the start token, or else that alone."""
    first = next(iter(feed.values()))
    rest = [feed["input_ids"][:, :count]] if "input_ids" in feed else []
    return torch.cat([torch.full((len(first), 1), start, device=first.device), *rest], 1)
