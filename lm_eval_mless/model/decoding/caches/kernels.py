# mypy: disable-error-code="no-untyped-def"
"""Holds the Triton kernels. Each program computes one token, so no result can depend on what else is in the step.

Triton reads annotations as its own types, so only its constants have any. `TRITON_INTERPRET=1` runs them on a CPU.
"""

import torch
import triton
import triton.language as tl

from lm_eval_mless.model.decoding.caches.pages import PAGE

_NO_WINDOW = 2**30
_SMALLEST_PRODUCT = 16  # Along any side of `tl.dot`.


@triton.jit(do_not_specialize=["table_width", "window"])
def attention_kernel(
    queries, cache, output, table, slots, positions, hidden, sinks,
    query_token_stride, query_head_stride, table_width, window, scaling, softcap,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, PADDED_GROUP: tl.constexpr,
    SIZE: tl.constexpr, PADDED_SIZE: tl.constexpr, PAGE: tl.constexpr, TILE: tl.constexpr,
    HAS_SOFTCAP: tl.constexpr, HAS_SINKS: tl.constexpr, HIDES: tl.constexpr,
):  # fmt: skip
    """Attend for one token and one key head, with a running softmax over tiles of keys."""
    token, key_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    members, dimensions = tl.arange(0, PADDED_GROUP), tl.arange(0, PADDED_SIZE)[None, :]
    heads = key_head * GROUP + members
    is_real = (members[:, None] < GROUP) & (dimensions < SIZE)
    query_at = queries + token * query_token_stride + heads[:, None] * query_head_stride + dimensions
    query = tl.load(query_at, mask=is_real, other=0.0)
    position = tl.load(positions + token).to(tl.int32)
    pages = table + tl.load(slots + token) * table_width

    top, total = tl.full([PADDED_GROUP], -1e30, tl.float32), tl.zeros([PADDED_GROUP], tl.float32)
    if HAS_SINKS:
        top, total = tl.load(sinks + heads, mask=members < GROUP, other=0.0).to(tl.float32), total + 1.0
    if HIDES:
        hidden_start, hidden_stop = tl.load(hidden + 2 * token), tl.load(hidden + 2 * token + 1)
        hidden_stop = tl.where(position >= hidden_stop, hidden_stop, 0)
    weighted = tl.zeros([PADDED_GROUP, PADDED_SIZE], tl.float32)
    for tile in range(tl.maximum(position - window + 1, 0) // TILE, position // TILE + 1):
        keyed = tile * TILE + tl.arange(0, TILE)
        is_seen = (keyed <= position) & (keyed > position - window)
        if HIDES:
            is_seen = is_seen & ((keyed < hidden_start) | (keyed >= hidden_stop))
        cells = tl.load(pages + keyed // PAGE, mask=is_seen, other=0) * PAGE + keyed % PAGE
        key_at = cache + (cells[:, None] * KEY_HEADS + key_head) * (2 * SIZE) + dimensions
        is_loaded = is_seen[:, None] & (dimensions < SIZE)
        keys, values = tl.load(key_at, mask=is_loaded, other=0.0), tl.load(key_at + SIZE, mask=is_loaded, other=0.0)

        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * scaling
        if HAS_SOFTCAP:
            scores = softcap * (2.0 * tl.sigmoid(2.0 * scores / softcap) - 1.0)  # tanh
        scores = tl.where(is_seen[None, :], scores, -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fading = tl.where(is_seen[None, :], tl.exp(scores - new_top[:, None]), 0.0), tl.exp(top - new_top)
        total, top = total * fading + tl.sum(weights, 1), new_top
        weighted = weighted * fading[:, None] + tl.dot(weights.to(values.dtype), values, input_precision="ieee")
    output_at = output + (token * KEY_HEADS * GROUP + heads[:, None]) * SIZE + dimensions
    tl.store(output_at, (weighted / total[:, None]).to(query.dtype), mask=is_real)


def attention_constants(heads: int, key_heads: int, size: int, item_bytes: int) -> dict[str, int]:
    """Return the kernel's compile-time constants for attention of this shape."""
    padded_size = max(_SMALLEST_PRODUCT, triton.next_power_of_2(size))
    return {
        "KEY_HEADS": key_heads,
        "GROUP": heads // key_heads,
        "PADDED_GROUP": max(_SMALLEST_PRODUCT, triton.next_power_of_2(heads // key_heads)),
        "SIZE": size,
        "PADDED_SIZE": padded_size,
        "PAGE": PAGE,
        # At most 16 KB of keys at a time, so that wide heads fit shared memory.
        "TILE": max(_SMALLEST_PRODUCT, min(64, 2**14 // (padded_size * item_bytes))),
    }


@torch.library.custom_op("mless::paged_attention", mutates_args=("cache",))
def paged_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cache: torch.Tensor,
    table: torch.Tensor,
    slots: torch.Tensor,
    positions: torch.Tensor,
    cells: torch.Tensor,
    hidden: torch.Tensor | None,
    sinks: torch.Tensor | None,
    scaling: float,
    window: int | None,
    softcap: float | None,
) -> torch.Tensor:
    """Store keys and values in `cells` of the cache, which is [cells, key heads, 2, head size], and attend over it."""
    _, heads, tokens, size = query.shape
    cache.index_copy_(0, cells, torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 2))
    query = query if query.stride(3) == 1 else query.contiguous()
    output = query.new_empty(1, tokens, heads, size)
    constants = attention_constants(heads, key.shape[1], size, query.itemsize)
    attention_kernel[tokens, key.shape[1]](
        *(query, cache, output, table, slots, positions, hidden, sinks),
        *(query.stride(2), query.stride(1), table.shape[1], window or _NO_WINDOW, scaling, softcap or 0.0),
        **constants,
        HAS_SOFTCAP=softcap is not None,
        HAS_SINKS=sinks is not None,
        HIDES=hidden is not None,
        num_warps=4,
        num_stages=2 if query.itemsize == 2 else 1,
    )
    return output


@paged_attention.register_fake
def _shape_of_output(query: torch.Tensor, *rest: object) -> torch.Tensor:
    return query.new_empty(1, query.shape[2], query.shape[1], query.shape[3])


@triton.jit
def row_mean_kernel(rows, output, WIDTH: tl.constexpr, PADDED_WIDTH: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED_WIDTH)
    values = tl.load(rows + row * WIDTH + columns, mask=columns < WIDTH, other=0.0).to(tl.float32)
    tl.store(output + row, tl.sum(values, 0) / WIDTH)


def row_mean(values: torch.Tensor) -> torch.Tensor:
    """Compute `values.mean(-1, keepdim=True)` in an order that does not follow the number of rows, as CUDA's does."""
    output, width = values.new_empty(*values.shape[:-1], 1), values.shape[-1]
    row_mean_kernel[(output.numel(),)](values.contiguous(), output, width, triton.next_power_of_2(width))
    return output
