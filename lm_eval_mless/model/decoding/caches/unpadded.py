"""Computes attention on a CPU with a kernel of our own, where GCC can build it.

Decoding is bound by reading the cache. The kernel reads each sequence's keys and values once, for all the heads that
share them and all the tokens that were guessed ahead. torch's own kernel needs a padded grid, and takes twice as long.
In bfloat16 it serves prompts too, since a token must round alike however it comes to be computed.
"""

import ctypes
from dataclasses import replace

import numpy as np
import torch

from lm_eval_mless.model.attention import AttentionCall, causal_mask
from lm_eval_mless.model.decoding import kernels
from lm_eval_mless.model.decoding.caches.bands import ALIGNMENT, aligned_lengths
from lm_eval_mless.model.decoding.step import Step

_NARROWEST_VECTOR = 4
_TOKENS_IN_A_MASK = 256  # One mask for a whole text would grow with the square of its length.
_TOKENS_AT_ONCE = 16
"""So many of a sequence's tokens meet each part of its cache together."""


def can_attend(call: AttentionCall, is_prefill: bool = False) -> bool:
    """Tell whether the kernel serves this kind of attention on this machine."""
    size = call.key.shape[3]
    is_plain = call.softcap is None and call.sinks is None and size == call.value.shape[3]
    dtypes = (torch.bfloat16,) if is_prefill else (torch.bfloat16, torch.float32)
    has_our_dtype = call.query.dtype == call.key.dtype == call.value.dtype in dtypes
    return (
        is_plain and has_our_dtype and call.query.is_cpu and size % _NARROWEST_VECTOR == 0 and bool(_kernel_for(call))
    )


class Unpadded:
    """Computes each block's attention for one step, whose sequences have the cache's rows from `first_row` on."""

    def __init__(self, step: Step, first_row: int = 0) -> None:
        rows = first_row + np.arange(len(step.slots))
        self.feeds = torch.from_numpy(np.stack([rows, step.offsets, step.widths, step.starts], 1, dtype=np.int64))
        self.positions = torch.from_numpy(step.positions)
        self.cache_length = int(aligned_lengths(step).max())
        self.masks: dict[tuple[int | None, bool], torch.Tensor] = {}

    def attend(self, call: AttentionCall, stored: torch.Tensor) -> torch.Tensor:
        """Store the step's keys and values in `stored`, one block's cache, and attend over it."""
        kernel, mask = _kernel_for(call), self._mask(call)
        assert kernel and stored.is_contiguous() and self.cache_length <= stored.shape[3]
        queries, keys, values = (x.transpose(1, 2).contiguous() for x in (call.query, call.key, call.value))
        group, output = queries.shape[2] // keys.shape[2], mask.new_zeros(queries.shape)
        scores = mask.new_empty(torch.get_num_threads(), _TOKENS_AT_ONCE, group, self.cache_length)
        sizes = len(self.feeds), stored.shape[3], self.cache_length
        tensors = self.feeds, queries.float(), keys, values, stored[0], stored[1], mask, scores, output
        kernels.run(kernel, *sizes, float(call.scaling), *tensors)
        return output.to(queries.dtype)

    def _mask(self, call: AttentionCall) -> torch.Tensor:
        if (kind := (call.window, call.hidden is None)) not in self.masks:
            keys = torch.arange(self.cache_length)
            self.masks[kind] = causal_mask(self.positions, keys, call.window, call.hidden, torch.float32).contiguous()
        return self.masks[kind]


def attend_to_one_text(call: AttentionCall) -> torch.Tensor:
    """Attend over a whole text as if it were a prompt, and keep no cache."""
    (texts, key_heads, length, size), zero, outputs = call.key.shape, np.zeros(1, np.int64), []
    assert texts == 1
    stored = call.key.new_zeros(2, 1, key_heads, length + ALIGNMENT, size)
    for start in range(0, length, _TOKENS_IN_A_MASK):
        query, key, value = (x[:, :, start : start + _TOKENS_IN_A_MASK] for x in (call.query, call.key, call.value))
        step = Step(
            is_prefill=True,
            slots=zero,
            starts=zero + start,
            widths=zero + key.shape[2],
            tokens=zero.repeat(key.shape[2]),
            seeds=zero,
            marked=zero,
            prompt_lengths=zero,
        )
        outputs.append(Unpadded(step).attend(replace(call, query=query, key=key, value=value), stored))
    return torch.cat(outputs, 1)


def _kernel_for(call: AttentionCall) -> ctypes.CDLL | None:
    shape = {"HEADS": call.query.shape[1], "KEY_HEADS": call.key.shape[1], "SIZE": call.key.shape[3]}
    return kernels.built("attention", **shape, TOKENS=_TOKENS_AT_ONCE, HALF=int(call.key.dtype == torch.bfloat16))
