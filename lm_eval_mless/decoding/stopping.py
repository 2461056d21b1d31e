"""Decides when an answer is finished."""

from collections.abc import Collection
from typing import Any

from lm_eval_mless.decoding.sequence import Finish


class StopRule:
    def __init__(self, tokenizer: Any, end_tokens: Collection[int], strings: Collection[str]) -> None:
        self.tokenizer = tokenizer
        self.end_tokens = set(end_tokens)
        # A string can be tokenized in several ways, so it is sought in the text of a few more tokens.
        self.windows = {s: len(tokenizer.encode(s, add_special_tokens=False)) + 2 for s in strings if s}
        self.last_characters = {string[-1] for string in self.windows} | {"\ufffd"}
        self.may_end_a_string: dict[int, bool] = {}

    def check(self, generated: list[int], count: int, budget: int) -> Finish | None:
        """Whether the answer ends with the first `count` tokens of `generated`."""
        token = generated[count - 1]
        if token in self.end_tokens:
            return "eos"
        if token not in self.may_end_a_string:
            # Twice, because some tokenizers drop a first token's leading space.
            text = self.tokenizer.decode([token, token])
            self.may_end_a_string[token] = not self.last_characters.isdisjoint(text)
        if self.may_end_a_string[token]:
            for string, window in self.windows.items():
                if string in self.tokenizer.decode(generated[max(0, count - window) : count]):
                    return "stop"
        return "length" if count >= budget else None
