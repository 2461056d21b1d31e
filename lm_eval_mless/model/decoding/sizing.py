"""Works out what decoding takes of a device's memory, and shares that out between the steps and the cache."""

from dataclasses import dataclass

from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding.caches.graphs import SIZES
from lm_eval_mless.model.decoding.caches.pages import PAGE, pages_for
from lm_eval_mless.model.decoding.reference import MOST_SCORED_TOKENS
from lm_eval_mless.model.decoding.runner import Forward
from lm_eval_mless.model.decoding.sampling import SAMPLED_AT_ONCE

_SCRATCH_BYTES = 64  # For each entry that the sampler or ARM works on: float32 copies, sort indices and int64 hashes.
_PENALTY_BYTES = 80  # For each position of a token history, which may be twice the longest sequence: ids and scores.
_USABLE_SHARE = 0.92  # The rest is for fragmentation, loaded kernels and cuBLAS's workspaces.
_SHARE_FOR_DECODE_STEPS = 0.125
_SHARE_FOR_PREFILL = 0.1
_MOST_ROWS = 1024
_PREFILL_TOKENS = (512, 1024, 2048, 4096, 8192)


@dataclass(frozen=True)
class Footprint:
    """Says how many bytes a model takes for each unit of work, beside its weights."""

    cache_per_token: int
    activations_per_token: int
    logits_per_row: int
    sampler: int
    """Whatever the number of rows, since they are sampled in parts."""
    has_penalty: bool

    @classmethod
    def of(cls, forward: Forward) -> "Footprint":
        decoder, config = forward.decoder, forward.decoder.config
        item, width = decoder.dtype.itemsize, config.hidden_size
        mlp_width = getattr(config, "intermediate_size", None) or 4 * width
        # A gated MLP holds three of its width at once, beside the residual stream and its float32 norms.
        activations = (3 * mlp_width + 8 * width) * item
        if forward.hook:
            activations += mlp_width * _SCRATCH_BYTES
        logit_bytes = 2 * item  # A softcap or a scale makes a copy.
        if forward.sampling.has_penalty:
            logit_bytes += 4  # So does the penalty, in float32.
        return cls(
            cache_per_token=sum(cache_bytes_by_block(decoder)),
            activations_per_token=activations,
            logits_per_row=config.vocab_size * logit_bytes,
            sampler=SAMPLED_AT_ONCE * config.vocab_size * _SCRATCH_BYTES if forward.sampling.temperature else 0,
            has_penalty=forward.sampling.has_penalty,
        )

    def choosing_per_row(self, longest: int) -> int:
        """Return the bytes for one row of logits, and for the earlier tokens that a penalty looks up beside it."""
        return self.logits_per_row + (longest * _PENALTY_BYTES if self.has_penalty else 0)


@dataclass(frozen=True)
class MemoryPlan:
    """Says how large the paged path's steps and cache may be."""

    rows: int
    """The most tokens in a decode step."""
    prefill_tokens: int
    pages: int


def plan_memory(footprint: Footprint, free: int, longest: int) -> MemoryPlan:
    """Give the steps as much of the `free` bytes as they can use, up to their shares, and the cache all the rest."""
    usable = free * _USABLE_SHARE
    # Graphs keep a pool of their own, so a decode step's memory is needed once more for all that runs outside them.
    per_row = 2 * (footprint.activations_per_token + footprint.choosing_per_row(longest))
    rows = _largest(SIZES, min(_MOST_ROWS, usable * _SHARE_FOR_DECODE_STEPS / per_row))
    prefill_tokens = _largest(_PREFILL_TOKENS, usable * _SHARE_FOR_PREFILL / footprint.activations_per_token)
    steps = rows * per_row + 2 * footprint.sampler + prefill_tokens * footprint.activations_per_token
    checks = min(longest, MOST_SCORED_TOKENS) * footprint.cache_per_token
    pages = int((usable - steps - checks) / (PAGE * footprint.cache_per_token))
    return MemoryPlan(rows, prefill_tokens, max(pages, pages_for(longest) + 1))


def key_shapes(decoder: Decoder) -> list[tuple[int, int]]:
    """Return each block's number of key heads and their size. In some families they differ from block to block."""
    shapes = []
    for module in decoder.attention.values():
        size = getattr(module, "head_dim", None) or module.head_size
        shapes.append((decoder.config.num_attention_heads // getattr(module, "num_key_value_groups", 1), size))
    return shapes


def cache_bytes_by_block(decoder: Decoder) -> list[int]:
    """Return the bytes that one token's keys and values take in each block."""
    return [2 * heads * size * decoder.dtype.itemsize for heads, size in key_shapes(decoder)]


def _largest(sizes: tuple[int, ...], bound: float) -> int:
    return max((size for size in sizes if size <= bound), default=sizes[0])
