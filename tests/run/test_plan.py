"""The plan and its schedule by themselves, on simulated answers."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lm_eval_mless.experiment.plan import MEAN
from lm_eval_mless.results.plans import plan_from
from support.sequential import World, settle
from support.simulated import plan_of, play


def risk_of(plan):
    """The chance of a false verdict that all its comparisons may spend, in both directions."""
    return 2 * sum(one.looks[-1].spent for one in plan.comparisons)


@settings(max_examples=40)
@given(
    models=st.integers(1, 4),
    conditions=st.integers(1, 3),
    tasks=st.integers(1, 2),
    is_gate=st.booleans(),
    options=st.fixed_dictionaries(
        {"primary": st.sampled_from([None, "0"]), "overall": st.booleans(), "budget": st.sampled_from([None, 900])}
    ),
)
def test_every_plan_risks_five_percent_in_all_and_survives_its_file(models, conditions, tasks, is_gate, options):
    baseline = "a" if is_gate and models > 1 else None
    plan = plan_of(100, conditions, 1, "abcd"[:models], tasks="xy"[:tasks], baseline=baseline, **options)
    assert risk_of(plan) == pytest.approx(0.05)
    assert plan_from(msgspec.json.decode(msgspec.json.encode(plan))) == plan


def test_the_main_question_has_half_of_the_five_percent():
    assert [one.family for one in plan_of(conditions=3, primary="1").comparisons] == [4, 2, 4]
    plan = plan_of(models="ab", baseline="a", tasks="xyz", overall=True)
    assert {one.task: one.family for one in plan.comparisons} == {"x": 6, "y": 6, "z": 6, MEAN: 2}


@pytest.mark.slow
def test_a_useless_prompt_on_ten_models_gets_some_verdict_one_time_in_twenty():
    world, studies, false = World(seed=3), 100, 0
    plan = plan_of(200, 1, 1, models="abcdefghij", primary="0")
    for _ in range(studies):
        drawn = dict(zip([(m, c) for m in plan.models for c in ("none", "0")], world.draw([0] * 19, 200), strict=True))
        played = play(plan, lambda side, drawn=drawn: drawn[side.model, side.condition][:, :1])
        false += any(one.judgement.verdict != "inconclusive" for one in played.comparisons)
    assert false <= stats.binom.ppf(0.99, studies, 0.05)


@pytest.mark.parametrize("seed", range(5))
def test_the_same_loss_ends_alike_as_a_prompt_and_as_a_model(seed):
    """A loss of 7 points is real, but lies within a margin of 10."""
    random = np.random.default_rng(seed)
    old = (random.random((3000, 1)) < 0.7).astype(float)
    new, terms = old * (random.random((3000, 1)) > 0.1), {"margin": 0.1, "requirement": "no_worse"}
    (prompt,), _ = settle(np.array([old, new]), **terms)
    gate = plan_of(3000, 0, 1, ["old", "new"], baseline="old", **terms)
    (model,) = play(gate, lambda side: {"old": old, "new": new}[side.model]).comparisons
    assert (prompt.end, prompt.pairs, prompt.judgement.bound) == (model.end, model.pairs, model.judgement.bound)
    assert prompt.judgement.shows("no_worse") == model.judgement.shows("no_worse")


def test_what_a_settled_comparison_leaves_of_the_budget_goes_to_the_open_one():
    (good, bad, level), spent = settle(World().draw([0.3, -0.3, 0]), budget=700)
    assert [one.end for one in (good, bad, level)] == ["settled", "settled", "budget"]
    assert level.pairs > 700 / 4 and 0.85 * 700 < spent <= 700
    # Each look on what was left spends enough alpha to be worth its answers.
    at_its_own_part = next(look for look in level.looks if look.pairs == 700 // 4)
    last = level.looks[level.taken - 1]
    assert last.critical_z / np.sqrt(last.pairs) < at_its_own_part.critical_z / np.sqrt(at_its_own_part.pairs)


@pytest.mark.parametrize("least_round", [0, 400])
@pytest.mark.parametrize("budget", [40, 700, 5000])
def test_no_plan_passes_its_budget_or_leaves_a_comparison_open(budget, least_round):
    drawn = World().draw([0.2, 0, 0, -0.1, 0.1], 300)
    plan = plan_of(300, 1, 16, "abc", tasks="xy", budget=budget)
    played = play(plan, lambda side: drawn[2 * "abc".index(side.model) + (side.condition == "0")], least_round)
    assert played.generations <= budget and all(one.end for one in played.comparisons)


def test_a_model_goes_ahead_of_its_rival_only_as_far_as_the_next_lead():
    drawn = World().draw([-0.3])
    played = play(plan_of(models="ab", baseline="a"), lambda side: drawn["ab".index(side.model)])
    assert {side.model: len(own) for side, own in played.scores.items()} == {"a": 500, "b": 31}
    assert played.loads == {"a": 1, "b": 1}
