import functools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from lm_eval_mless.statistics import fixed as statistics
from lm_eval_mless.statistics.fixed import ScoreKind
from lm_eval_mless.statistics.judgement import Criteria, compare
from lm_eval_mless.statistics.margin import Margin
from support.simulation import paired

COUNTS = st.integers(0, 60)


@functools.cache
def difference(gained, lost, n):
    return statistics.paired_difference(
        np.repeat([1.0, -1.0, 0.0], [gained, lost, n - gained - lost]), ScoreKind.BINARY
    )


@given(COUNTS, COUNTS, st.integers(1, 400))
def test_mcnemar_and_wilson_match_statsmodels(gained, lost, same):
    n = gained + lost + same
    assert difference(gained, lost, n).p_value == pytest.approx(mcnemar([[same, gained], [lost, 0]]).pvalue)
    estimate = statistics.wilson(gained / n, n)
    assert (estimate.low, estimate.high) == pytest.approx(proportion_confint(gained, n, method="wilson"), abs=1e-9)


@pytest.mark.slow
@given(COUNTS, COUNTS, st.integers(1, 400))
def test_tangos_ends_are_where_the_score_test_rejects(gained, lost, same):
    n = gained + lost + same
    for end in statistics.tango(gained, lost, n):
        # The constrained maximum of the likelihood, found numerically rather than by Tango's formula.
        def misfit(loss, end=end):
            return -stats.multinomial.logpmf([gained, lost, same], n, [loss + end, loss, 1 - 2 * loss - end])

        loss = optimize.minimize_scalar(misfit, bounds=(max(0, -end), (1 - end) / 2), options={"xatol": 1e-11}).x
        assert abs(gained - lost - n * end) / np.sqrt(n * (2 * loss + end * (1 - end))) == pytest.approx(1.96, abs=2e-3)


@given(COUNTS, COUNTS, st.integers(1, 400))
def test_on_whole_flips_the_score_test_of_a_bound_is_tangos(gained, lost, same):
    changes = np.repeat([1.0, -1.0, 0.0], [gained, lost, same])
    low, high = statistics.tango(gained, lost, len(changes))
    assert (statistics.z_below(changes, high), statistics.z_below(-changes, -low)) == pytest.approx(
        (1.96, 1.96), abs=1e-3
    )


def test_the_interval_is_sensible_at_the_extremes():
    assert statistics.tango(0, 0, 500) == pytest.approx((-0.00762, 0.00762), abs=1e-5)
    assert statistics.tango(1, 0, 1) == pytest.approx((-0.587, 1), abs=1e-3)
    assert statistics.tango(0, 3, 3)[0] == -1


@pytest.mark.parametrize(("gain", "loss"), [(0.06, 0.06), (0.075, 0.05), (0.02, 0.01), (0.2, 0.1)])
def test_coverage_and_false_verdicts_at_500_problems(gain, loss):
    draws = np.random.default_rng(0).multinomial(500, [gain, loss, 1 - gain - loss], 4000)
    found = [difference(gained, lost, 500) for gained, lost, _ in draws]
    assert 0.93 <= np.mean([d.low <= gain - loss <= d.high for d in found]) <= 0.97
    if gain == loss:
        assert np.mean([d.p_value < 0.05 for d in found]) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 4])
def test_no_effect_gives_a_verdict_at_most_one_time_in_twenty(repeats):
    random, found, kind = np.random.default_rng(1), [], ScoreKind.BINARY if repeats == 1 else ScoreKind.AVERAGED
    for _ in range(600):
        baseline, *others = random.binomial(repeats, random.beta(0.3, 0.3, 500), (4, 500)) / repeats
        found.append(
            min(statistics.holm([statistics.paired_difference(o - baseline, kind).p_value for o in others])) < 0.05
        )
    assert np.mean(found) <= 0.06


def test_the_detectable_effect_is_detected_about_four_times_in_five():
    scores = paired(np.repeat([[1.0, 0, 1], [0, 1, 1]], [31, 31, 438], axis=1)[..., None])
    effect = compare([(scores, Criteria(Margin(0.02)))] * 3)[0].detectable
    draws = np.random.default_rng(2).multinomial(500, [0.062 + effect / 2, 0.062 - effect / 2, 0.876], 2000)
    assert 0.74 <= np.mean([difference(gained, lost, 500).p_value < 0.05 / 3 for gained, lost, _ in draws]) <= 0.86


def test_repeats_use_the_problem_as_the_unit():
    scores, baseline = np.random.default_rng(3).binomial(4, 0.5, (2, 60)) / 4
    ours, theirs = statistics.paired_difference(scores - baseline, ScoreKind.NUMBER), stats.ttest_rel(scores, baseline)
    assert (ours.p_value, ours.low, ours.high) == pytest.approx((theirs.pvalue, *theirs.confidence_interval()))
    padded = statistics.paired_difference(scores - baseline, ScoreKind.AVERAGED)
    extra = stats.t.ppf(0.975, 59) ** 2 * 0.25 / (60 * 59)
    assert (padded.p_value, (padded.high - ours.value) ** 2) == pytest.approx(
        (ours.p_value, (ours.high - ours.value) ** 2 + extra)
    )
    constant = statistics.paired_difference(np.full(3, 0.25), ScoreKind.AVERAGED)
    assert constant.low < 0 < constant.high
    assert constant.p_value == 0.25


@given(COUNTS, COUNTS)
def test_unpaired_matches_statsmodels_and_scipy(a, b):
    ours = statistics.unpaired_difference(a / 60, b / 60, 60)
    assert (ours.low, ours.high) == pytest.approx(confint_proportions_2indep(a, 60, b, 60, method="newcomb"), abs=1e-9)
    assert ours.p_value == pytest.approx(stats.fisher_exact([[a, 60 - a], [b, 60 - b]]).pvalue)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_matches_statsmodels(p_values):
    # statsmodels collects garbage at every call, which takes most of a second once torch is loaded.
    with np.errstate(all="ignore"), mock.patch("gc.collect"):
        assert statistics.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
