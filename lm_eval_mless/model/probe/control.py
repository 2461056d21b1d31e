"""Makes the untrained control: the recorded layers with each weight matrix's entries shuffled."""

import contextlib

import torch

from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.numerics import ascending, random_bits
from lm_eval_mless.model.probe.trace import trace

CONTROL_PROBLEMS = 50
_HASHED_AT_ONCE = 2**18  # The hash makes several copies of its input.
_PLACE_BITS = 31


def why_no_control(decoder: Decoder, last_layer: int) -> str | None:
    """Return the reason why this model's weights cannot be shuffled, or None if they can."""
    for weight in _matrices(decoder, last_layer).values():
        if weight.is_meta:
            return "its weights are offloaded"
        if not weight.is_floating_point() or weight.itemsize < 2 or type(weight) is not torch.nn.Parameter:
            return "its weights are quantised"
    return None


@torch.no_grad()
def shuffled_weights(decoder: Decoder, last_layer: int) -> dict[str, torch.Tensor]:
    """Return shuffled copies of the weights, by their names in the decoder's stack. Every device shuffles alike."""
    shuffled, unreached = {}, {id(layer.weight) for layer in _unreached_layers(decoder, last_layer)}
    for name, weight in _matrices(decoder, last_layer).items():
        if id(weight) in unreached:
            continue
        matrices = weight.reshape(-1, weight.shape[-2] * weight.shape[-1])  # Experts are stacked.
        seed = torch.tensor(seed_from("control", name), device=weight.device)
        shuffled[name] = matrices[:, _permutation(matrices.shape[1], seed)].view_as(weight)
    return shuffled


def _unreached_layers(decoder: Decoder, last_layer: int) -> set[torch.nn.Linear]:
    """Return the linear layers that a trace ends before. An untested family may read a layer that it never calls."""
    parts = decoder.blocks[last_layer - 1].modules() if decoder.layout else ()
    unreached = {part for part in parts if type(part) is torch.nn.Linear}
    with contextlib.ExitStack() as stack:
        for layer in list(unreached):
            stack.enter_context(layer.register_forward_pre_hook(lambda called, _: unreached.discard(called)))
        trace(decoder, [[0, 0]], [range(0)], [last_layer])
    return unreached


def _permutation(size: int, seed: torch.Tensor) -> torch.Tensor:
    """Order the places by their hashes. Each is packed under its hash, since a plain sort is faster than argsort."""
    keys = torch.arange(size, device=seed.device)
    for places in keys.split(_HASHED_AT_ONCE):
        places |= random_bits(seed, places) << _PLACE_BITS
    return ascending(keys, is_spare=True).bitwise_and_(2**_PLACE_BITS - 1)


def _matrices(decoder: Decoder, last_layer: int) -> dict[str, torch.Tensor]:
    """Return the matrices that a trace may use. It ends at the last block's attention, or else at its activation."""
    last = (
        decoder.attention[last_layer - 1]
        if decoder.activation(last_layer - 1) is None
        else decoder.blocks[last_layer - 1]
    )
    used = {id(weight) for part in [*decoder.blocks[: last_layer - 1], last] for weight in part.parameters()}
    return {
        name: weight for name, weight in decoder.stack.named_parameters() if id(weight) in used and weight.ndim >= 2
    }
