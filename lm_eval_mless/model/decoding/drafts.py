"""Guesses a sequence's next tokens from its own earlier text. A wrong guess costs time, never correctness."""

import numpy as np

from lm_eval_mless.model.decoding.step import Step

_CONTEXT_SIZES = (4, 2)
# In answers to MATH-500, a repetition goes on half of the time after two tokens, and more often the longer it has held.
_MATCHED_FOR_A_GUESS, _MATCHED_FOR_A_CAUTIOUS_GUESS = 2, 4


class Drafter:
    """Follows one sequence's tokens, and notices when they repeat an earlier passage."""

    def __init__(self, prompt: list[int]) -> None:
        self.tokens: list[int] = []
        self.continuations: dict[tuple[int, ...], int] = {}
        self.source: int | None = None
        """Where the text that is being repeated goes on."""
        self.matched = 0
        """How many tokens it has agreed on so far."""
        for token in prompt:
            self.append(token)

    def append(self, token: int) -> None:
        if self.source is not None and self.tokens[self.source] == token:
            self.source, self.matched = self.source + 1, self.matched + 1
        else:
            self.source, self.matched = None, 0
        self.tokens.append(token)
        for size in _CONTEXT_SIZES:
            context = tuple(self.tokens[-size:])
            if size > self.matched and context in self.continuations:
                self.source, self.matched = self.continuations[context], size
            if len(context) == size:
                self.continuations[context] = len(self.tokens)

    def draft(self, limit: int, is_cautious: bool = False) -> list[int]:
        """Guess up to `limit` tokens. The longer the repetition has held, the further it is trusted."""
        if self.source is None:
            return []
        period = len(self.tokens) - self.source
        count = min(limit, self.matched // (_MATCHED_FOR_A_CAUTIOUS_GUESS if is_cautious else _MATCHED_FOR_A_GUESS))
        return [self.tokens[self.source + i % period] for i in range(count)]


def accepted(step: Step, chosen: np.ndarray) -> np.ndarray:
    """Tell for each of the step's outputs whether it counts: it does if the model agreed with all drafts before it."""
    if step.is_prefill:
        return np.ones(len(chosen), bool)
    is_miss = np.append(False, step.tokens[1:] != chosen[:-1])
    is_miss[step.offsets] = False
    misses = is_miss.cumsum()
    return misses == misses[step.offsets][step.feeds]
