"""Chooses what each step runs, and takes in what the model chose."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from lm_eval_mless.model.decoding.batch import RunningBatch, accepted
from lm_eval_mless.model.decoding.sequence import Sequence, StopRule
from lm_eval_mless.model.decoding.step import Allocator, Choices, Step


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
