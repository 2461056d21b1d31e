"""Defines what an intervention's hook is told of a forward pass, whoever runs that pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from lm_eval_mless.model.numerics import send


@dataclass(frozen=True)
class ForwardPass:
    """Describes the tokens of a pass. Each tensor has an entry for each token, batch row after batch row."""

    positions: torch.Tensor
    seeds: torch.Tensor
    """Of the token's sequence."""
    marked: torch.Tensor
    """[tokens, 2]: a half-open range of positions that the token's sequence has marked, such as its filler."""
    prompts: Sequence[slice] = ()
    """The runs of tokens that are a whole prompt, in order."""


class Hook(Protocol):
    """Is an intervention while it is applied to a model."""

    def expect(self, coming: ForwardPass) -> None:
        """Take note of the forward pass that is about to run."""


@dataclass(frozen=True)
class BatchRow:
    """Describes the sequence in one row of an ordinary batch."""

    seed: int = 0
    marked: range = range(0)
    prompt_length: int = 0


def padded_pass(rows: Sequence[BatchRow], width: int, device: torch.device, start: int = 0) -> ForwardPass:
    """Describe an ordinary batch, each of whose rows holds the positions from `start` on."""
    per_row = np.array([(row.seed, row.marked.start, row.marked.stop) for row in rows], np.int64)
    per_token = send(device, per_row.repeat(width, axis=0))
    starts = range(0, len(rows) * width, width)
    prompts = [slice(at, at + min(row.prompt_length, width)) for at, row in zip(starts, rows, strict=True)]
    positions = torch.arange(start, start + width, device=device).repeat(len(rows))
    return ForwardPass(positions, per_token[:, 0], per_token[:, 1:], prompts if start == 0 else ())
