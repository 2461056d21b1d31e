"""The scheduler against a model that is a plain function of the tokens it has been fed."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless.decoding.batch import split_rows
from lm_eval_mless.decoding.drafts import Drafter
from lm_eval_mless.decoding.scheduler import Limits, Scheduler
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.decoding.stopping import StopRule

END = 4


class Digits:
    def decode(self, tokens):
        return "".join(map(str, tokens))


def model(tokens):
    return END if sum(tokens) % 23 == 0 else (tokens[-1] + (sum(tokens) % 7 == 0) + 1) % 4


@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 3), min_size=1, max_size=9), st.integers(1, 25)), min_size=1, max_size=20
    ),
    st.builds(Limits, st.integers(1, 12), st.integers(0, 5), st.integers(1, 30), st.booleans()),
)
def test_any_schedule_gives_the_one_at_a_time_answer(requests, limits):
    sequences = [Sequence(prompt, budget) for prompt, budget in requests]
    scheduler, rows, ended = Scheduler(sequences, StopRule(Digits(), [END], []), limits), {}, []
    while scheduler.waiting or scheduler.running:
        step, chosen = scheduler.schedule(), []
        assert len(scheduler.running) <= limits.running
        rows |= {to: rows[source][: step.moved_length] for to, source in step.moves.items()}
        rows |= {to: rows[source] for to, source in step.prefixes.items()}
        for row, feed in enumerate(step.feeds, step.first_row):
            rows[row] = fed = rows.get(row, [])[: feed.position] + feed.tokens
            chosen += [model(fed[: n + 1]) for n in range(len(fed) - 1 if step.is_prefill else feed.position, len(fed))]
        ended += scheduler.finish(step, chosen)

    assert sorted(map(id, ended)) == sorted(map(id, sequences))
    for sequence in sequences:
        expected = []
        while len(expected) < sequence.budget and END not in expected:
            expected.append(model(sequence.prompt + expected))
        assert (sequence.generated, sequence.finish) == (expected, "eos" if END in expected else "length")


def test_a_shared_prefix_is_fed_once():
    sequences = [Sequence([1] * 50 + [n], 5) for n in range(3)]
    scheduler = Scheduler(sequences, StopRule(Digits(), [END], []), Limits(3, prefill_tokens=60))
    scheduler.finish(scheduler.schedule(), [0])
    assert [(feed.position, feed.tokens) for feed in scheduler.schedule().feeds] == [(50, [1]), (50, [2])]


def test_drafts_continue_a_repetition():
    assert Drafter([1, 2, 3, 4]).draft(5) == []
    assert Drafter([9, *[1, 2, 3] * 6]).draft(5) == [1, 2, 3, 1, 2]


def test_rows_are_split_where_their_lengths_change():
    lengths = np.array([900, 900, 100, 100, 100, 400])
    assert split_rows(lengths, np.ones(6, int), 3) == [(0, 2), (2, 5), (5, 6)]
    assert len(split_rows(lengths[:1], np.ones(1, int), 4)) == 4
