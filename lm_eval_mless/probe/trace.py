"""Runs one unpadded prompt as far as the last recorded layer's activation, and no further."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lm_eval_mless.models.architectures import AttentionCall, Decoder, UnsupportedModel, causal_mask

_QUERIES_AT_ONCE = 256  # Keeps the weights of a long prompt out of memory.


@dataclass
class LayerTrace:
    """Float32 tensors on the layer's device."""

    received: torch.Tensor
    """[heads, tokens]"""
    to_filler: torch.Tensor
    """[heads, tokens]: the attention that each token gives to the filler."""
    evenly_to_filler: torch.Tensor
    """[tokens]: the same for a head that attends evenly to all that it can see."""
    output: torch.Tensor
    """[tokens, heads, head size], before the output projection."""
    activations: torch.Tensor
    """[tokens, MLP width]"""


class _FarEnough(Exception):
    pass


def trace(decoder: Decoder, ids: list[int], filler: range, layers: list[int]) -> dict[int, LayerTrace]:
    """`layers` are counted from 1."""
    attention: dict[int, tuple[torch.Tensor, ...]] = {}
    traces: dict[int, LayerTrace] = {}

    def attend(call: AttentionCall) -> torch.Tensor:
        attention[call.index + 1] = measured = _attend(call, filler)
        return measured[-1][None].to(call.query.dtype)

    def keep(layer: int, module: Any, inputs: Any, activations: torch.Tensor) -> None:
        if layer not in attention:
            raise UnsupportedModel(f"{type(decoder.model).__name__} bypasses transformers' attention interface.")
        traces[layer] = LayerTrace(*attention[layer], activations[0].float())  # type: ignore[call-arg]
        if layer == max(layers):
            raise _FarEnough

    with contextlib.ExitStack() as stack, torch.inference_mode(), contextlib.suppress(_FarEnough):
        stack.enter_context(decoder.attending_with(attend, blocks=max(layers)))
        for layer in layers:
            stack.enter_context(decoder.activation(layer - 1).register_forward_hook(functools.partial(keep, layer)))
        tokens = torch.from_numpy(np.array([ids])).to(decoder.device)
        decoder.stack(input_ids=tokens, attention_mask=decoder.no_mask(), use_cache=False)
    return traces


def _attend(call: AttentionCall, filler: range) -> tuple[torch.Tensor, ...]:
    """The first four fields of LayerTrace."""
    query = call.query[0].float()
    heads, count, _ = query.shape
    key, value = (x[0].float().repeat_interleave(heads // x.shape[1], 0) for x in (call.key, call.value))
    positions = torch.arange(count, device=query.device)
    total = query.new_zeros(heads, count)
    to_filler, evenly_to_filler, output = [], [], []
    for start in range(0, count, _QUERIES_AT_ONCE):
        end = min(start + _QUERIES_AT_ONCE, count)
        mask = causal_mask(positions[start:end], end, call.window, torch.float32)
        weights = call.weights(query[:, start:end], key[:, :end], mask)
        output.append(weights @ value[:, :end])
        to_filler.append(weights[..., filler.start : filler.stop].sum(-1))
        evenly_to_filler.append(mask.softmax(-1)[:, filler.start : filler.stop].sum(-1))
        weights.diagonal(start, -2, -1).zero_()  # Only later tokens count towards `received`.
        total[:, :end] += weights.sum(1)
    received = total / (count - 1 - positions)
    return (
        received,
        torch.cat(to_filler, 1),
        torch.cat(evenly_to_filler),
        torch.cat(output, 1).transpose(0, 1),
    )
