"""Runs a batch of prompts as far as the last recorded layer's activation, and no further."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from lm_eval_mless.model.architectures import UnsupportedModel
from lm_eval_mless.model.attention import AttentionCall
from lm_eval_mless.model.decoder import Decoder, replaced
from lm_eval_mless.model.devices import cpu_has
from lm_eval_mless.model.numerics import send

_QUERIES_AT_ONCE = 256  # Keeps the weights of a long prompt out of memory.


@dataclass
class LayerTrace:
    """Holds what was seen in one layer, as tensors on its device that are padded on the right."""

    received: torch.Tensor
    """[prompts, heads, tokens]"""
    to_filler: torch.Tensor
    """[prompts, heads, tokens]: the attention that each token gives to the filler."""
    evenly_to_filler: torch.Tensor
    """[prompts, tokens]: the same for a head that attends evenly to all that it can see."""
    output: torch.Tensor
    """[prompts, tokens, heads, head size], before the output projection."""
    activations: torch.Tensor | None = None
    """[prompts, tokens, MLP width]"""


class FarEnough(Exception):
    """Ends a forward pass."""


def trace(
    decoder: Decoder,
    prompts: list[list[int]],
    fillers: list[range],
    layers: list[int],
    weights: Mapping[str, torch.Tensor] | None = None,
) -> dict[int, LayerTrace]:
    """Measure the prompts in these layers, which count from 1. `weights` stand in for the decoder's for this pass."""
    lengths = np.array([len(prompt) for prompt in prompts])
    ids = np.zeros((len(prompts), lengths.max()), np.int64)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.concatenate(prompts)
    places = np.array([(length, filler.start, filler.stop) for length, filler in zip(lengths, fillers, strict=True)])
    last, traces = max(layers), dict[int, LayerTrace]()

    def attend(layer: int, call: AttentionCall) -> torch.Tensor:
        traces[layer] = _measure(call, send(call.query.device, places))
        if layer == last and decoder.activation(layer - 1) is None:
            raise FarEnough
        return traces[layer].output.to(call.query.dtype).contiguous()

    def keep(layer: int, module: torch.nn.Module, inputs: object, activations: torch.Tensor) -> None:
        if layer in traces:
            traces[layer].activations = activations.reshape(*ids.shape, -1)
        if layer == last:
            raise FarEnough

    with contextlib.ExitStack() as stack, torch.inference_mode(), contextlib.suppress(FarEnough):
        attends = {index: functools.partial(attend, index + 1) for index in decoder.attention if index < last}
        stack.enter_context(decoder.attending_with(attends))
        for linear in _emulated_linear_layers(decoder, last):
            stack.enter_context(replaced(linear, "forward", functools.partial(_in_float32, linear)))
        for layer in layers:
            if (activation := decoder.activation(layer - 1)) is not None:
                stack.enter_context(activation.register_forward_hook(functools.partial(keep, layer)))
        inputs = {"input_ids": send(decoder.device, ids), "attention_mask": decoder.no_mask(), "use_cache": False}
        torch.func.functional_call(decoder.stack, dict(weights or {}), kwargs=inputs, tie_weights=False)
    if not set(layers) <= set(traces):
        raise UnsupportedModel(f"{type(decoder.model).__name__} bypasses transformers' attention interface")
    return {layer: traces[layer] for layer in layers}


def _emulated_linear_layers(decoder: Decoder, last: int) -> list[torch.nn.Linear]:
    """Return the layers whose 16 bits this CPU cannot multiply natively. torch is several times as fast in float32."""
    emulated = (torch.float16,) if cpu_has("avx512_bf16") else (torch.float16, torch.bfloat16)
    layers = (part for block in decoder.blocks[:last] for part in block.modules() if type(part) is torch.nn.Linear)
    return [
        layer
        for layer in layers
        if layer.weight.is_cpu and layer.weight.dtype in emulated and "forward" not in vars(layer)
    ]


def _in_float32(layer: torch.nn.Linear, input: torch.Tensor) -> torch.Tensor:
    bias = None if layer.bias is None else layer.bias.float()
    return torch.nn.functional.linear(input.float(), layer.weight.float(), bias).to(input.dtype)


def _measure(call: AttentionCall, places: torch.Tensor) -> LayerTrace:
    """Compute attention and its summaries. `places` has each prompt's length, and its filler's start and end."""
    query, key, value = call.query.float(), call.spread(call.key).float(), call.spread(call.value).float()
    batch, heads, count, _ = query.shape
    positions = torch.arange(count, device=query.device)
    lengths, filler_start, filler_stop = places[:, :, None].unbind(1)
    is_real = (positions < lengths).float()
    is_filler = ((filler_start <= positions) & (positions < filler_stop)).float()[:, None, :, None]

    total = query.new_zeros(batch, heads, count)
    to_filler, evenly_to_filler, output = [], [], []
    for start in range(0, count, _QUERIES_AT_ONCE):
        rows, seen = slice(start, start + _QUERIES_AT_ONCE), slice(start + _QUERIES_AT_ONCE)
        mask = call.mask_of_rows(rows)[..., seen]
        weights = call.weights(query[:, :, rows], key[:, :, seen], mask, call.sinks_by_head)
        output.append(weights @ value[:, :, seen])
        to_filler.append((weights @ is_filler[:, :, seen])[..., 0])
        evenly_to_filler.append((mask[:, :1].softmax(-1) @ is_filler[:, :, seen])[:, 0, :, 0])
        weights.diagonal(start, -2, -1).zero_()  # Only later tokens count towards `received`.
        total[..., seen] += (is_real[:, None, None, rows] @ weights)[:, :, 0]
    return LayerTrace(
        received=total / (lengths - 1 - positions)[:, None],
        to_filler=torch.cat(to_filler, 2),
        evenly_to_filler=torch.cat(evenly_to_filler, 1),
        output=torch.cat(output, 2).transpose(1, 2),
    )
