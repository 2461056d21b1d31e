"""Intercepts attention where transformers hands it over, and gives its plain definition."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention

IMPLEMENTATION = "mless"


@dataclass(frozen=True)
class AttentionCall:
    """Holds one block's inputs to causal attention, after the rotary embedding."""

    query: torch.Tensor
    """[batch, heads, tokens, head size]"""
    key: torch.Tensor
    """[batch, key heads, keys, head size]"""
    value: torch.Tensor
    scaling: float
    window: int | None
    softcap: float | None
    sinks: torch.Tensor | None
    """[heads]: a score that takes its share of the softmax and gives no value."""
    hidden: torch.Tensor | None
    """[batch * tokens, 2]: a range of positions that the token cannot see if it lies after them."""
    own_mask: torch.Tensor | None
    """[batch, 1 or heads, tokens, keys]: the model's, where it was left to build one."""

    def weights(
        self, query: torch.Tensor, key: torch.Tensor, mask: torch.Tensor, sinks: torch.Tensor | None
    ) -> torch.Tensor:
        """Return the softmax weights in float32, given an additive mask. `sinks` broadcasts over the scores' rows."""
        # A large key bias, as Qwen2 has, gives scores that bfloat16 cannot tell apart and float16 cannot hold.
        scores = query.float() @ key.float().transpose(-1, -2) * self.scaling
        if self.softcap is not None:
            scores = torch.tanh(scores / self.softcap) * self.softcap
        scores = scores + mask
        if sinks is None:
            return scores.softmax(-1)
        with_sink = torch.cat([scores, sinks.to(scores.dtype).expand(*scores.shape[:-1], 1)], -1)
        return with_sink.softmax(-1)[..., :-1]

    def output(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        mask: torch.Tensor,
        sinks: torch.Tensor | None,
    ) -> torch.Tensor:
        """Return the values, mixed by `weights`. torch's fused kernel also keeps its scores in float32."""
        if self.softcap is None and sinks is None:
            return scaled_dot_product_attention(query, key, value, mask, scale=self.scaling)
        return self.weights(query, key, mask, sinks).to(value.dtype) @ value

    def mask_of_rows(self, rows: slice, first_position: int = 0) -> torch.Tensor:
        """Return [batch, 1 or heads, rows, keys], the mask of a batch whose last query belongs to its last key."""
        (batch, _, count, _), keys, device = self.query.shape, self.key.shape[2], self.query.device
        queries = torch.arange(first_position, first_position + count, device=device)[rows].expand(batch, -1)
        hidden = None if self.hidden is None else self.hidden.to(device).view(batch, count, 2)[:, rows]
        key_positions = torch.arange(first_position + count - keys, first_position + count, device=device)
        mask = causal_mask(queries, key_positions, self.window, hidden, torch.float32)[:, None]
        if self.own_mask is None:
            return mask
        own = self.own_mask[..., rows, :keys]
        return mask.masked_fill(~own, -torch.inf) if own.dtype == torch.bool else mask + own

    def spread(self, tensor: torch.Tensor) -> torch.Tensor:
        """Repeat keys or values, so that each head that shares them has its own copy."""
        return tensor.repeat_interleave(self.query.shape[1] // tensor.shape[1], 1)

    @property
    def sinks_by_head(self) -> torch.Tensor | None:
        return None if self.sinks is None else self.sinks[:, None, None]


Attend = Callable[[AttentionCall], torch.Tensor]
"""Returns the output before its projection: [batch, tokens, heads, head size]."""


def causal_mask(
    queries: torch.Tensor, keys: torch.Tensor, window: int | None, hidden: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    """Return an additive mask with the shape of the query positions, and one more dimension for the key positions."""
    distance = queries[..., None] - keys
    unseen = distance < 0 if window is None else (distance < 0) | (distance >= window)
    if hidden is not None:
        start, stop = hidden[..., :1], hidden[..., 1:]
        unseen |= (queries[..., None] >= stop) & (start <= keys) & (keys < stop)
    return torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)


def attend_as_stock(module: torch.nn.Module, is_eager: bool, call: AttentionCall, first_position: int) -> torch.Tensor:
    """Attend under the call's mask, but round as the module does, for queries that begin at `first_position`."""
    mask = call.mask_of_rows(slice(None), first_position).to(call.query.dtype)
    if is_eager and (source := source_of_eager_attention(module)):
        options = {"scaling": call.scaling, "softcap": call.softcap, "s_aux": call.sinks}
        return source.eager_attention_forward(module, call.query, call.key, call.value, mask, **options)[0]
    output = call.output(call.query, call.spread(call.key), call.spread(call.value), mask, call.sinks_by_head)
    return output.transpose(1, 2).contiguous()


def source_of_eager_attention(module: torch.nn.Module) -> ModuleType | None:
    """Return the Python module that holds this attention's `eager_attention_forward`. Each family has its own."""
    source = inspect.getmodule(inspect.unwrap(type(module).forward))
    return source if hasattr(source, "eager_attention_forward") else None


def _dispatch(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    hider = getattr(module, "mless_hider", None)
    is_own_mask = isinstance(attention_mask, torch.Tensor) and attention_mask.ndim == 4 and attention_mask.numel() > 1
    call = AttentionCall(
        query=query,
        key=key,
        value=value,
        scaling=options.get("scaling") or query.shape[-1] ** -0.5,
        window=options.get("sliding_window"),
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
        hidden=None if hider is None else hider.marked,
        own_mask=attention_mask if is_own_mask else None,
    )
    return module.mless_attend(call), None


transformers.AttentionInterface.register(IMPLEMENTATION, _dispatch)
