"""Chooses what each step runs. It keeps running sequences as arrays, so that a wide step has no loop over them."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from lm_eval_mless.decoding.drafts import Drafter
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.decoding.step import Space, Step
from lm_eval_mless.decoding.stopping import StopRule


@dataclass(frozen=True)
class Limits:
    running: int
    draft_tokens: int = 3
    prefill_tokens: int = 1024
    drafting_below: int = 2**31
    """Drafts are made only in steps of fewer sequences than this."""


class Scheduler:
    def __init__(self, sequences: list[Sequence], stop: StopRule, limits: Limits, space: Space) -> None:
        self.stop, self.limits, self.space = stop, limits, space
        # Similar lengths waste least padding, and the longest meet any lack of memory first.
        self.waiting = deque(sorted(sequences, key=lambda sequence: -len(sequence.prompt)))
        self.running: dict[int, Sequence] = {}
        """By slot, oldest first."""
        self.slots = np.zeros(0, np.int64)
        """The keys of `running`."""
        self.free_slots = list(reversed(range(limits.running)))
        self.drafters: dict[int, Drafter] = {}
        self.is_filling = False
        self.is_crowded = False
        """Whether a sequence has had to wait since one last finished. Admitting more would only repeat that."""

        # By slot:
        self.text = np.zeros((limits.running, max((s.longest for s in sequences), default=0)), np.int32)
        self.lengths, self.prompt_lengths, self.ends, self.seeds = np.zeros((4, limits.running), np.int64)
        self.marked = np.zeros((limits.running, 2), np.int64)

    @property
    def is_done(self) -> bool:
        return not self.waiting and not self.running

    def schedule(self) -> Step:
        # A prefill costs a pass of its own, so slots are refilled in groups.
        self.is_filling |= len(self.free_slots) > self.limits.running // 8
        self.is_filling &= bool(self.free_slots and self.waiting) and not self.is_crowded
        if self.is_filling and (step := self._prefill()):
            return step
        while self.running:
            step = self._decode()
            if self.space.reserve(step.slots, step.starts + step.widths):
                return step
            if len(self.running) == 1:
                break
            self.waiting.appendleft(self._take_out(int(self.slots[-1])))
            self.is_crowded = True
        raise MemoryError("The cache cannot hold even one sequence. Lower max_gen_toks, or free some memory.")

    def finish(self, step: Step, chosen: np.ndarray) -> tuple[int, list[Sequence]]:
        """Take the model's choices, one for each of the step's outputs. Returns their number kept, and who ended."""
        feeds, positions = step.feeds[step.outputs], step.positions[step.outputs] + 1
        if not step.is_prefill:  # A choice counts as far as the draft before it was right.
            misses = np.append(False, step.tokens[1:] != chosen[:-1])
            misses[step.offsets] = False
            is_kept = misses.cumsum() == misses.cumsum()[step.offsets][feeds]
            feeds, positions, chosen = feeds[is_kept], positions[is_kept], chosen[is_kept]
        slots = step.slots[feeds]
        self.text[slots, positions] = chosen
        self.lengths[step.slots] += np.bincount(feeds, minlength=len(step.slots))

        ended = []
        may_end = self.stop.may_end(chosen) | (positions + 1 >= self.ends[slots])
        for slot, position in zip(slots[may_end].tolist(), positions[may_end].tolist(), strict=True):
            if sequence := self.running.get(slot):
                generated = self.text[slot, len(sequence.prompt) : position + 1]
                sequence.finish = self.stop.check(generated, sequence.budget)
                if sequence.finish:
                    self.lengths[slot] = position + 1
                    ended.append(self._take_out(slot))
                    self.is_crowded = False
        return len(chosen), ended

    def save_progress(self) -> None:
        """Bring `generated` up to date for the running sequences, so that another scheduler can go on."""
        for slot, sequence in self.running.items():
            sequence.generated = self.text[slot, len(sequence.prompt) : self.lengths[slot]].tolist()

    def _prefill(self) -> Step | None:
        slots, starts, widest = list[int](), list[int](), 0
        while self.waiting and self.free_slots and widest * (len(slots) + 1) <= self.limits.prefill_tokens:
            sequence, slot = self.waiting[0], self.free_slots[-1]
            tokens = np.array(sequence.prompt + sequence.generated, np.int32)
            shareable = len(sequence.prompt) if sequence.shareable is None else sequence.shareable
            cached = self.space.admit(slot, tokens, min(shareable, len(tokens) - 1))
            if cached is None:
                self.is_crowded = bool(self.running)
                break
            self.running[self.free_slots.pop()] = self.waiting.popleft()
            self.text[slot, : len(tokens)] = tokens
            self.lengths[slot], self.prompt_lengths[slot] = len(tokens), len(sequence.prompt)
            self.ends[slot], self.seeds[slot] = sequence.longest, sequence.seed
            self.marked[slot] = sequence.marked.start, sequence.marked.stop
            slots.append(slot)
            starts.append(cached)
            widest = max(widest, len(tokens) - cached)
        if not slots:
            return None
        self.slots = np.append(self.slots, slots)
        fed = [self.text[slot, start : self.lengths[slot]] for slot, start in zip(slots, starts, strict=True)]
        return self._step(True, np.array(slots), np.array(starts), self.lengths[slots] - starts, np.concatenate(fed))

    def _decode(self) -> Step:
        slots = self.space.in_order(self.slots)
        starts = self.lengths[slots] - 1
        if not self.limits.draft_tokens or len(slots) >= self.limits.drafting_below:
            return self._step(False, slots, starts, np.ones_like(slots), self.text[slots, starts])
        fed = [self._last_token_and_draft(slot) for slot in slots.tolist()]
        return self._step(False, slots, starts, np.array([len(tokens) for tokens in fed]), np.concatenate(fed))

    def _last_token_and_draft(self, slot: int) -> list[int]:
        if slot not in self.drafters:
            self.drafters[slot] = Drafter([])
        drafter = self.drafters[slot]
        for token in self.text[slot, len(drafter.tokens) : self.lengths[slot]].tolist():
            drafter.append(token)
        room = int(self.ends[slot] - self.lengths[slot]) - 1
        return [drafter.tokens[-1], *drafter.draft(min(self.limits.draft_tokens, room))]

    def _step(
        self, is_prefill: bool, slots: np.ndarray, starts: np.ndarray, widths: np.ndarray, tokens: np.ndarray
    ) -> Step:
        return Step(
            is_prefill=is_prefill,
            slots=slots,
            starts=starts,
            widths=widths,
            tokens=tokens,
            seeds=self.seeds[slots],
            marked=self.marked[slots],
            prompt_lengths=self.prompt_lengths[slots],
        )

    def _take_out(self, slot: int) -> Sequence:
        sequence = self.running.pop(slot)
        sequence.generated = self.text[slot, len(sequence.prompt) : self.lengths[slot]].tolist()
        self.slots = self.slots[self.slots != slot]
        self.free_slots.append(slot)
        self.drafters.pop(slot, None)
        self.space.release(slot)
        return sequence
