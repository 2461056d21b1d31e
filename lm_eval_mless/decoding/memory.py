"""How many sequences fit, and what to do when they do not."""

import gc
from collections.abc import Callable

import psutil
import torch
from accelerate.utils.memory import clear_device_cache

from lm_eval_mless.log import logger
from lm_eval_mless.models.architectures import Decoder

_USABLE_SHARE = 0.6  # The rest is for a step's activations.
_LOGIT_BYTES = 64  # Per vocabulary entry: float32 logits for a few drafts, and the sampler's copies.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory")


def sequences_that_fit(decoder: Decoder, length: int, processes: int = 1) -> int:
    """`processes` is the number that share the host's memory."""
    config = decoder.config
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    key_heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    cache_bytes = 2 * len(decoder.blocks) * key_heads * head_size * length * decoder.dtype.itemsize
    free = _free_bytes(decoder.device, processes)
    return max(1, int(free * _USABLE_SHARE / (cache_bytes + config.vocab_size * _LOGIT_BYTES)))


def _free_bytes(device: torch.device, processes: int) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return psutil.virtual_memory().available // processes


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
