"""The scheduler and both caches' bookkeeping, against a model that is a plain function of what the cache holds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless.model.decoding.caches.bands import split_rows
from lm_eval_mless.model.decoding.caches.pages import PAGE, PageAllocator, pages_for
from lm_eval_mless.model.decoding.caches.rows import RowAllocator
from lm_eval_mless.model.decoding.scheduler import Drafter, Limits, Scheduler
from lm_eval_mless.model.decoding.sequence import Sequence, StopRule
from lm_eval_mless.model.decoding.step import Choices

END = 4
STOP = StopRule(None, [END], [])
LONGEST = 40 + 9 + 60
PROMPTS = st.builds(
    lambda shared, own: [1] * shared + own,
    st.sampled_from([0, 16, 40]),
    st.lists(st.integers(0, 3), min_size=1, max_size=9),
)
REQUESTS = st.lists(st.tuples(PROMPTS, st.integers(1, 60)), min_size=1, max_size=20)
LIMITS = st.builds(Limits, st.integers(1, 12), st.integers(0, 5), st.integers(1, 200), *[st.integers(1, 13)] * 2)


def model(tokens):
    return END if sum(tokens) % 53 == 0 else (tokens[-1] + (sum(tokens) % 7 == 0) + 1) % 4


def choices(tokens):
    return Choices(np.array(tokens), np.array(tokens) / 2)


def assert_answers(requests, limits, allocator, read_cache):
    """`read_cache` stores a step's tokens, and gives for each feed what its sequence then reads."""
    sequences = [Sequence(prompt, budget) for prompt, budget in requests]
    scheduler, ended, chosen_in_all = Scheduler(sequences, STOP, limits, allocator), [], 0
    while not scheduler.is_done:
        step = scheduler.schedule()
        assert len(scheduler.running.sequences) <= limits.running
        seen = read_cache(step)
        chosen = [model(seen[step.feeds[token]][: step.positions[token] + 1]) for token in step.outputs]
        count, just_ended = scheduler.finish(step, choices(chosen))
        ended, chosen_in_all = ended + just_ended, chosen_in_all + count

    assert sorted(map(id, ended)) == sorted(map(id, sequences))
    for sequence in sequences:
        expected = []
        while len(expected) < sequence.budget and END not in expected:
            expected.append(model(sequence.prompt + expected))
        assert (sequence.generated, sequence.finish) == (expected, "eos" if END in expected else "length")
        assert (sequence.logits * 2).tolist() == expected
    if not limits.draft_tokens:
        assert chosen_in_all == sum(len(sequence.generated) for sequence in sequences), "no token is chosen twice"


@given(REQUESTS, LIMITS)
def test_any_schedule_on_rows_gives_the_one_at_a_time_answer(requests, limits):
    allocator, cache = RowAllocator(), np.full((limits.running, LONGEST), -1)

    def read_cache(step):
        destinations, sources, length = allocator.pending_copies(step)
        cache[destinations, :length] = cache[sources, :length]
        first_row = len(allocator.order) - len(step.slots)
        cache[first_row + step.feeds, step.positions] = step.tokens
        return cache[first_row:].tolist()

    assert_answers(requests, limits, allocator, read_cache)


@given(REQUESTS, LIMITS, st.integers(1, 12))
def test_any_schedule_on_few_pages_gives_it_too_and_returns_every_page(requests, limits, spare):
    count = pages_for(LONGEST) + spare
    allocator, cache = PageAllocator(count, limits.running, LONGEST), np.full((count, PAGE), -1)
    on_device = allocator.table.copy()

    def read_cache(step):
        if (changes := allocator.take_changes()) is not None:
            on_device[changes[0], changes[1]] = changes[2]
        cache[on_device[step.slots[step.feeds], step.positions // PAGE], step.positions % PAGE] = step.tokens
        return cache[on_device[step.slots]].reshape(len(step.slots), -1).tolist()

    assert_answers(requests, limits, allocator, read_cache)
    assert sorted(allocator.free) == list(range(1, count))
    assert not allocator.page_by_prefix


def test_when_pages_run_out_the_newest_waits_with_what_it_has():
    first, second = Sequence([1] * 15, 30), Sequence([2] * 14, 30)
    scheduler = Scheduler([first, second], STOP, Limits(2, 0), PageAllocator(5, 2, 45))
    while not scheduler.waiting or not scheduler.running.sequences:
        step = scheduler.schedule()
        scheduler.finish(step, choices([0] * len(step.outputs)))
    assert (list(scheduler.running.sequences.values()), list(scheduler.waiting)) == ([first], [second])
    assert len(second.generated) == 18


def test_a_cache_too_small_for_one_sequence_is_an_error():
    with pytest.raises(MemoryError, match="even one sequence"):
        Scheduler([Sequence([1] * 50, 5)], STOP, Limits(1), PageAllocator(3, 1, 55)).schedule()


@pytest.mark.parametrize(("shareable", "rows", "pages"), [(None, 50, 48), (20, 20, 16), (0, 0, 0)])
def test_a_shared_prefix_is_fed_once(shareable, rows, pages):
    for allocator, shared in ((RowAllocator(), rows), (PageAllocator(30, 2, 60), pages)):
        sequences = [Sequence([1] * 50 + [n], 5, shareable=shareable) for n in range(2)]
        scheduler = Scheduler(sequences, STOP, Limits(2, prefill_tokens=60), allocator)
        step = scheduler.schedule()
        if isinstance(allocator, RowAllocator):
            allocator.pending_copies(step)
        scheduler.finish(step, choices([0]))
        assert scheduler.schedule().starts.tolist() == [shared]


def drafter_after(tokens):
    drafter = Drafter()
    for token in tokens:
        drafter.append(token)
    return drafter


def test_drafts_continue_a_repetition():
    assert drafter_after([1, 2, 3, 4]).draft(5) == []
    assert [drafter_after([1, 2, 3, 1, 2]).draft(5, is_cautious) for is_cautious in (False, True)] == [[3], []]
    assert drafter_after([9, *[1, 2, 3] * 6]).draft(5) == [1, 2, 3, 1, 2]


def test_rows_are_split_where_their_lengths_change():
    lengths = np.array([900, 900, 100, 100, 100, 400])
    assert split_rows(lengths, np.ones(6, int), 3) == [(0, 2), (2, 5), (5, 6)]
    assert len(split_rows(lengths[:1], np.ones(1, int), 4)) == 4
