"""Decides what can be recorded of a model, and says in a line each what cannot."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from lm_eval_mless.experiment.interventions import parse_layer_set
from lm_eval_mless.model.attention import source_of_eager_attention
from lm_eval_mless.model.decoder import Decoder, replaced
from lm_eval_mless.model.probe.control import why_no_control
from lm_eval_mless.model.probe.trace import FarEnough, trace
from lm_eval_mless.model.tokens import Encoder

_CHECKED_TOKENS = 24


@dataclass(frozen=True)
class Coverage:
    """Says which layers are recorded, what cannot be, and whether there is an untrained control."""

    layers: list[int]
    limits: list[str] = field(default_factory=list)
    has_control: bool = False


def plan_coverage(decoder: Decoder, encoder: Encoder, asked: object) -> Coverage:
    """Work out what can be recorded: the first layer that has softmax attention, and those that are `asked` for."""
    family = decoder.model.config.model_type
    wanted = parse_layer_set(asked, max(len(decoder.blocks), 1))
    if not encoder.has_offsets:
        return Coverage([], ["Attention is not recorded: finding the filler's tokens needs a fast tokenizer."])
    if not decoder.attention:
        return Coverage([], [f"Attention is not recorded: this {family} model has none that transformers lets us see."])
    first = min(decoder.attention) + 1
    layers = sorted({first, *(layer for layer in wanted if layer - 1 in decoder.attention)})
    if problem := _why_trace_fails(decoder, layers):
        return Coverage([], [f"Attention is not recorded for {family}: {problem}."])

    limits = []
    if others := sorted({1, *wanted}.difference(layers)):
        limits.append(
            f"Layer {_listed(others)} of {family} is not softmax attention; recorded is layer {_listed(layers)}."
        )
    if without := [layer for layer in layers if decoder.activation(layer - 1) is None]:
        limits.append(f"Activations are not measured: in layer {_listed(without)}, no one MLP sees every token.")
    if reason := why_no_control(decoder, max(layers)):
        limits.append(f"There is no untrained control, because {reason}.")
    return Coverage(layers, limits, has_control=reason is None)


def _why_trace_fails(decoder: Decoder, layers: list[int]) -> str | None:
    prompt = [(7 * number + 5) % 200 for number in range(_CHECKED_TOKENS)]
    if decoder.layout:
        trace(decoder, [prompt[:2]], [range(0)], layers)  # A tested family that fails here is our fault.
        return None
    try:
        traced = trace(decoder, [prompt], [range(0)], layers)
        eager = _eager_weights(decoder, prompt, layers)
    except Exception as error:  # An untested family can fail in any way, and is still evaluated.
        return f"its attention could not be captured ({type(error).__name__}: {str(error)[:100]})"
    later_tokens = torch.arange(len(prompt) - 1, 0, -1)
    tolerance = 1e-4 if decoder.dtype == torch.float32 else 2e-2
    for layer in layers:
        received = eager[layer].tril(-1).sum(1)[:, :-1] / later_tokens
        if not torch.allclose(traced[layer].received[0, :, :-1].cpu(), received, rtol=0, atol=tolerance):
            return f"what is captured of layer {layer} disagrees with its eager attention"
    return None


def _eager_weights(decoder: Decoder, prompt: list[int], layers: list[int]) -> dict[int, torch.Tensor]:
    """Return each layer's attention weights as [heads, tokens, tokens], computed by the model's own code."""
    weights: dict[int, torch.Tensor] = {}

    def keep(layer: int, module: torch.nn.Module, inputs: object, outputs: tuple[torch.Tensor, ...]) -> None:
        weights[layer] = outputs[1][0].float().cpu()
        if layer == max(layers):
            raise FarEnough

    with contextlib.ExitStack() as stack, torch.inference_mode(), contextlib.suppress(FarEnough):
        for config in {id(c): c for c in (decoder.config, *(m.config for m in decoder.attention.values()))}.values():
            stack.enter_context(replaced(config, "_attn_implementation_internal", "eager"))
        for source in filter(None, {source_of_eager_attention(module) for module in decoder.attention.values()}):
            widened = functools.partial(_in_float32, source.eager_attention_forward)
            stack.enter_context(replaced(source, "eager_attention_forward", widened))
        for layer in layers:
            stack.enter_context(decoder.attention[layer - 1].register_forward_hook(functools.partial(keep, layer)))
        decoder.stack(input_ids=torch.tensor([prompt], device=decoder.device), use_cache=False)
    return {layer: weights[layer] for layer in layers}


def _in_float32(
    eager: Callable[..., Any],
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *args: Any,
    **kwargs: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Run eager attention at the precision of a trace. In 16 bits, a large key bias would spoil its own scores."""
    output, weights = eager(module, query.float(), key.float(), value.float(), *args, **kwargs)
    return output.to(query.dtype), weights


def _listed(layers: list[int]) -> str:
    return ", ".join(map(str, layers))
