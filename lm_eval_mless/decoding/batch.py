"""A step as tensors. Tokens are packed without padding; only attention sees them as grids of rows."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import torch

from lm_eval_mless.decoding.scheduler import Step
from lm_eval_mless.models import numerics

ALIGNMENT = 16  # Fused attention kernels copy a mask of any other length.
# Padding costs a CPU more than further calls do; a GPU is held up by the calls.
_CPU_BANDS = 4


@dataclass(frozen=True)
class Band:
    """Neighbouring rows of the cache that attend in one call, padded to the longest and the widest."""

    rows: slice
    length: int
    grid: torch.Tensor
    """[rows, width]: indices of the step's tokens. A short row repeats its last."""
    cells: tuple[torch.Tensor, torch.Tensor]
    """The row and the column in `grid` of each real token."""


class Batch:
    def __init__(self, step: Step, longest_running: int, device: torch.device) -> None:
        send = functools.partial(numerics.send, device)
        feeds = step.feeds
        counts = np.array([len(feed.tokens) for feed in feeds])
        starts = np.array([feed.position for feed in feeds])
        ends = counts.cumsum()
        rows = np.repeat(np.arange(len(feeds)), counts)
        columns = np.arange(ends[-1]) - (ends - counts)[rows]
        outputs = ends - 1 if step.is_prefill else np.arange(ends[-1])

        self.is_prefill = step.is_prefill
        self.tokens = send([token for feed in feeds for token in feed.tokens])
        self.rows, self.positions = send(step.first_row + rows), send(starts[rows] + columns)
        self.outputs = send(outputs)
        """The tokens after which the model chooses."""
        self.seeds = send(np.array([feed.sequence.seed for feed in feeds])[rows[outputs]])
        self.moves = send(list(step.moves)), send(list(step.moves.values()))
        self.prefixes = send(list(step.prefixes)), send(list(step.prefixes.values()))

        self.bands = []
        lengths = -(-(starts + counts) // ALIGNMENT) * ALIGNMENT
        self.cache_length = max(int(lengths.max()), longest_running)
        for low, high in split_rows(lengths, counts, _CPU_BANDS if device.type == "cpu" else 1):
            own = (low <= rows) & (rows < high)
            grid = (ends - counts)[low:high, None] + np.arange(counts[low:high].max(initial=1))
            band = Band(
                rows=slice(step.first_row + low, step.first_row + high),
                length=int(lengths[low:high].max(initial=1)),
                grid=send(np.minimum(grid, ends[low:high, None] - 1)),
                cells=(send(rows[own] - low), send(columns[own])),
            )
            self.bands.append(band)


def split_rows(lengths: np.ndarray, widths: np.ndarray, parts: int) -> list[tuple[int, int]]:
    """Exactly `parts` ranges that cover the rows with little padding. With too few rows, some are empty."""

    def costs(rows: np.ndarray) -> np.ndarray:
        """Of a band of the first 0, 1, 2, ... of these rows. Reading the cache costs about two queries."""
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
