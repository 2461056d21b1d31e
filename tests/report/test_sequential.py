"""The results of `mless-run`, and the commands that the plan gives for it."""

import functools
import json
import shlex

import numpy as np
import pytest
from lm_eval.api.registry import model_registry
from lm_eval.tasks import TaskManager

from lm_eval_mless import load_runs
from lm_eval_mless.digest import seed_from
from lm_eval_mless.experiment.conditions import Condition, Example
from lm_eval_mless.experiment.settings import parse_settings
from lm_eval_mless.records.format import Selection, Stopping
from lm_eval_mless.report.analysis import planning
from lm_eval_mless.report.cli import main
from lm_eval_mless.report.sections.blocks import Finding, Passage, Table
from lm_eval_mless.run.cli import main as run_until_settled
from lm_eval_mless.statistics import sequential
from lm_eval_mless.statistics.fixed import Estimate
from lm_eval_mless.statistics.looks import plan_looks
from support.planted import MFUL, MLESS, NONE, RANDOM, outcomes, plant
from support.reporting import analysed, blocks, cells, report
from support.running import evaluate
from support.scripted import Scripted

LOOKS = plan_looks(8000, family=2)
SEQUENTIAL = {"version": 3, "wordings": 16, "info": {"experiment_id": "one", "settings": {"filler": ["mless", "mful"]}}}


def stopped(looks, reason="settled", selection=None):
    return {"stopping": Stopping(LOOKS[:looks], reason, 8000, 2, selection)}


def plant_run(folder, model="org/model", day=1, failed=0):
    """Mless settled at the first look. Mful ran out of budget at 1,000 pairs, which is two wordings."""
    random = np.random.default_rng(day)
    plain = random.integers(0, 2, (500, 2))
    helped, same = plain[:125, :1] | (random.random((125, 1)) < 0.5), plain ^ (random.random((500, 2)) < 0.1)
    scores = {NONE: plain.tolist(), MLESS: [[None]] * failed + helped.tolist()[failed:], MFUL: same.tolist()}
    plant(folder, scores, model, day, infos={MLESS: stopped(1), MFUL: stopped(7, "budget")}, **SEQUENTIAL)
    return (helped - plain[:125, :1]).mean(1), (same - plain).mean(1)


def flags_of(passage):
    program, *words = shlex.split(passage.text)
    assert program == "mless-run"
    return {word: value for word, value in zip(words, [*words[1:], ""], strict=True) if word.startswith("--")}


def test_intervals_and_verdicts_are_the_designs_and_are_not_corrected_again(tmp_path):
    changes = plant_run(tmp_path)
    content = report(tmp_path)
    for row, own, looks in zip(content["comparisons"], changes, (LOOKS[:1], LOOKS[:7]), strict=True):
        expected = sequential.difference(own, looks)
        assert (row["delta"], row["ci_low"], row["ci_high"]) == pytest.approx((own.mean(), expected.low, expected.high))
        assert (row["p_adjusted"], row["looks"]) == (pytest.approx(sequential.adjusted_p(own, looks)), len(looks))
    found = [(row["n"], row["wordings"], row["verdict"], row["stopped"]) for row in content["comparisons"]]
    assert (found, content["notes"]) == ([(125, 1, "helps", "settled"), (500, 2, "inconclusive", "budget")], [])
    assert blocks(tmp_path, "findings", Finding)[0].statements[0].conclusion == "Adding 55 slashes helps."
    (methods,) = blocks(tmp_path, "methods", Passage)
    assert ("cap of 8,000 pairs" in methods.text, "Holm" in methods.text, "larger budget" in methods.text) == (
        True,
        False,
        False,
    )
    assert main([str(tmp_path)]) == 0


def test_failed_replies_withhold_a_sequential_verdict_too(tmp_path):
    plant_run(tmp_path / "few", failed=1)
    plant_run(tmp_path / "many", failed=25)
    rows = [report(tmp_path / name)["comparisons"][0] for name in ("few", "many")]
    assert [(row["verdict"], row["failed"]) for row in rows] == [("helps", 1), ("inconclusive", 25)]


def test_the_newest_sequential_run_counts_and_none_merges_with_a_fixed_one(tmp_path):
    plant_run(tmp_path, day=1)
    newest = plant_run(tmp_path, day=2)
    plant(tmp_path, {NONE: [[0, 0]] * 9, MLESS: [[1, 1]] * 9}, day=3, **SEQUENTIAL | {"wordings": 2})
    rows = report(tmp_path)["comparisons"]
    assert [row["delta"] for row in rows] == pytest.approx([*(changes.mean() for changes in newest), 1])
    assert [row["looks"] for row in rows] == [1, 7, None]


def test_contrasts_allow_for_every_size_and_models_are_not_pooled(tmp_path):
    plant_run(tmp_path)
    plant_run(tmp_path, "org/other", day=2)
    content = report(tmp_path, against="mful55")
    row = content["contrasts"][0]
    fixed = report(
        plant(tmp_path / "fixed", outcomes(0, row["gained"], row["lost"], 125 - row["gained"] - row["lost"]))
    )
    assert (row["n"], row["p_value"]) == (125, pytest.approx(len(LOOKS) * fixed["comparisons"][0]["p_value"]))
    assert row["ci_low"] < fixed["comparisons"][0]["ci_low"]
    assert (content["pooled"], content["neighbours"]) == ([], [])
    assert "neither pooled nor tested" in content["notes"][-1]["note"]


def test_of_several_prompts_only_the_winner_is_tested_and_only_where_it_was_not_chosen(tmp_path):
    plain, winner = outcomes(both=50, gained=40, lost=2, neither=33).values()
    scores = {NONE: [0] * 100 + plain, MLESS: [1] * 90 + [0] * 10, MFUL: [1] * 100 + winner, RANDOM: [0] * 100}
    ranks = {MFUL: (1, 1, 1.0), MLESS: (0, 2, 0.9), RANDOM: (0, 3, 0.0)}
    infos = {one: stopped(looks, selection=Selection(rank, score, 1)) for one, (looks, rank, score) in ranks.items()}
    plant(tmp_path, scores, selection=100, infos=infos, **SEQUENTIAL)
    content = report(tmp_path)
    assert [(row["task"], row["n"], row["gained"]) for row in content["comparisons"]] == [("math500_mful55", 125, 40)]
    assert ([row["rank"] for row in content["selection"]], content["notes"]) == ([1, 2, 3], [])
    ranked = cells(blocks(tmp_path, "leaderboard", Table)[1], "Condition")
    assert ranked == ["“he” 55 times", "55 slashes", "55 unrelated words"]
    assert "Only its gain is a finding" in blocks(tmp_path, "findings", Finding)[0].statements[-1].evidence
    assert analysed(tmp_path).meets("helps")


def test_a_run_that_ended_at_its_budget_is_continued_in_its_folder_with_a_larger_one(tmp_path):
    plant_run(tmp_path)
    (plan,) = blocks(tmp_path, "plan", Passage)
    flags = flags_of(plan)
    assert (flags["--output_path"], json.loads(flags["--metadata"])) == (str(tmp_path), {"filler": ["mless", "mful"]})
    assert int(flags["--budget"]) >= 125 + 2 * 8000
    assert "at most 14,000 more" in plan.title


@pytest.mark.parametrize(
    "condition",
    [
        Condition("mless", 10, "end"),
        Condition("text", 3, text="it's $HOME"),
        Condition("template", template_name="t", system="", examples=(Example("1+1?", "2"),), prefill="So"),
    ],
)
def test_the_plans_command_asks_the_same_and_holds_no_secret(condition, tmp_path):
    config = {
        "gen_kwargs": {"max_gen_toks": 512, "until": ["a b"], "extra": "SECRET"},
        "torch_seed": 7,
        "batch_size": 4,
    }
    arguments = {"dtype": "float32", "api_key": "SECRET", "base_url": "http://localhost/SECRET/v1", "SECRET": ""}
    plain, changed = outcomes(both=200, gained=30, lost=25, neither=145).values()
    plant(tmp_path, {NONE: plain, condition: changed}, config=config, arguments=arguments, chat_template="")
    (plan,) = blocks(tmp_path, "plan", Passage, margin=3)
    flags = flags_of(plan)
    settings = parse_settings(json.loads(flags["--metadata"]))
    assert (list(settings.conditions), settings.margin) == ([NONE, condition], 3)
    assert (flags["--model_args"], flags["--tasks"]) == ("pretrained=org/model,dtype=float32", "math500_mless")
    assert json.loads(flags["--gen_kwargs"]) == {"max_gen_toks": 512, "until": ["a b"]}
    assert (flags["--seed"], "--apply_chat_template" in flags) == ("0,1234,7,1234", True)
    assert ("SECRET" in plan.text + plan.title, "api_key" in plan.title) == (False, True)


@pytest.mark.parametrize(("effect", "generations"), [(0.0, 11_500), (0.04, 2_700), (0.1, 600)])
def test_the_forecast_is_near_what_simulated_runs_spend(effect, generations):
    """The figures are those of docs/method.md, where 13% of answers flip."""
    pilot = planning.Plan(0, None, between=0.005, within=0.13)
    found = planning.forecast(pilot, Estimate(effect, effect, effect), 0.02, 500, 128)
    assert 2 * found.expected_pairs == pytest.approx(generations, rel=0.25)


class Lucky(Scripted):
    """Right half of the time by luck, and after the word `good` seven times in ten."""

    def __init__(self, **_):
        chance = {False: 50, True: 70}
        super().__init__(lambda _, r: rf"\boxed{{{int(seed_from(r.args[0]) % 100 < chance['good' in r.args[0]])}}}")

    def chat_template(self, *_):
        return "template"


model_registry.register("lucky", target=Lucky)


@pytest.mark.slow
def test_the_plans_commands_run_as_pasted_and_settle_the_question(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TaskManager, "__init__", functools.partialmethod(TaskManager.__init__, include_defaults=False))
    (tmp_path / "my p.csv").write_text("problem,answer\n" + "".join(f"What is {n}?,1\n" for n in range(300)))
    settings = {"problems": "my p.csv", "filler": [], "templates": {"t": {"system": "It's good."}}, "margin": 5}
    options = {"apply_chat_template": True, "system_instruction": "Be $BRIEF.", "gen_kwargs": {"until": ["a b"]}}
    evaluate("lucky", {"pretrained": "m"}, task="custom_mless", settings=settings, output="pilot", limit=8, **options)

    (plan,) = blocks(tmp_path / "pilot", "plan", Passage)
    assert run_until_settled([*shlex.split(plan.text)[1:], "--budget", "20"]) == 0
    (pilot,), (short,) = load_runs("pilot"), load_runs("settled")
    assert (short.system_instruction, short.tasks.keys()) == ("Be $BRIEF.", pilot.tasks.keys())
    assert short.tasks["custom_none"].generation == pilot.tasks["custom_none"].generation

    (plan,) = blocks(tmp_path / "settled", "plan", Passage)
    assert run_until_settled(shlex.split(plan.text)[1:]) == 0
    content = report(tmp_path / "settled")
    (row,) = content["comparisons"]
    assert (row["verdict"], row["stopped"], content["skipped"]) == ("helps", "settled", [])
    assert load_runs("settled")[0].tasks[row["task"]].info.stopping.looks[0].pairs == 10
    assert blocks(tmp_path / "settled", "plan", Passage) == []
    assert "under a larger budget" in blocks(tmp_path / "settled", "methods", Passage)[0].text
