"""Works out the progress of generation: answers done, tokens a second and time left."""

import time

from tqdm import tqdm

from lm_eval_mless.common.activity import Activity
from lm_eval_mless.model.decoding.sequence import Sequence

_REFRESH_SECONDS = 1


class Progress:
    """Counts tokens and answers, and keeps an activity up to date with them."""

    def __init__(self, sequences: list[Sequence], reused: int) -> None:
        self.activity = Activity("Generating", len(sequences) + reused, "answers", done=reused)
        self.wanted, self.budget = len(sequences), sum(sequence.budget for sequence in sequences)
        self.done = self.tokens = 0
        self.started = self.refreshed = time.monotonic()

    def count_answer(self) -> None:
        self.done += 1
        self.activity.advance()

    def count_tokens(self, count: int) -> None:
        self.tokens += count
        if time.monotonic() - self.refreshed >= _REFRESH_SECONDS:
            self.refreshed = time.monotonic()
            rate = self.tokens / (self.refreshed - self.started)
            self.activity.explain(f"{rate:.0f} tokens/s{self._time_left(rate)}")

    def _time_left(self, rate: float) -> str:
        # Until an answer ends, the time has gone mostly to prompts, and the rate would promise days.
        if not (self.done and rate):
            return ""
        # Short answers finish first, so their mean length would promise too much; tokens per ending does not.
        tokens = min(max(0, self.budget - self.tokens), self.tokens * (self.wanted - self.done) // self.done)
        return f", {tqdm.format_interval(tokens / rate)} left"
