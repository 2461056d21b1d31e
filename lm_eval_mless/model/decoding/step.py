"""Defines what the scheduler hands to a runner, and what it asks of a cache. There are no tensors here."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np


@dataclass(frozen=True)
class Step:
    """Describes one forward pass. A feed is one sequence's part of it: its uncached tokens, and perhaps a draft."""

    is_prefill: bool
    slots: np.ndarray
    """[feeds]: the number by which scheduler and cache know each running sequence."""
    starts: np.ndarray
    """[feeds]: the position of the first token."""
    widths: np.ndarray
    tokens: np.ndarray
    """All feeds, one after another."""
    seeds: np.ndarray
    """[feeds]"""
    marked: np.ndarray
    """[feeds, 2]"""
    prompt_lengths: np.ndarray
    cached_prefixes: tuple[np.ndarray, ...] = ()
    """In a prefill, the tokens that come before each feed."""

    @cached_property
    def offsets(self) -> np.ndarray:
        """[feeds]: where each begins in `tokens`."""
        return self.widths.cumsum() - self.widths

    @cached_property
    def feeds(self) -> np.ndarray:
        """[tokens]: the feed that each belongs to."""
        return np.arange(len(self.slots)).repeat(self.widths)

    @cached_property
    def positions(self) -> np.ndarray:
        return np.arange(len(self.tokens)) + (self.starts - self.offsets)[self.feeds]

    @cached_property
    def outputs(self) -> np.ndarray:
        """The indices of the tokens after which the model chooses the next."""
        return self.offsets + self.widths - 1 if self.is_prefill else np.arange(len(self.tokens))

    @property
    def whole_prompts(self) -> list[slice]:
        """The runs of tokens that are a whole prompt."""
        feeds = np.flatnonzero(self.starts == 0)
        return [
            slice(at, at + n)
            for at, n in zip(self.offsets[feeds].tolist(), self.prompt_lengths[feeds].tolist(), strict=True)
        ]

    def table(self) -> np.ndarray:
        """Return [6, tokens]: each token with its slot, position, seed, and the start and end of its marked range."""
        feeds = self.feeds
        return np.stack([self.tokens, self.slots[feeds], self.positions, self.seeds[feeds], *self.marked[feeds].T])


class Choices(NamedTuple):
    """Holds what the model chose at each of a step's outputs."""

    tokens: np.ndarray
    logits: np.ndarray
    """Each chosen token's own, by which an answer can be checked later."""


class Allocator(Protocol):
    """Keeps the books of a cache: which sequence holds which part of it."""

    def admit(self, slot: int, tokens: np.ndarray, shareable: int) -> int | None:
        """Make room for these tokens. Return how many are cached already, or None if there is no room."""

    def reserve(self, slots: np.ndarray, lengths: np.ndarray) -> bool:
        """Let these sequences grow to these lengths: all of them, or none."""

    def release(self, slot: int) -> None: ...

    def in_order(self, slots: np.ndarray) -> np.ndarray:
        """Return the running slots in the order in which a step must feed them."""
