"""Seeded simulations through the report's own statistics."""

import numpy as np
import pytest

from lm_eval_mless.report.analysis import planning
from lm_eval_mless.statistics import fixed as statistics
from support.simulation import MARGIN, judgement, studies


@pytest.mark.parametrize("luck", [0, 0.01])
def test_500_problems_in_8_wordings_find_2_points_and_invent_nothing(luck):
    real, none = ([judgement(pair) for pair in studies(1500, 500, 8, effect, luck=luck)] for effect in (MARGIN, 0))
    assert np.mean([found.verdict == "helps" for found in real]) >= 0.8
    assert np.mean([found.bound in ("within_margin", "gain_ruled_out") for found in real]) <= 0.05
    assert np.mean([found.verdict != "inconclusive" for found in none]) <= 0.06
    assert np.mean([found.bound == "within_margin" for found in none]) >= 0.65


@pytest.mark.parametrize(
    ("n", "wordings", "accuracy"), [(30, 16, 0.03), (30, 64, 0.03), (30, 4, 0.15), (30, 16, 0.95), (185, 8, 0.65)]
)
def test_intervals_cover_from_30_problems_up_and_near_the_floor(n, wordings, accuracy):
    pairs = list(studies(1000, n, wordings, MARGIN, accuracy))
    assert np.mean([d.low <= MARGIN <= d.high for d in (judgement(pair).difference for pair in pairs)]) >= 0.93
    assert np.mean([e.low <= accuracy <= e.high for e in (statistics.wilson(p[1].mean(), n) for p in pairs)]) >= 0.93


@pytest.mark.parametrize("n", [30, 184, 185, 500])
def test_too_few_problems_to_hold_a_margins_worth_of_flips_get_no_bound(n):
    assert judgement(np.zeros((2, n, 8))).bound == (None if n < 185 else "within_margin")
    bounds = [
        judgement(np.stack([f, 0 * f])).bound for f in 1.0 * (np.random.default_rng(0).random((500, n, 1)) < MARGIN)
    ]
    assert np.mean([bound in ("within_margin", "gain_ruled_out") for bound in bounds]) <= 0.05


def test_could_detect_is_detected_with_many_responses_to_few_problems():
    said = np.median([judgement(pair).detectable for pair in studies(100, 30, 64, accuracy=0.15)])
    assert said < 0.1
    assert np.mean([judgement(pair).verdict == "helps" for pair in studies(500, 30, 64, said, 0.15)]) >= 0.75


@pytest.mark.parametrize("pilot", [1, 2, 4])
def test_a_plan_that_is_followed_gives_about_the_power_that_it_promised(pilot):
    found = []
    for seed, pair in enumerate(studies(500, 500, pilot), 1):
        plan = planning.plan(pair[0] - pair[1], MARGIN)
        assert plan.wordings is None or pilot > 1
        size = (500, min(plan.wordings, 128)) if plan.wordings else (plan.problems, 1)
        found.append(judgement(next(studies(1, *size, MARGIN, seed=seed))).verdict == "helps")
    assert 0.72 <= np.mean(found) <= 0.9
