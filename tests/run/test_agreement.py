"""`same_answer`, `same_tokens`, and the description of what changed."""

from pathlib import Path

import numpy as np
import pytest

from lm_eval_mless import compare
from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.report.sections.blocks import Edit
from lm_eval_mless.statistics.benchmark import lowest_mean
from support.gates import adder, write_group, write_sums
from support.reporting import blocks
from support.scripted import Scripted
from support.stock import plant_stock, quiz, run_stock

pytestmark = pytest.mark.usefixtures("quick_commands")


@pytest.fixture
def models(models, in_a_folder_of_its_own):
    write_sums()
    return models


def other_mistakes(prompt):
    """It is right wherever `adder(60)` is, and wrong in another way elsewhere."""
    answer, right = adder(60)(prompt), adder(100)(prompt)
    return answer if answer == right else "= 0"


@pytest.mark.slow
def test_other_wrong_answers_keep_the_accuracy_and_are_a_change_in_both_commands(models):
    models.plain(adder(60))
    models.plain(other_mistakes, folder="plain")
    wrong = np.mean([seed_from(str(number), "sums") % 100 >= 60 for number in range(120)])
    by_accuracy, found = (compare("plain", baseline="old", metric=metric) for metric in (None, "same_answer"))
    assert (by_accuracy.meets("no_worse"), found.meets("no_worse")) == (True, False)
    assert found.comparisons[["baseline_accuracy", "accuracy"]].iloc[0].tolist() == pytest.approx([1, 1 - wrong])
    assert by_accuracy.changes.iloc[0].tolist()[2:5] == pytest.approx([120, 1 - wrong, 1 - wrong])
    assert "A change is not a loss" in repr(found) and "worse" not in repr(found)

    gate = models.gate(other_mistakes, metric="same_answer")
    asked = [other_mistakes(prompt) == adder(60)(prompt) for prompt in models.asked]
    assert (gate.gate["passed"], len(asked), gate.comparisons.accuracy[0]) == (False, 31, pytest.approx(np.mean(asked)))
    assert compare("new").comparisons.equals(gate.comparisons)
    assert models.passes(adder(60), metric="same_answer", output_path="same")


@pytest.mark.slow
def test_the_answers_are_those_of_the_filter_that_is_named(models):
    last = [{"function": "regex", "regex_pattern": r"(\d+)"}, {"function": "take_first"}]
    strict = [{"function": "regex", "regex_pattern": r"= (\d+)"}, {"function": "take_first"}]
    write_sums(filter_list=[{"name": "strict", "filter": strict}, {"name": "loose", "filter": last}])
    models.plain(adder(60))
    models.plain(adder(60, marked=0), folder="plain")
    for metric, passes in (("same_answer", False), ("same_answer,loose", True)):
        assert compare("plain", baseline="old", metric=metric).meets("no_worse") == passes
        assert models.passes(adder(60, marked=0), metric=metric, output_path=f"new{passes}") == passes


@pytest.mark.parametrize(
    ("response", "metric", "reason"),
    [(" \n", "same_answer", "are empty"), ("", "same_tokens", "are empty"), ("Six.", "same_answer", "not be read")],
)
def test_agreeing_with_a_baseline_that_says_next_to_nothing_never_passes(response, metric, reason, models):
    def mostly_mute(prompt):
        return response if seed_from(prompt) % 4 else adder(60)(prompt)

    models.plain(mostly_mute)
    models.plain(mostly_mute, folder="plain")
    found = compare("plain", baseline="old", metric=metric)
    assert not found.meets("no_worse") and (metric == "same_tokens" or reason in found.untested.reason[0])
    with pytest.raises(ValueError, match=reason):
        models.gate(mostly_mute, metric=metric)
    assert models.asked == []


@pytest.mark.slow
def test_one_mute_subtask_does_not_fail_a_sound_group_and_a_mute_baseline_among_the_models_fails(models):
    write_sums("one", 120), write_sums("two", 40), write_group("both", "one", "two")
    models.plain(partly := lambda prompt: "No idea." if "two" in prompt else adder(60)(prompt), "both")
    assert models.passes(partly, "both", metric="same_answer")
    among = {"models": "a,b", "baseline": "a", "output_path": "among", "metric": "same_answer"}
    assert "are empty" in models.gate(lambda _: "", **among).gate["reasons"][0]["message"]


@pytest.mark.parametrize("shift", [0, 0.25, 3])
def test_choices_are_compared_in_a_group_and_their_likelihoods_shift_is_measured(shift, models, monkeypatch):
    choosing = {"output_type": "multiple_choice", "doc_to_choice": ["x", "y"], "doc_to_target": 0}
    for name in ("one", "two"):
        write_sums(name, 60, **choosing, filter_list=None, generation_kwargs=None, metric_list=[{"metric": "acc"}])
    write_group("both", "one", "two")
    moved = [0]
    monkeypatch.setattr(
        Scripted, "loglikelihood", lambda _, asked: [(-4 - one.idx + moved[0] * one.idx, False) for one in asked]
    )
    models.plain(None, "both")
    moved[0] = shift
    found = models.gate(None, "both", metric="same_answer")
    ((_, _, _, same_response, same_answer, mean_shift),) = found.changes.to_numpy()
    assert (found.gate["passed"], found.comparisons.accuracy[0]) == (shift < 1, shift < 1)
    assert (same_response, same_answer, mean_shift) == (None, shift < 1, shift / 2)


def test_what_has_no_answer_or_was_not_reread_never_passes(tmp_path):
    perplexity = quiz("text", 20, output_type="loglikelihood", doc_to_choice=None, doc_to_target="question")
    for name in ("old", "new"):
        run_stock(tmp_path / "text" / name, [perplexity | {"metric_list": None}], lambda _: (-1.0, True), name)
        plant_stock(tmp_path / "quiz" / name, {"quiz": [1] * 20}, name)
    for task, metric, reason in (
        ("text", "same_answer", "nor chooses an option"),
        ("quiz", "same_tokens", "no tokens"),
    ):
        with pytest.raises(ValueError, match=reason):
            compare(tmp_path / task / "new", baseline=tmp_path / task / "old", metric=metric)
    with pytest.raises(ValueError, match="Name that with --baseline"):
        compare(tmp_path / "quiz", metric="same_answer")


def test_two_plain_runs_have_no_same_tokens_and_the_page_marks_where_they_first_differ(models):
    models.plain(lambda _: "Well, it is = 4 here")
    models.plain(lambda _: "Well, it isn't = 4 here", folder="plain")
    found = compare("plain", baseline="old", metric="same_tokens")
    assert (found.meets("no_worse"), "Only mless-run" in found.untested.reason[0]) == (False, True)
    before, after = blocks(Path("plain"), "changes", Edit, baseline=[Path("old")])[:2]
    assert before.parts == [("kept", "Well, it "), ("changed", "is"), ("kept", " = 4 here")]
    assert after.parts[:2] == [("kept", "Well, it "), ("changed", "isn")]
    models.plain(lambda _: "= 4", folder="prompted", system_instruction="Be brief.")
    assert compare("prompted", baseline="old").changes.empty


def test_a_bound_that_knows_that_nothing_can_gain_holds_and_is_quick():
    random, size, errors = np.random.default_rng(0), 200, 0
    for _ in range(200):
        losses = random.permutation(np.r_[np.full(20, 0.3), np.zeros(size - 20)])
        errors += any(lowest_mean([losses[:asked]], [size], least=0) > 0.03 + 1e-9 for asked in (10, 31, 62, 125))
    assert errors <= 14
    assert lowest_mean([np.full(12, 0.15)], [1319], least=0) > 0.03 > lowest_mean([np.full(31, 0.15)], [1319])


@pytest.mark.parametrize(("dtype", "expected"), [("bfloat16", ["kernels"]), ("float32", [])])
def test_hf_and_hf_mless_are_said_to_differ_only_in_16_bits(dtype, expected, tmp_path):
    for backend in ("hf", "hf-mless"):
        plant_stock(tmp_path / backend, {"quiz": [1, 0, 1]}, backend=backend, arguments={"dtype": dtype})
    assert list(compare(tmp_path / "hf-mless", baseline=tmp_path / "hf").differences.name) == expected


def test_a_filter_that_has_changed_no_score_still_gives_the_baseline_todays_answers(models):
    def negative(prompt):
        return other_mistakes(prompt).replace("= 0", "= -1")

    write_sums(pattern=r"(\d+)")
    models.plain(negative)
    write_sums(pattern=r"(-?\d+)")
    assert models.passes(negative, metric="same_answer")
    assert not models.passes(
        lambda prompt: negative(prompt).replace("-", ""), metric="same_answer", output_path="other"
    )


def test_an_impossible_choice_leaves_the_shift_finite(tmp_path):
    for name, least in (("old", -9.0), ("new", -np.inf)):
        run_stock(
            tmp_path / name,
            [quiz("quiz", 4)],
            lambda one, least=least: (least if one.idx == 3 else -1.0 - one.idx, False),
            name,
        )
    assert compare(tmp_path / "new", baseline=tmp_path / "old").changes.mean_shift[0] == 0
