"""Chooses what each step runs, drafts included, and takes in what the model chose."""

from collections import defaultdict, deque
from dataclasses import dataclass, replace

import numpy as np

from lm_eval_mless.model.decoding.sequence import Sequence, StopRule
from lm_eval_mless.model.decoding.step import Allocator, Choices, Step

_CONTEXT_SIZES = (4, 2)
# In answers to MATH-500, a repetition goes on half of the time after two tokens, and more often the longer it has held.
_MATCHED_FOR_A_GUESS, _MATCHED_FOR_A_CAUTIOUS_GUESS = 2, 4


@dataclass(frozen=True)
class Limits:
    """Bounds the size of a step."""

    running: int
    draft_tokens: int = 3
    prefill_tokens: int = 1024
    drafting_below: int = 2**31
    """Drafts are made only in steps of fewer sequences than this."""
    cautious_from: int = 2**31
    """From this many sequences on, a wrong guess costs nearly as much as a token, so only likely ones are made."""


class Scheduler:
    """Moves sequences from waiting to running to finished, as far as the limits and the cache allow."""

    def __init__(self, sequences: list[Sequence], stop: StopRule, limits: Limits, allocator: Allocator) -> None:
        self.stop, self.limits, self.allocator = stop, limits, allocator
        # Similar lengths waste least padding, and the longest meet any lack of memory first.
        self.waiting = deque(sorted(sequences, key=lambda sequence: -len(sequence.prompt)))
        self.running = RunningBatch(limits.running, max((sequence.longest for sequence in sequences), default=0))
        self.is_filling = False
        self.is_crowded = False
        """Whether a sequence has had to wait since one last finished. Admitting more would only repeat that."""

    @property
    def is_done(self) -> bool:
        return not self.waiting and not self.running.sequences

    def schedule(self) -> Step:
        """Return the next step: a prefill while slots are being filled, and otherwise a decode step."""
        # A prefill costs a pass of its own, so slots are refilled in groups.
        self.is_filling |= len(self.running.free_slots) > self.limits.running // 8
        self.is_filling &= bool(self.running.free_slots and self.waiting) and not self.is_crowded
        return (self._prefill() if self.is_filling else None) or self._decode()

    def finish(self, step: Step, choices: Choices) -> tuple[int, list[Sequence]]:
        """Take the token chosen at each of the step's outputs. Return how many count, and the sequences that ended."""
        counts = accepted(step, choices.tokens)
        outputs, tokens = step.outputs[counts], choices.tokens[counts]
        slots, positions = step.slots[step.feeds[outputs]], step.positions[outputs] + 1
        self.running.extend(slots, positions, tokens, choices.logits[counts])
        may_end = self.stop.may_end(tokens) | (positions + 1 >= self.running.max_lengths[slots])
        endings = map(self._end_at, slots[may_end].tolist(), positions[may_end].tolist())
        return len(tokens), [sequence for sequence in endings if sequence]

    def save_progress(self) -> None:
        """Hand the running sequences their tokens, so that another scheduler can go on with them."""
        for slot in list(self.running.sequences):
            self.running.remove(slot)

    def _prefill(self) -> Step | None:
        slots, starts, widest = list[int](), list[int](), 0
        while self.waiting and self.running.free_slots and widest * (len(slots) + 1) <= self.limits.prefill_tokens:
            sequence, slot = self.waiting[0], self.running.free_slots[-1]
            tokens = np.array(sequence.prompt + sequence.generated, np.int32)
            shareable = len(sequence.prompt) if sequence.shareable is None else sequence.shareable
            cached = self.allocator.admit(slot, tokens, min(shareable, len(tokens) - 1))
            if cached is None:
                self.is_crowded = bool(self.running.sequences)
                break
            self.running.add(self.waiting.popleft(), tokens)
            slots.append(slot)
            starts.append(cached)
            widest = max(widest, len(tokens) - cached)
        return self.running.prefill_step(slots, starts) if slots else None

    def _decode(self) -> Step:
        """Return a step for all running sequences. While the cache has no room for it, the newest goes back to wait."""
        while self.running.sequences:
            slots = self.allocator.in_order(self.running.slots)
            draft_tokens = self.limits.draft_tokens if len(slots) < self.limits.drafting_below else 0
            step = self.running.decode_step(slots, draft_tokens, is_cautious=len(slots) >= self.limits.cautious_from)
            if self.allocator.reserve(step.slots, step.starts + step.widths):
                return step
            if len(slots) == 1:
                break
            self.waiting.appendleft(self._take_out(int(self.running.slots[-1])))
            self.is_crowded = True
        raise MemoryError("The cache cannot hold even one sequence. Lower max_gen_toks, or free some memory.")

    def _end_at(self, slot: int, position: int) -> Sequence | None:
        """End the slot's sequence and return it, if the token at this position is its last."""
        sequence = self.running.sequences.get(slot)  # An earlier token of the same step may have ended it.
        if sequence is None:
            return None
        generated = self.running.tokens[slot, len(sequence.prompt) : position + 1]
        sequence.finish = self.stop.check(generated, sequence.budget)
        if not sequence.finish:
            return None
        self.running.lengths[slot], self.is_crowded = position + 1, False
        return self._take_out(slot)

    def _take_out(self, slot: int) -> Sequence:
        self.allocator.release(slot)
        return self.running.remove(slot)


class RunningBatch:
    """Gives each running sequence a slot, which is its row in every array here and its name in the cache.

    Because they are arrays, a wide step needs no loop over the sequences.
    """

    def __init__(self, size: int, longest: int) -> None:
        self.sequences: dict[int, Sequence] = {}
        """By slot, oldest first."""
        self.slots = np.zeros(0, np.int64)
        """The keys of `sequences`."""
        self.free_slots = list(reversed(range(size)))
        self.drafters = defaultdict[int, Drafter](Drafter)
        self.tokens = np.zeros((size, longest), np.int32)
        self.logits = np.zeros((size, longest), np.float32)
        self.lengths, self.prompt_lengths, self.max_lengths, self.seeds = np.zeros((4, size), np.int64)
        self.marked = np.zeros((size, 2), np.int64)

    def add(self, sequence: Sequence, tokens: np.ndarray) -> None:
        """Put the sequence, which has these tokens so far, into the last of the free slots."""
        slot = self.free_slots.pop()
        self.sequences[slot], self.slots = sequence, np.append(self.slots, slot)
        self.tokens[slot, : len(tokens)] = tokens
        self.logits[slot, len(tokens) - len(sequence.logits) : len(tokens)] = sequence.logits
        self.lengths[slot], self.prompt_lengths[slot] = len(tokens), len(sequence.prompt)
        self.max_lengths[slot], self.seeds[slot] = sequence.longest, sequence.seed
        self.marked[slot] = sequence.marked.start, sequence.marked.stop

    def remove(self, slot: int) -> Sequence:
        """Free the slot, and return its sequence with all the tokens that it has."""
        sequence = self.sequences.pop(slot)
        answer = slot, slice(len(sequence.prompt), self.lengths[slot])
        sequence.generated, sequence.logits = self.tokens[answer].tolist(), self.logits[answer].copy()
        self.slots = self.slots[self.slots != slot]
        self.free_slots.append(slot)
        self.drafters.pop(slot, None)
        return sequence

    def extend(self, slots: np.ndarray, positions: np.ndarray, tokens: np.ndarray, logits: np.ndarray) -> None:
        """Store newly chosen tokens. A slot is named once for each of its tokens."""
        self.tokens[slots, positions], self.logits[slots, positions] = tokens, logits
        self.lengths += np.bincount(slots, minlength=len(self.lengths))

    def prefill_step(self, slots: list[int], cached: list[int]) -> Step:
        """Return the step that feeds these sequences whatever follows their `cached` first tokens."""
        feeds = [self.tokens[slot, start : self.lengths[slot]] for slot, start in zip(slots, cached, strict=True)]
        starts = np.array(cached)
        step = self._step(True, np.array(slots), starts, self.lengths[slots] - starts, np.concatenate(feeds))
        prefixes = tuple(self.tokens[slot, :start] for slot, start in zip(slots, cached, strict=True))
        return replace(step, cached_prefixes=prefixes)

    def decode_step(self, slots: np.ndarray, draft_tokens: int, is_cautious: bool) -> Step:
        """Return the step that feeds each of these sequences its last token, and a draft if it has one."""
        starts = self.lengths[slots] - 1
        if not draft_tokens:
            return self._step(False, slots, starts, np.ones_like(slots), self.tokens[slots, starts])
        feeds = [self._last_token_and_draft(slot, draft_tokens, is_cautious) for slot in slots.tolist()]
        return self._step(False, slots, starts, np.array([len(feed) for feed in feeds]), np.concatenate(feeds))

    def _last_token_and_draft(self, slot: int, draft_tokens: int, is_cautious: bool) -> list[int]:
        drafter = self.drafters[slot]
        for token in self.tokens[slot, len(drafter.tokens) : self.lengths[slot]].tolist():
            drafter.append(token)
        room = int(self.max_lengths[slot] - self.lengths[slot]) - 1
        return [drafter.tokens[-1], *drafter.draft(min(draft_tokens, room), is_cautious)]

    def _step(
        self, is_prefill: bool, slots: np.ndarray, starts: np.ndarray, widths: np.ndarray, tokens: np.ndarray
    ) -> Step:
        seeds, marked, prompt_lengths = self.seeds[slots], self.marked[slots], self.prompt_lengths[slots]
        return Step(is_prefill, slots, starts, widths, tokens, seeds, marked, prompt_lengths)


class Drafter:
    """Follows one sequence's tokens, and notices when they repeat an earlier passage.

    It then guesses the next tokens from that passage. A wrong guess costs time, never correctness.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.continuations: dict[tuple[int, ...], int] = {}
        self.source: int | None = None
        """Where the text that is being repeated goes on."""
        self.matched = 0
        """How many tokens it has agreed on so far."""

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
