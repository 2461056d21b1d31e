"""Finds the filler and the question among a prompt's tokens, and aligns them with the baseline's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Encoder:
    """Tokenizes as a backend does; by default as `hf` and `vllm`."""

    tokenizer: Any
    add_special_tokens: bool | None = None
    doubles_bos: bool = False
    """Whether it adds them even to a text that starts with the BOS token."""

    def __post_init__(self) -> None:
        if not hasattr(self.tokenizer, "backend_tokenizer"):
            raise ValueError("Finding the filler's tokens needs a fast tokenizer, which gives offsets.")

    def encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        bos = self.tokenizer.bos_token
        add = self.add_special_tokens is not False and (self.doubles_bos or not (bos and text.startswith(bos)))
        encoding = self.tokenizer(text, add_special_tokens=add, return_offsets_mapping=True)
        return encoding["input_ids"], encoding["offset_mapping"]


@dataclass(frozen=True)
class PlacedPrompt:
    """A prompt after the chat template, with its parts as ranges of its characters."""

    text: str
    question: range
    filler: range
    inserted: range

    @classmethod
    def find(cls, text: str, prompt: str, spans: Mapping[str, Sequence[int]]) -> "PlacedPrompt":
        """`spans` refers to `prompt`, the user's turn, which a template may have trimmed."""
        for kept in (prompt, prompt.strip()):
            if (start := text.rfind(kept)) >= 0:
                shift, end = start - prompt.index(kept), start + len(kept)
                placed = {name: [min(max(at + shift, start), end) for at in span] for name, span in spans.items()}
                return cls(text, *(range(*placed[name]) for name in ("question", "filler", "inserted")))
        raise ValueError(f"The chat template rewrote the prompt, so its parts cannot be found in {text!r}.")

    def without_filler(self) -> str:
        return self.text[: self.inserted.start] + self.text[self.inserted.stop :]


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    filler: range
    """Every token with a character of the filler in it."""
    question: range
    asking: np.ndarray
    """The positions of the question's tokens, less any inserted ones."""
    aligned: np.ndarray
    """Each token's position in the baseline; -1 if it was inserted, or merged with something inserted."""


def tokenize(encoder: Encoder, prompt: PlacedPrompt, baseline: str) -> Tokens:
    ids, offsets = encoder.encode(prompt.text)
    baseline_ids, baseline_offsets = encoder.encode(baseline)
    filler, question, inserted = (_touching(offsets, s) for s in (prompt.filler, prompt.question, prompt.inserted))

    growth = len(prompt.text) - len(baseline)
    if not growth:  # A template that trims has removed a lone separator.
        inserted = range(0)
    moved = [(a - growth, b - growth) if a >= prompt.inserted.stop and b > a else (a, b) for a, b in offsets]
    kept = [position for position in range(len(ids)) if position not in inserted]
    in_baseline = {key: position for position, key in enumerate(_keys(baseline_ids, baseline_offsets))}
    aligned = np.full(len(ids), -1)
    aligned[kept] = [in_baseline.get(key, -1) for key in _keys([ids[p] for p in kept], [moved[p] for p in kept])]

    asking = np.array([position for position in question if position not in inserted], dtype=np.int64)
    return Tokens(ids, filler, question, asking, aligned)


def _touching(offsets: list[tuple[int, int]], characters: range) -> range:
    inside = [n for n, (a, b) in enumerate(offsets) if max(a, characters.start) < min(b, characters.stop)]
    return range(inside[0], inside[-1] + 1) if inside else range(0)


def _keys(ids: list[int], offsets: list[tuple[int, int]]) -> Iterator[tuple[int, int, int, int]]:
    """With a count, since added special tokens and the bytes of one character share their offsets."""
    seen = Counter[tuple[int, int, int]]()
    for token, (start, end) in zip(ids, offsets, strict=True):
        seen[token, start, end] += 1
        yield token, start, end, seen[token, start, end]
