"""A sequence that is being generated, and the rule that ends it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from transformers import PreTrainedTokenizerBase

Finish = Literal["eos", "stop", "length"]


@dataclass(eq=False)
class Sequence:
    """Holds a prompt, its token budget and what has been generated after it."""

    prompt: list[int]
    budget: int
    seed: int = 0
    marked: range = range(0)
    """Positions that a hook may treat specially."""
    shareable: int | None = None
    """How many of its first tokens may be shared with another sequence; by default all."""
    generated: list[int] = field(default_factory=list)
    """Brought up to date when the sequence ends or has to wait."""
    finish: Finish | None = None
    logits: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    """The logit of each generated token, as the engine computed it, after any repetition penalty."""

    @property
    def longest(self) -> int:
        """The length of prompt and answer together if the whole budget is used."""
        return len(self.prompt) + self.budget


_UNKNOWN = -1


class StopRule:
    """Ends an answer at an end token, at a stop string or at its budget."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, end_tokens: Collection[int], strings: Collection[str]
    ) -> None:
        self.tokenizer = tokenizer
        self.end_tokens = set(end_tokens)
        # A string can be tokenized in several ways, so it is sought in the text of a few more tokens.
        self.windows = {s: len(tokenizer.encode(s, add_special_tokens=False)) + 2 for s in strings if s}
        self.last_characters = {string[-1] for string in self.windows} | {"\ufffd"}
        self.suspects = np.zeros(0, np.int8)
        """By token: whether it is an end token or has a stop string's last character."""

    def may_end(self, tokens: np.ndarray) -> np.ndarray:
        """Tell for each token whether it could end an answer, so that the others are spared `check`."""
        if (lacking := tokens.max(initial=0) + 1 - len(self.suspects)) > 0:
            self.suspects = np.append(self.suspects, np.full(lacking, _UNKNOWN, np.int8))
        for token in set(tokens[self.suspects[tokens] == _UNKNOWN].tolist()):
            # Twice, because some tokenizers drop a first token's leading space.
            text = self.tokenizer.decode([token, token]) if self.windows else ""
            self.suspects[token] = token in self.end_tokens or not self.last_characters.isdisjoint(text)
        return self.suspects[tokens] == 1

    def check(self, generated: np.ndarray, budget: int) -> Finish | None:
        """Return why the answer ends with the last of these tokens, or None if it goes on."""
        if generated[-1] in self.end_tokens:
            return "eos"
        if self.may_end(generated[-1:])[0]:
            for string, window in self.windows.items():
                if string in self.tokenizer.decode(generated[-window:].tolist()):
                    return "stop"
        return "length" if len(generated) >= budget else None
