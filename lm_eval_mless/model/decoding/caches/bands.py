"""Computes attention over the row cache, in a number of operations that does not depend on how many sequences run.

Tokens are packed without padding; only here do they become grids of rows.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import torch

from lm_eval_mless.model import numerics
from lm_eval_mless.model.attention import AttentionCall, causal_mask
from lm_eval_mless.model.decoding.step import Step

ALIGNMENT = 16  # torch's fused kernels copy a mask of any other length, and ours reads tiles of this many keys.
# Padding costs a CPU more than further calls do; a GPU is held up by the calls.
_CPU_BANDS = 4


def aligned_lengths(step: Step) -> np.ndarray:
    """Return how much of each sequence's row attention reads in this step."""
    return -(-(step.starts + step.widths) // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True, eq=False)
class Band:
    """Describes neighbouring rows of the cache that attend in one call, padded to the longest and the widest."""

    rows: slice
    length: int
    grid: torch.Tensor
    """[rows, width]: indices of the step's tokens. A short row repeats its last."""
    cells: tuple[torch.Tensor, torch.Tensor]
    """The row and the column in `grid` of each real token."""


class Bands:
    """Splits the rows of one step into bands, and computes each block's attention over them."""

    def __init__(self, step: Step, first_row: int, positions: torch.Tensor) -> None:
        send = functools.partial(numerics.send, positions.device)
        self.is_prefill, self.positions, self.rows = step.is_prefill, positions, send(first_row + step.feeds)
        self.masks: dict[tuple[Band, int, int | None, bool], torch.Tensor] = {}
        lengths = aligned_lengths(step)
        self.cache_length = int(lengths.max())

        columns = step.positions - step.starts[step.feeds]
        self.bands = []
        for low, high in split_rows(lengths, step.widths, _CPU_BANDS if positions.is_cpu else 1):
            own = (low <= step.feeds) & (step.feeds < high)
            offsets, widths = step.offsets[low:high, None], step.widths[low:high, None]
            band = Band(
                rows=slice(first_row + low, first_row + high),
                length=int(lengths[low:high].max(initial=1)),
                grid=send(offsets + np.minimum(np.arange(widths.max(initial=1)), widths - 1)),
                cells=(send(step.feeds[own] - low), send(columns[own])),
            )
            self.bands.append(band)

    def attend(self, call: AttentionCall, stored: torch.Tensor) -> torch.Tensor:
        """Store the step's keys and values in `stored`, one block's cache, and attend over it."""
        queries, keys, values = (x[0].transpose(0, 1) for x in (call.query, call.key, call.value))
        stored[0][self.rows, :, self.positions] = keys
        stored[1][self.rows, :, self.positions] = values
        return torch.cat([self._attend(call, band, queries[band.grid], stored) for band in self.bands])[None]

    def _attend(self, call: AttentionCall, band: Band, queries: torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
        keys, values = stored[:, band.rows, :, : band.length]
        rows, width, heads, size = queries.shape
        queries, sinks, copies = queries.transpose(1, 2), call.sinks_by_head, 1
        if self.is_prefill:
            keys, values = call.spread(keys), call.spread(values)
        else:  # Heads that share keys become extra queries, so the cache is read once and not copied.
            copies = heads // keys.shape[1]
            queries = queries.reshape(rows, heads // copies, copies * width, size)
            sinks = None if sinks is None else sinks.expand(-1, width, 1).reshape(-1, copies * width, 1)

        output = call.output(queries, keys, values, self._mask(call, band, copies), sinks)
        by_column = output.unflatten(2, (copies, width))
        row, column = band.cells
        return by_column[row, :, :, column].flatten(1, 2)

    def _mask(self, call: AttentionCall, band: Band, copies: int) -> torch.Tensor:
        kind = band, copies, call.window, call.hidden is None
        if kind not in self.masks:
            tokens, keys = band.grid.repeat(1, copies)[:, None], torch.arange(band.length, device=band.grid.device)
            hidden = None if call.hidden is None else call.hidden.to(tokens.device)[tokens]
            self.masks[kind] = causal_mask(self.positions[tokens], keys, call.window, hidden, call.query.dtype)
        return self.masks[kind]


def split_rows(lengths: np.ndarray, widths: np.ndarray, parts: int) -> list[tuple[int, int]]:
    """Return exactly `parts` ranges that cover the rows with little padding. With too few rows, some are empty."""

    def costs(rows: np.ndarray) -> np.ndarray:
        """Return the cost of a band of the first 0, 1, 2, ... rows. Reading the cache costs about two queries."""
        padded = np.maximum.accumulate(lengths[rows]) * (2 + np.maximum.accumulate(widths[rows]))
        return np.concatenate([[0], padded * np.arange(1, len(rows) + 1)])

    def best_cut(low: int, high: int) -> tuple[int, int]:
        rows = np.arange(low, high)
        totals = costs(rows) + costs(rows[::-1])[::-1]
        return totals[0] - totals.min(), low + int(totals.argmin())

    cuts = [0, len(lengths)]
    while len(cuts) <= parts:
        cuts = sorted([*cuts, max(itertools.starmap(best_cut, itertools.pairwise(cuts)))[1]])
    return list(itertools.pairwise(cuts))
