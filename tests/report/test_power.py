"""Seeded simulations through the report's own statistics."""

import numpy as np
import pytest

from lm_eval_mless.comparing.causal import SMALL_SHARE
from lm_eval_mless.statistics import fixed as statistics
from lm_eval_mless.statistics import forecast
from lm_eval_mless.statistics.fixed import ScoreKind
from lm_eval_mless.statistics.judgement import Criteria, compare
from lm_eval_mless.statistics.margin import Margin
from support.simulation import MARGIN, judgement, paired, studies


@pytest.mark.slow
@pytest.mark.parametrize("luck", [0, 0.01])
def test_500_problems_in_8_wordings_find_2_points_and_invent_nothing(luck):
    real, none = ([judgement(pair) for pair in studies(1500, 500, 8, effect, luck=luck)] for effect in (MARGIN, 0))
    assert np.mean([found.verdict == "helps" for found in real]) >= 0.8
    assert np.mean([found.bound in ("within_margin", "gain_ruled_out") for found in real]) <= 0.05
    assert np.mean([found.verdict != "inconclusive" for found in none]) <= 0.06
    assert np.mean([found.bound == "within_margin" for found in none]) >= 0.65


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "wordings", "accuracy"), [(30, 16, 0.03), (30, 64, 0.03), (30, 4, 0.15), (30, 16, 0.95), (185, 8, 0.65)]
)
def test_intervals_cover_from_30_problems_up_and_near_the_floor(n, wordings, accuracy):
    pairs = list(studies(1000, n, wordings, MARGIN, accuracy))
    assert np.mean([d.low <= MARGIN <= d.high for d in (judgement(pair).difference for pair in pairs)]) >= 0.93
    assert np.mean([e.low <= accuracy <= e.high for e in (statistics.wilson(p[1].mean(), n) for p in pairs)]) >= 0.93


@pytest.mark.parametrize("n", [30, 188, 189, 500])
def test_too_few_problems_to_hold_a_margins_worth_of_flips_get_no_bound(n):
    def away_from_the_floor(pair):
        return np.where(np.arange(n)[:, None] % 2 & (pair[0] == pair[1]), 1.0, pair)

    assert judgement(away_from_the_floor(np.zeros((2, n, 8)))).bound == (None if n < 189 else "within_margin")
    bounds = [
        judgement(away_from_the_floor(np.stack([f, 0 * f]))).bound
        for f in 1.0 * (np.random.default_rng(0).random((500, n, 1)) < MARGIN)
    ]
    assert np.mean([bound in ("within_margin", "gain_ruled_out") for bound in bounds]) <= 0.05


def test_could_detect_is_detected_with_many_responses_to_few_problems():
    said = np.median([judgement(pair).detectable for pair in studies(100, 30, 64, accuracy=0.15)])
    assert said < 0.1
    assert np.mean([judgement(pair).verdict == "helps" for pair in studies(500, 30, 64, said, 0.15)]) >= 0.75


@pytest.mark.slow
@pytest.mark.parametrize("pilot", [1, 2, 4])
def test_a_plan_that_is_followed_gives_about_the_power_that_it_promised(pilot):
    found = []
    for seed, pair in enumerate(studies(500, 500, pilot), 1):
        plan = forecast.size_of_a_fixed_run(pair[0] - pair[1], MARGIN)
        assert plan.wordings is None or pilot > 1
        size = (500, min(plan.wordings, 128)) if plan.wordings else (plan.problems, 1)
        found.append(judgement(next(studies(1, *size, MARGIN, seed=seed))).verdict == "helps")
    assert 0.72 <= np.mean(found) <= 0.9


def rules_out_a_gain(family, wordings):
    """Whether any of these comparisons, [comparisons, problems], gets a bound that a gain of the margin makes false."""
    numbers = np.arange(wordings)

    def scores(changes):
        flipped = numbers < np.abs(changes[:, None]) * wordings - 1e-9
        unchanged = ~flipped & (numbers % 2 == 0)  # Half of these are right, which keeps the scores off the floor.
        return paired(np.array([unchanged | flipped & (side * changes[:, None] > 0) for side in (1, -1)], float))

    found = compare([(scores(changes), Criteria(Margin(MARGIN))) for changes in family])
    return any(one.bound in ("within_margin", "gain_ruled_out") for one in found)


@pytest.mark.slow
@pytest.mark.parametrize("comparisons", [3, 20])
def test_at_most_one_study_in_twenty_has_a_false_bound_however_many_comparisons_it_has(comparisons):
    """Independent comparisons are the worst case: a shared baseline makes them err together."""
    changes = np.array([(pair[0] - pair[1]).mean(1) for pair in studies(1000 * comparisons, 300, 8, MARGIN)])
    assert np.mean([rules_out_a_gain(family, 8) for family in changes.reshape(1000, comparisons, -1)]) <= 0.055


@pytest.mark.parametrize(
    ("n", "comparisons"), [(200, 1), *(pytest.param(*size, marks=pytest.mark.slow) for size in ((300, 1), (500, 20)))]
)
def test_bounds_hold_where_a_few_problems_carry_the_effect(n, comparisons):
    random = np.random.default_rng(0)
    shape = (600, comparisons, n)
    luck = (random.binomial(8, 0.001, shape) - random.binomial(8, 0.001, shape)) / 8
    changes = np.where(random.random(shape) < MARGIN, 1.0, luck)
    assert np.mean([rules_out_a_gain(family, 8) for family in changes]) <= 0.05


@pytest.mark.parametrize(("wordings", "effect"), [(1, 0.1), (4, 0.06), (8, 0.15)])
def test_the_share_that_remains_is_covered_and_half_an_effect_never_vanishes(wordings, effect):
    random, kind = np.random.default_rng(0), ScoreKind.AVERAGED if wordings > 1 else ScoreKind.BINARY
    chance = random.choice([0.07, 0.75], (500, 1, 500)) + np.array([0, effect, effect / 2])[:, None]
    studied = random.binomial(wordings, chance) / wordings
    shares = [statistics.share_that_remains(hidden - none, plain - none, kind) for none, plain, hidden in studied]
    assert np.mean([share is None or share.low <= 0.5 <= share.high for share in shares]) >= 0.93
    assert np.mean([share is not None and share.high < SMALL_SHARE for share in shares]) <= 0.01
    assert np.mean([share is not None for share in shares]) > 0.9
