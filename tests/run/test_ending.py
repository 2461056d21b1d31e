"""When a comparison gives up or goes on for precision, and what verdicts cost on the outcomes of real models."""

import numpy as np
import pytest

from lm_eval_mless.statistics.ending import ending
from lm_eval_mless.statistics.judgement import Criteria, compare
from lm_eval_mless.statistics.looks import plan_looks
from lm_eval_mless.statistics.margin import Margin
from lm_eval_mless.statistics.paired import PairedScores
from support.outcomes import RealOutcomes
from support.sequential import World, settle

LOOKS = plan_looks(8000)
AT_TWO_WORDINGS = LOOKS[: [look.pairs for look in LOOKS].index(1000) + 1]


def trading_places(problems=500):
    """Each side always solves a fifth of the problems that the other never does. No wording changes that."""
    scores = np.zeros((2, problems, 16))
    scores[0, 0::5] = scores[1, 1::5] = scores[:, 2::5] = 1
    return scores


def judged(scores, repeats=1):
    """Judge [two sides, problems, answers] at the look with two wordings."""
    problems = np.repeat(np.arange(scores.shape[1]), scores.shape[2])
    wordings = np.tile(np.arange(scores.shape[2]) // repeats, scores.shape[1])
    paired = PairedScores(scores[1].ravel(), scores[0].ravel(), problems, wordings=wordings)
    return compare([(paired, Criteria(Margin(0.02), looks_taken=AT_TWO_WORDINGS))])[0]


def reach(match):
    found = match.judgement.difference
    return max(found.high - found.value, found.value - found.low)


def test_it_gives_up_on_real_differences_but_not_on_the_luck_of_wordings():
    real = trading_places()[..., :2]
    lucky = real.copy()
    lucky[..., 1] = np.roll(real[..., 1], 1, axis=1)
    assert (ending(judged(real), LOOKS), ending(judged(lucky), LOOKS)) == ("gave_up", None)
    assert (judged(real).is_open, judged(real).bound) == (True, None)


def test_repeats_of_one_wording_are_not_taken_for_wordings():
    scores = trading_places()[..., :2]
    scores[..., 1] = np.roll(scores[..., 1], 1, axis=1)
    repeated = np.repeat(scores, 20, axis=2)
    assert (ending(judged(repeated, repeats=20), LOOKS), ending(judged(repeated), LOOKS)) == (None, "gave_up")


def test_it_gives_up_at_the_second_wording_and_never_at_the_first():
    (match,), spent = settle(trading_places())
    assert (match.end, spent, match.problems_needed) == ("gave_up", 2000, 8000)
    assert settle(trading_places()[..., :1])[0][0].end == "exhausted"


def test_a_few_early_failures_do_not_end_it():
    scores = World().draw([0.3])
    scores[1, :10] = np.nan
    assert settle(scores)[0][0].judgement.verdict == "helps"


@pytest.mark.parametrize("precision", [0.05, 0.03, 0.02])
def test_precision_ends_at_the_first_look_that_reaches_it(precision):
    scores = World().draw([0.1])
    (match,), _ = settle(scores, precision=precision)
    assert (match.end, match.judgement.verdict) == ("settled", "helps")
    assert reach(match) <= precision < reach(match.at_look(match.taken - 1))


def test_a_precision_that_the_problems_cannot_give_is_given_up_with_its_verdict():
    def scores(problems):
        found = trading_places(problems)
        found[1, 3::5] = 1
        return found

    (match,), spent = settle(scores(500), precision=0.03)
    assert (match.end, match.judgement.verdict, spent) == ("gave_up", "helps", 2000)
    (larger,), _ = settle(scores(round(1.1 * match.problems_needed)), precision=0.03)
    (smaller,), _ = settle(scores(round(0.8 * match.problems_needed)), precision=0.03)
    assert reach(larger) <= 0.03 < reach(smaller)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "limits", "answers", "settled"),
    [
        ("itself", (), 10_200, 0.9),
        ("level", (), 6_100, 0),
        ("apart", (0.03, 0.05), 4_300, 0.85),
        ("apart", (0.05, 0.1), 1_550, 0.98),
        ("apart", (0.1, 0.2), 360, 1),
        ("apart", (0.2, 1), 120, 1),
    ],
)
def test_verdicts_on_real_outcomes_cost_no_more_than_was_promised(case, limits, answers, settled, public_data):
    draw = getattr(RealOutcomes(public_data / "outcomes" / "math500.jsonl"), case)
    runs = [settle(draw(*limits)[0]) for _ in range(400)]
    assert np.mean([spent for _, spent in runs]) < 1.1 * answers
    assert np.mean([match.end == "settled" for (match,), _ in runs]) >= settled
