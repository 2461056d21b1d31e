"""Scores a finished answer again with the model's own forward pass, which shares no cache or kernel with the engine."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from transformers import DynamicCache

from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding.runner import Forward
from lm_eval_mless.model.decoding.sampling import penalised
from lm_eval_mless.model.decoding.sequence import Sequence
from lm_eval_mless.model.numerics import send
from lm_eval_mless.model.passes import BatchRow, padded_pass

MOST_SCORED_TOKENS = 8192
"""Of one answer, since the pass keeps a cache of its own beside the engine's."""
_TOKENS_AT_ONCE = 256
_LEAST_ROUNDING = 1e-4  # In float32, the order of a long sum matters more than one rounding does.


@torch.inference_mode()
def score(forward: Forward, sequence: Sequence, tolerance: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
    """Return for each generated token its logit, and whether the sampler could have chosen it within `tolerance`."""
    own_logits, is_allowed = [], []
    for part, logits in _logits_in_parts(forward, sequence):
        tokens = send(logits.device, (sequence.prompt + sequence.generated)[: part.stop + 1])
        positions, chosen = send(logits.device, part), tokens[part.start + 1 :]
        if forward.sampling.has_penalty:
            logits = penalised(logits, tokens.expand(len(part), -1), positions, forward.sampling.repetition_penalty)
        seeds = torch.full_like(chosen, sequence.seed)
        own_logits.append(logits.gather(-1, chosen[:, None])[:, 0].float())
        is_allowed.append(forward.sampling.allows(logits, seeds, positions, chosen, tolerance))
    return torch.cat(own_logits).cpu(), torch.cat(is_allowed).cpu()


@contextlib.contextmanager
def rounding_otherwise(decoder: Decoder, seed: int) -> Iterator[None]:
    """Move each layer's outputs at random by about one rounding, as any other sound implementation would."""
    generator = torch.Generator(decoder.device).manual_seed(seed)
    size = max(torch.finfo(decoder.dtype).eps / 2, _LEAST_ROUNDING)

    def move(layer: torch.nn.Module, inputs: Any, output: Any) -> Any:
        if not isinstance(output, torch.Tensor):
            return output
        factors = torch.empty(output.shape, device=output.device).uniform_(1 - size, 1 + size, generator=generator)
        return (output * factors).to(output.dtype)

    with contextlib.ExitStack() as stack:
        for layer in decoder.model.modules():
            if next(layer.children(), None) is None and layer.state_dict():
                stack.enter_context(layer.register_forward_hook(move))
        yield


def _logits_in_parts(forward: Forward, sequence: Sequence) -> Iterator[tuple[range, torch.Tensor]]:
    """Yield the positions after which tokens were chosen, a few hundred at a time, with the logits there."""
    decoder, row = forward.decoder, BatchRow(sequence.seed, sequence.marked, len(sequence.prompt))
    tokens = (sequence.prompt + sequence.generated[:MOST_SCORED_TOKENS])[:-1]
    # transformers is renaming this argument.
    name = "cache" if "cache" in inspect.signature(decoder.model.forward).parameters else "past_key_values"
    cache, fed = DynamicCache(config=decoder.config), 0
    for first in range(len(sequence.prompt) - 1, len(tokens), _TOKENS_AT_ONCE):
        positions = range(first, min(first + _TOKENS_AT_ONCE, len(tokens)))
        if forward.hook:
            forward.hook.expect(padded_pass([row], positions.stop - fed, decoder.device, start=fed))
        ids = send(decoder.device, [tokens[fed : positions.stop]])
        yield positions, decoder.model(ids, use_cache=True, logits_to_keep=len(positions), **{name: cache}).logits[0]
        fed = positions.stop
