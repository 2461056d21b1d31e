"""Finds the filler and the question among a prompt's tokens, and aligns them with the baseline's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from transformers import PreTrainedTokenizerBase

from lm_eval_mless.experiment.prompts import common_length

_Offsets = list[tuple[int, int]]


@dataclass(frozen=True)
class Encoding:
    """Holds a text's tokens, with the characters that each came from."""

    ids: list[int]
    offsets: _Offsets
    text: list[str]
    """Each token's part of the text; for a token that the tokenizer added, its name."""

    def touching(self, characters: range) -> range:
        """Return the positions of the tokens that have one of these characters in them."""
        start, stop = characters.start, characters.stop
        inside = [n for n, (a, b) in enumerate(self.offsets) if a < stop and start < b and a < b and start < stop]
        return range(inside[0], inside[-1] + 1) if inside else range(0)


@dataclass(frozen=True)
class Encoder:
    """Tokenizes as a backend does; by default as `hf` and `vllm`."""

    tokenizer: PreTrainedTokenizerBase
    add_special_tokens: bool | None = None
    doubles_bos: bool = False
    """Whether it adds them even to a text that starts with the BOS token."""

    @property
    def has_offsets(self) -> bool:
        return hasattr(self.tokenizer, "backend_tokenizer")

    def ids(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=self._adds_to(text))["input_ids"]

    def encode_all(self, texts: list[str]) -> list[Encoding]:
        """Tokenize texts that begin alike, as those of one problem do."""
        batch = self.tokenizer(texts, add_special_tokens=self._adds_to(texts[0]), return_offsets_mapping=True)
        return list(map(self._encoding, texts, batch["input_ids"], batch["offset_mapping"]))

    def _encoding(self, text: str, ids: list[int], offsets: _Offsets) -> Encoding:
        pieces, done = [], 0
        for token, (_, end) in zip(ids, offsets, strict=True):
            pieces.append(text[done:end] if end else self.tokenizer.convert_ids_to_tokens(token))
            done = max(done, end)
        return Encoding(ids, offsets, pieces)

    def _adds_to(self, text: str) -> bool:
        bos = self.tokenizer.bos_token
        return self.add_special_tokens is not False and (self.doubles_bos or not (bos and text.startswith(bos)))


@dataclass(frozen=True)
class PlacedPrompt:
    """Holds a prompt after the chat template, with its parts as ranges of its characters."""

    text: str
    question: range
    filler: range = range(0)
    inserted: range = range(0)

    @classmethod
    def find(cls, text: str, prompt: str, spans: Mapping[str, Sequence[int]], prefill: str = "") -> "PlacedPrompt":
        """Locate in `text` the spans that refer to `prompt + prefill`.

        `prompt` is the user's last turn, which a chat template may have trimmed. Examples or a system prompt
        before it may quote it, and so may the prefill after it.
        """
        prefill_at = text.rfind(prefill) if prefill else len(text)
        kept = next((kept for kept in (prompt, prompt.strip()) if kept in text[: max(prefill_at, 0)]), None)
        if kept is None:
            raise ValueError(f"The chat template rewrote the prompt, so its parts cannot be found in {text!r}.")
        start = text.rfind(kept, 0, prefill_at)
        shift, end = start - prompt.index(kept), start + len(kept)

        def in_prompt(name: str) -> range:
            return range(*(min(max(at + shift, start), end) for at in spans[name]))

        if not prefill or spans["inserted"][1] <= len(prompt):
            return cls(text, in_prompt("question"), in_prompt("filler"), in_prompt("inserted"))
        filler, inserted = (
            range(*(at - len(prompt) + prefill_at for at in spans[name])) for name in ("filler", "inserted")
        )
        if text[end:prefill_at].isspace():  # Without a chat template, a separator was added too.
            inserted = range(end, inserted.stop)
        return cls(text, in_prompt("question"), filler, inserted)

    def without_filler(self) -> "PlacedPrompt":
        """Return the prompt without its inserted text, which stands in for a baseline that was not run."""
        start = self.question.start
        if self.inserted.stop <= start:
            start -= len(self.inserted)
        text = self.text[: self.inserted.start] + self.text[self.inserted.stop :]
        return PlacedPrompt(text, range(start, start))


@dataclass(frozen=True)
class Tokens:
    """Holds a prompt's tokens, with its parts as ranges of their positions."""

    ids: list[int]
    text: list[str]
    filler: range
    """Every token with a character of the filler in it."""
    question: range
    asking: np.ndarray
    """The positions of the question's tokens, less any inserted ones."""
    aligned: np.ndarray
    """Each token's position in the baseline; -1 if it was inserted, or merged with something inserted."""


def align(prompt: PlacedPrompt, encoded: Encoding, plain: PlacedPrompt, baseline: Encoding) -> Tokens:
    """Find the prompt's parts among its tokens, and match each token with the same one of `plain`, the baseline."""
    ids, offsets = encoded.ids, encoded.offsets
    question, growth = encoded.touching(prompt.question), len(prompt.text) - len(plain.text)
    # A template that trims may have removed a lone separator.
    inserted = encoded.touching(prompt.inserted) if growth else range(0)
    if prompt.inserted or prompt.text == plain.text:
        shifts = [growth if start >= prompt.inserted.stop and end > start else 0 for start, end in offsets]
        kept = [position for position in range(len(ids)) if position not in inserted]
    else:  # The prompt differs in several places, so only its start and its question have a match.
        same = common_length(prompt.text, plain.text)
        question_shift = prompt.question.start - plain.question.start
        shifts = [question_shift if n in question else 0 for n in range(len(ids))]
        kept = [n for n, (_, end) in enumerate(offsets) if n in question or end <= min(same, plain.question.start)]

    moved = [(offsets[position][0] - shifts[position], offsets[position][1] - shifts[position]) for position in kept]
    in_baseline = {key: position for position, key in enumerate(_keys(baseline.ids, baseline.offsets))}
    aligned = np.full(len(ids), -1)
    aligned[kept] = [in_baseline.get(key, -1) for key in _keys([ids[position] for position in kept], moved)]
    asking = np.array([position for position in question if position not in inserted], dtype=np.int64)
    return Tokens(ids, encoded.text, encoded.touching(prompt.filler), question, asking, aligned)


def _keys(ids: list[int], offsets: _Offsets) -> Iterator[tuple[int, int, int, int]]:
    """Yield a unique key for each token. Added special tokens and the bytes of one character share their offsets."""
    seen = Counter[tuple[int, int, int]]()
    for token, (start, end) in zip(ids, offsets, strict=True):
        seen[token, start, end] += 1
        yield token, start, end, seen[token, start, end]
