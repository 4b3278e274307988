"""What a few of torch's own modules need before a plan can reach their operators."""

from typing import Any

import torch
from torch import Tensor, nn

from precaudit.models.pytorch.nests import floats_in, map_floats

_ZEROES_PADDING = "_precaudit_zeroes_padding"
_TAKES_FLOAT_MASKS = "_precaudit_takes_float_masks"


def disable_fusion(module: nn.Module) -> None:
    """A fused kernel would skip the plan, and only in eager mode does torch see to that."""
    if isinstance(module, nn.TransformerEncoderLayer):
        vars(module.self_attn)[_TAKES_FLOAT_MASKS] = module.activation_relu_or_gelu
        module.activation_relu_or_gelu = 0
    elif isinstance(module, nn.TransformerEncoder) and getattr(module, "use_nested_tensor", False):
        module.use_nested_tensor = False
        vars(module.layers[-1])[_ZEROES_PADDING] = True


def takes_fast_path(module: nn.Module, args: Any, kwargs: Any) -> bool:
    """Whether inference hands this call to torch's attention kernel with narrow scores."""
    if not isinstance(module, nn.MultiheadAttention):
        return False
    names = "query", "key", "value", "key_padding_mask", "need_weights", "attn_mask"
    given = dict(zip(names, args, strict=False)) | kwargs
    masks = floats_in([given.get("key_padding_mask"), given.get("attn_mask")])
    return bool(
        torch.backends.mha.get_fastpath_enabled()
        and given.get("query") is given.get("key") is given.get("value")
        and (not masks or getattr(module, _TAKES_FLOAT_MASKS, False))
        and module.batch_first
        and module.num_heads % 2 == 0
        and module.in_proj_bias is not None
        and module.bias_k is None
        and not module.add_zero_attn
    )


def before(module: nn.Module, args: Any, kwargs: Any, is_mixed: bool) -> Any:
    """Return the arguments to call a module with."""
    if is_mixed and isinstance(module, nn.RNNBase):
        # It refuses another type than its weights' before it calls any operator.
        dtype = next(module.parameters()).dtype
        return map_floats(lambda x: x if x.dtype == dtype else x.to(dtype), (args, kwargs))
    if isinstance(module, nn.MultiheadAttention):
        # Its fused kernel is for self-attention, which it tells by the operands' identity.
        if args:
            return (args[0].view_as(args[0]), *args[1:]), kwargs
        return args, {**kwargs, "query": kwargs["query"].view_as(kwargs["query"])}
    return args, kwargs


def after(module: nn.Module, kwargs: Any, result: Any) -> Any:
    """In inference, nn.TransformerEncoder's fused path gives zeros for padding at the end."""
    if not isinstance(module, nn.TransformerEncoderLayer) or torch.is_grad_enabled():
        return result
    mask: Tensor | None = kwargs.get("src_key_padding_mask")
    applies = getattr(module, _ZEROES_PADDING, False) and kwargs.get("src_mask") is None
    if not applies or mask is None or result.ndim != 3 or module.training:
        return result
    padded = mask != 0
    at_the_end = (padded[:, 1:] | ~padded[:, :-1]).all()
    return result.masked_fill((padded & at_the_end).unsqueeze(-1), 0)
