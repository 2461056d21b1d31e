"""Attention for one step's packed tokens, in a number of operations that does not depend on how many."""

import torch
from torch.nn.functional import scaled_dot_product_attention

from lm_eval_mless.decoding.batch import Band, Batch
from lm_eval_mless.decoding.cache import Cache
from lm_eval_mless.models.architectures import AttentionCall, causal_mask


class PackedAttention:
    def __init__(self, batch: Batch, cache: Cache) -> None:
        self.batch, self.cache = batch, cache
        self.masks: dict[tuple[int, int | None], torch.Tensor] = {}

    def __call__(self, call: AttentionCall) -> torch.Tensor:
        batch = self.batch
        block = self.cache.block(call.index, batch.cache_length, call.key)
        queries, keys, values = (x[0].transpose(0, 1) for x in (call.query, call.key, call.value))
        block[0][batch.rows, :, batch.positions] = keys
        block[1][batch.rows, :, batch.positions] = values
        return torch.cat([self._attend(call, band, queries[band.grid], block) for band in batch.bands])[None]

    def _attend(self, call: AttentionCall, band: Band, queries: torch.Tensor, block: torch.Tensor) -> torch.Tensor:
        keys, values = block[:, band.rows, :, : band.length]
        rows, width, heads, size = queries.shape
        queries, group = queries.transpose(1, 2), heads // keys.shape[1]
        if self.batch.is_prefill:
            keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
        else:  # Heads that share keys become extra queries, so the cache is read once and not copied.
            queries = queries.reshape(rows, heads // group, group * width, size)

        mask = self._mask(call, band, 1 if self.batch.is_prefill else group)
        if call.softcap is None:
            output = scaled_dot_product_attention(queries, keys, values, mask, scale=call.scaling)
        else:
            output = call.weights(queries, keys, mask).to(values.dtype) @ values
        row, column = band.cells
        return output.unflatten(2, (output.shape[2] // width, width))[row, :, :, column].flatten(1, 2)

    def _mask(self, call: AttentionCall, band: Band, copies: int) -> torch.Tensor:
        key = id(band), call.window
        if key not in self.masks:
            positions = self.batch.positions[band.grid].repeat(1, copies)[:, None]
            self.masks[key] = causal_mask(positions, band.length, call.window, call.query.dtype)
        return self.masks[key]
