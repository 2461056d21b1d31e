"""Chooses what each step runs. Holds no tensors.

Running sequences always fill the first rows of the cache, so that attention reads a slice and copies nothing.
"""

from collections import deque
from dataclasses import dataclass, field

from lm_eval_mless.decoding.drafts import Drafter
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.decoding.stopping import StopRule


@dataclass(frozen=True)
class Limits:
    running: int
    draft_tokens: int = 3
    prefill_tokens: int = 1024
    share_prefixes: bool = True


@dataclass(frozen=True)
class Feed:
    """The tokens that one sequence gives the model: what is new of its prompt, or its last one and a draft."""

    sequence: Sequence
    position: int
    tokens: list[int]


@dataclass(frozen=True)
class Step:
    is_prefill: bool
    first_row: int
    feeds: list[Feed]
    moves: dict[int, int]
    """Rows to move first, as destination: source."""
    moved_length: int
    prefixes: dict[int, int] = field(default_factory=dict)
    """New rows that start as a copy of another, as destination: source."""


class Scheduler:
    def __init__(self, sequences: list[Sequence], stop: StopRule, limits: Limits) -> None:
        self.stop, self.limits = stop, limits
        # Similar lengths waste least padding, and the longest meet any lack of memory first.
        self.waiting = deque(sorted(sequences, key=lambda sequence: -len(sequence.prompt)))
        self.running: list[Sequence] = []
        self.drafters: dict[Sequence, Drafter] = {}
        self.moves: dict[int, int] = {}
        self.is_filling = False

    def schedule(self) -> Step:
        free = self.limits.running - len(self.running)
        # A prefill costs a pass of its own, so rows are refilled in groups.
        self.is_filling |= free > self.limits.running // 8
        self.is_filling &= free > 0 and bool(self.waiting)
        moves, self.moves = self.moves, {}
        moved_length = max((len(self.running[row]) for row in moves), default=0)
        if self.is_filling:
            return self._admit(Step(True, len(self.running), [], moves, moved_length))
        return Step(False, 0, [self._next(sequence) for sequence in self.running], moves, moved_length)

    def _next(self, sequence: Sequence) -> Feed:
        draft = self.drafters[sequence].draft(min(self.limits.draft_tokens, sequence.remaining - 1))
        return Feed(sequence, len(sequence) - 1, [sequence.generated[-1], *draft])

    def _admit(self, step: Step) -> Step:
        donors = list(self.running) if self.limits.share_prefixes else []
        while self.waiting and len(self.running) < self.limits.running:
            prompt = self.waiting[0].prompt
            shares = ((_common_length(prompt, d.prompt), row) for row, d in enumerate(donors))
            shared, donor = max(shares, default=(0, 0))
            shared = min(shared, len(prompt) - 1)
            widest = max(len(prompt) - shared, *(len(feed.tokens) for feed in step.feeds), 0)
            if step.feeds and widest * (len(step.feeds) + 1) > self.limits.prefill_tokens:
                break
            if shared:
                step.prefixes[len(self.running)] = donor
            sequence = self.waiting.popleft()
            step.feeds.append(Feed(sequence, shared, prompt[shared:]))
            self.running.append(sequence)
            self.drafters[sequence] = Drafter(prompt)
        return step

    def finish(self, step: Step, chosen: list[int]) -> list[Sequence]:
        """Take the model's choices, one per prompt or per fed token. Returns the sequences that ended."""
        taken = 0
        for feed in step.feeds:
            draft = [] if step.is_prefill else feed.tokens[1:]
            self._extend(feed.sequence, chosen[taken : taken + len(draft) + 1], draft)
            taken += len(draft) + 1
        ended = [feed.sequence for feed in step.feeds if feed.sequence.finish]
        for sequence in ended:
            del self.drafters[sequence]
        self._close_gaps(len(self.running) - len(ended))
        return ended

    def _extend(self, sequence: Sequence, chosen: list[int], draft: list[int]) -> None:
        for token, guess in zip(chosen, [*draft, None], strict=True):
            sequence.generated.append(token)
            self.drafters[sequence].append(token)
            sequence.finish = self.stop.check(sequence.generated, len(sequence.generated), sequence.budget)
            if sequence.finish or token != guess:
                return

    def _close_gaps(self, rows: int) -> None:
        gaps = [row for row in range(rows) if self.running[row].finish]
        beyond = [row for row in range(rows, len(self.running)) if not self.running[row].finish]
        self.moves = dict(zip(gaps, beyond, strict=True))
        for gap, row in self.moves.items():
            self.running[gap] = self.running[row]
        del self.running[rows:]


def _common_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(first), len(second)))
