"""What a cache takes, and what to do when memory runs out all the same."""

import gc
from collections.abc import Callable

import torch
from accelerate.utils.memory import clear_device_cache

from lm_eval_mless.log import logger
from lm_eval_mless.models.decoder import Decoder

LOGIT_BYTES = 64
"""For each sequence and vocabulary entry: float32 logits for a few drafts, and the sampler's copies."""
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory")


def key_shapes(decoder: Decoder) -> list[tuple[int, int]]:
    """Each block's number of key heads and their size. In some families they differ from block to block."""
    shapes = []
    for module in decoder.attention.values():
        size = getattr(module, "head_dim", None) or module.head_size
        shapes.append((decoder.config.num_attention_heads // getattr(module, "num_key_value_groups", 1), size))
    return shapes


def cache_bytes_per_token(decoder: Decoder) -> int:
    return sum(2 * heads * size for heads, size in key_shapes(decoder)) * decoder.dtype.itemsize


def shrinking_on_out_of_memory(attempt: Callable[[int], None], size: int) -> None:
    """Call `attempt(size)`, then with half the size for as long as memory runs out."""
    while True:
        try:
            return attempt(size)
        except (RuntimeError, MemoryError) as error:
            is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
            if size <= 1 or not (is_memory or any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES)):
                raise
        # Only here has the traceback let go of the attempt's tensors.
        gc.collect()
        clear_device_cache()
        size //= 2
        logger.warning(f"Out of memory: going on with {size} sequences at a time.")
