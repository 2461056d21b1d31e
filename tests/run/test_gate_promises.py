"""What a gate promises, on small tasks with scripted models. The baseline is always a run of plain lm-eval."""

import contextlib
import itertools
import json
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from lm_eval_mless import compare, run
from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.report.cli import main as mless_report
from lm_eval_mless.statistics.judgement import Criteria, Judgement
from lm_eval_mless.statistics.margin import Margin
from lm_eval_mless.statistics.paired import PairedScores
from support import skilled, tiny
from support.running import evaluate
from support.scripted import Scripted, completion, serving
from support.simulated import plan_of, play

SCORING = """
def two_metrics(doc, results):
    return {"marked": int(results[0] == "= " + doc["sum"]), "right": int(results[0].endswith(" " + doc["sum"]))}
"""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch, quick_commands):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lm_eval.evaluator.get_git_commit_hash", str)
    Path("own").mkdir()


def write_sums(name="sums", size=120, pattern=r"= (\d+)", **config):
    rows = (json.dumps({"question": f"Add 3 to {n} in {name}.", "sum": str(n + 3)}) for n in range(size))
    Path(f"own/{name}.jsonl").write_text("\n".join(rows))
    files = {"data_files": dict.fromkeys(("train", "test"), str(Path(f"own/{name}.jsonl").resolve()))}
    steps = [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}]
    task = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    task |= {"doc_to_text": "question", "doc_to_target": "sum", "generation_kwargs": {"until": ["STOP"]}}
    task |= {"filter_list": [{"name": "strict", "filter": steps}], "metric_list": [{"metric": "exact_match"}]}
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in (task | config).items() if value is not None)
    Path(f"own/{name}.yaml").write_text(re.sub(r'"(!function .*?)"', r"\1", "".join(lines)))


def write_group(name, *members):
    Path(f"own/{name}.yaml").write_text(json.dumps({"group": name, "task": members}))


def adder(skill, marked=100, **by_task):
    """Knows `skill` percent of the sums, and writes `marked` percent of its answers as the strict filter wants."""

    def answer(prompt):
        number, task = re.findall(r"Add 3 to (\d+) in (\w+)", prompt)[-1]
        is_right = seed_from(number, task) % 100 < by_task.get(task, skill)
        return f"{'=' if seed_from(number, 'form') % 100 < marked else 'It is'} {int(number) + 4 - is_right}"

    return answer


class Models:
    """Runs a function of the prompt as a model, under plain lm-eval or in a gate. `asked` has its prompts."""

    def using(self, answer):
        def reply(_, request):
            self.asked.append(request.args[0])
            text = answer(request.args[0])
            return min([text, *(text.split(stop)[0] for stop in request.args[1]["until"])], key=len)

        class Model(Scripted):
            def __init__(self, **_):
                super().__init__(reply)

        self.asked = []
        return mock.patch("lm_eval.api.registry.get_model", lambda _: Model)

    def plain(self, answer, task="sums", folder="old", name=None, **options):
        options = {"limit": None, "tokens": None, "include_path": "own"} | options
        with self.using(answer):
            evaluate("hf", {"pretrained": name or folder}, output=folder, task=task.split(","), **options)

    def gate(self, answer, task="sums", **flags):
        usual = {"baseline": "old", "require": "no_worse", "margin": 10, "output_path": "new", "include_path": "own"}
        with self.using(answer):
            return run(model="hf", model_args="pretrained=new", tasks=task.split(","), **usual | flags)

    def passes(self, *given, **flags):
        return self.gate(*given, **flags).meets("no_worse")


@pytest.fixture
def models():
    return Models()


def status(*words):
    return mless_report([*words, "--require", "no_worse", "--margin", "10"])


# Both sides are scored alike.


def test_a_baseline_is_scored_again_if_the_tasks_filter_has_changed(models):
    write_sums()
    models.plain(adder(80, marked=50))
    write_sums(pattern=r"(\d+)")
    same = models.gate(adder(80, marked=50))
    assert same.meets("no_worse") and same.comparisons["delta"].item() == 0
    assert "scored by today's version" in str(same)
    assert not models.passes(adder(55, marked=50))
    assert status("new") == status("new", "--baseline", "old") == 3

    models.plain(adder(55, marked=50), folder="plain")
    assert status("plain", "--baseline", "old") == 3
    assert "scoring" in set(compare("plain", baseline="old").differences["name"])


def test_thought_is_scored_as_plain_lm_eval_scored_the_baselines(models):
    def thinking(skill):
        return lambda prompt: f"<think>{'STOP' * (seed_from(prompt) % 2)}</think>{adder(skill)(prompt)}"

    write_sums()
    models.plain(thinking(90))
    assert models.gate(thinking(90)).comparisons["delta"].item() == 0
    assert not models.passes(thinking(55))


def test_against_a_run_that_set_thought_aside_the_gate_does_so_too(models):
    def thinking(prompt):
        return f"<think>Is it = 0? STOP</think>{adder(80)(prompt)}"

    write_sums()
    models.plain(thinking, "any_mless", settings={"base_task": "sums", "filler": []})
    (row,) = models.gate(thinking).comparisons.to_dict("records")
    assert row["delta"] == 0 and row["accuracy"] > 0.6


def test_a_member_that_the_group_has_lost_is_untested(models):
    for name in "abc":
        write_sums(name, 40)
    write_group("exam", *"abc")
    models.plain(adder(80), "exam")
    write_group("exam", *"ab")
    assert list(models.gate(adder(80), "exam").untested["task"]) == ["c"]
    assert models.passes(adder(80), "a,b", margin=25)


def test_a_baseline_with_a_limit_serves_only_a_run_with_that_limit(models):
    write_sums()
    models.plain(adder(80), limit=70)
    assert "only 70 of its 120 problems" in models.gate(adder(80)).untested["reason"].item()
    assert models.passes(adder(80), limit=70)
    models.plain(adder(80), folder="plain")
    assert (status("plain", "--baseline", "old"), status("old", "--baseline", "plain")) == (3, 0)


def test_problems_that_the_baselines_server_failed_are_asked_and_count_as_failures(models):
    def is_hard(prompt):
        return seed_from(prompt) % 5 == 0

    write_sums()
    options = {"output": "old", "task": "sums", "limit": None, "tokens": None, "include_path": "own"}
    with models.using(lambda prompt: "" if is_hard(prompt) else adder(80)(prompt)):
        evaluate("local-completions", {"model": "old"}, **options)
    found = models.gate(lambda prompt: adder(0 if is_hard(prompt) else 80)(prompt))
    assert any(map(is_hard, models.asked)) and not found.meets("no_worse")


# Run to its end, it is plain lm-eval.


@pytest.mark.parametrize("split", ["train", "test"])
def test_each_problem_gets_the_examples_that_the_baseline_showed_it(split, models):
    """Two processes draw their own examples, just as two runs on every second problem do."""
    write_sums(num_fewshot=3, fewshot_split=split)
    shown = set()
    for first in (0, 1):
        models.plain(adder(80), samples={"sums": list(range(first, 120, 2))})
        shown |= set(models.asked)
    assert models.passes(adder(80), precision=0.01, seed=5)
    assert set(models.asked) == shown


def test_a_group_within_a_group_counts_as_one_task_in_both_commands(models):
    write_sums("a", 40), write_sums("b", 40), write_group("inner", "a", "b"), write_group("outer", "inner", "c")
    write_sums("c", 80, filter_list=None)

    def answer(prompt):
        return adder(80)(prompt).removeprefix("= " * (" in c" in prompt))

    models.plain(answer, "outer")
    models.plain(answer, "outer", "plain")
    found = models.gate(answer, "outer")
    for one in (found, compare("plain", baseline="old", margin=10)):
        assert sorted(one.comparisons["task"]) == ["c", "inner"] and one.meets("no_worse")


@pytest.mark.parametrize("backend", ["hf", pytest.param("hf-mless", marks=pytest.mark.slow)])
def test_a_long_prompt_is_cut_as_the_baselines_was(backend, llama):
    write_sums(size=4, doc_to_text="{{question * 9}}", generation_kwargs={"until": ["STOP"], "max_gen_toks": 4})
    arguments = {"pretrained": llama, "max_length": 24}
    results = evaluate("hf", arguments, output="old", task="sums", limit=None, tokens=None, include_path="own")
    run(model=backend, model_args=arguments, tasks=["sums"], include_path="own", baseline="old", device="cpu")
    (samples,) = Path("results").glob("*/samples_*")
    assert [json.loads(line)["resps"] for line in samples.open()] == [
        one["resps"] for one in results["samples"]["sums"]
    ]


def test_thought_that_a_server_sends_apart_stays_out_of_the_response(models):
    write_sums()
    models.plain(adder(80))

    def answer(request):
        return completion(adder(80)(request["messages"][-1]["content"]), reasoning_content="Is it = 0?")

    with serving(answer) as (url, asked):
        assert served_gate(url).comparisons["delta"].item() == 0 and asked


# All that a task measures is guarded.


def test_a_second_metric_that_collapses_fails_both_commands(models, capsys):
    Path("own/scoring.py").write_text(SCORING)
    metrics = [{"metric": name, "aggregation": "mean", "higher_is_better": True} for name in ("marked", "right")]
    write_sums(filter_list=None, process_results="!function scoring.two_metrics", metric_list=metrics)

    def forgetful(prompt):
        return text if (text := adder(80, marked=20)(prompt)).startswith("=") else "It is 0"

    models.plain(adder(80, marked=20))
    assert models.passes(adder(80, marked=20)) and not models.passes(forgetful)
    models.plain(forgetful, folder="plain")
    assert status("plain", "--baseline", "old") == 3
    assert "loses more than the margin on right (from" in capsys.readouterr().err
    assert "loses more than the margin on right." in str(compare("plain", baseline="old"))


def test_a_small_subtask_is_asked_before_a_pass_and_a_budget_cannot_skip_it(models):
    write_sums("large", 900), write_sums("small", 20), write_group("exam", "large", "small")
    models.plain(adder(80), "exam")
    assert models.passes(adder(80), "exam") and sum("in small" in prompt for prompt in models.asked) >= 6
    ruined = models.gate(adder(80, small=0), "exam", output_path="ruined")
    assert not ruined.meets("no_worse") and ruined.untested.empty and status("ruined") == 3
    short = models.gate(adder(80), "exam", output_path="short", budget=100)
    assert len(models.asked) <= 100 and "larger --budget" in short.untested["reason"].item()


def test_a_pass_names_what_it_could_not_guard(models):
    metrics = [{"metric": "exact_match"}, {"metric": "chrf"}]
    write_sums("large", metric_list=metrics), write_sums("tiny", 2, metric_list=metrics)
    write_group("exam", "large", "tiny")
    models.plain(adder(80), "exam")
    found = models.gate(adder(80), "exam")
    assert found.meets("no_worse") and "compared: chrf,strict." in str(found) and "collapse: tiny." in str(found)


def test_a_mean_does_not_hide_a_task_that_has_lost(models):
    for name in "abc":
        write_sums(name, 200)
    models.plain(adder(60), "a,b,c")
    assert not models.passes(adder(95, c=48), "a,b,c", overall=True, margin=2)
    assert models.passes(adder(95, c=60), "a,b,c", overall=True, margin=2)


@pytest.mark.parametrize("likelihood", [0.0, -2.5])
def test_one_likelihood_for_every_choice_is_untested(likelihood, models, monkeypatch):
    choices = {"output_type": "multiple_choice", "doc_to_choice": ["yes", "no"], "doc_to_target": 0}
    write_sums(**choices, filter_list=None, generation_kwargs=None, metric_list=[{"metric": "acc"}])
    models.plain(None)
    monkeypatch.setattr(Scripted, "loglikelihood", lambda _, requests: [(likelihood, False)] * len(requests))
    assert "one log-likelihood for every choice" in models.gate(None).untested["reason"].item()


@pytest.mark.parametrize("loss", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_a_score_out_of_100_passes_with_a_true_loss_no_more_often_than_a_share(loss):
    plan = plan_of(1000, wordings=1, models=("old", "new"), baseline="old", requirement="no_worse")
    plan, random, passes = replace(plan, margin=Margin.typed(2)), np.random.default_rng(0), 0
    for _ in range(60):
        old = random.random((1000, 1)) < 0.75
        scores = {"old": 100.0 * old, "new": 100.0 * (old & (random.random((1000, 1)) > loss / 75))}
        (ended,) = play(plan, lambda side, scores=scores: scores[side.model]).comparisons
        passes += ended.judgement.shows("no_worse")
    assert passes <= 3


@pytest.mark.parametrize("is_likelihood", [False, True])
def test_scores_that_did_not_change_have_an_interval_of_some_width(is_likelihood):
    scores = np.linspace(2, 90, 31)
    paired = PairedScores(scores, scores, np.arange(31), is_share=False)
    judgement = Judgement(paired, Criteria(Margin(0.02), is_likelihood=is_likelihood))
    assert judgement.difference.low < 0 < judgement.difference.high
    assert judgement.shows("no_worse") == is_likelihood


# The answers are this model's.


def served_gate(url, **flags):
    flags = {"model_args": "model=new", "baseline": "old", "require": "no_worse"} | flags
    flags["model_args"] += f",base_url={url}/chat/completions"
    return run(
        model="local-chat-completions", apply_chat_template=True, tasks=["sums"], include_path="own", margin=10, **flags
    )


def test_a_server_is_asked_afresh_by_each_gate(models):
    write_sums()
    models.plain(adder(80))
    with serving(lambda request: completion(adder(80)(request["messages"][-1]["content"]))) as (url, asked):
        assert served_gate(url).meets("no_worse")
        first = len(asked)
        assert served_gate(url).meets("no_worse") and len(asked) == 2 * first


@pytest.mark.parametrize(("swapped", "noise"), [(range(70, 140), 0), (range(0), 0.3)])
def test_a_server_that_is_swapped_during_a_race_is_noticed_and_a_noisy_one_is_not(swapped, noise):
    write_sums(size=200)
    count = itertools.count()

    def answer(request):
        number = next(count) if request["model"] == "a" else -1
        text = adder(10 if number in swapped else 80)(request["messages"][-1]["content"])
        return completion(text + " indeed" * (seed_from(number, text) % 100 < 100 * noise))

    with serving(answer) as (url, _):
        flags = {"model_args": "max_retries=1", "models": ["a", "b", "c"], "baseline": None, "require": None}
        assert list(served_gate(url, **flags).untested["model"]) == (["a"] if swapped else [])
        again = served_gate(url, **flags)
    assert again.untested.empty and set(again.ranks["best_rank"]) == {1}


@pytest.mark.parametrize("change", ["config", "tokenizer"])
def test_hf_reuses_its_answers_until_the_config_or_the_tokenizer_changes(change, tmp_path, monkeypatch):
    from lm_eval.models.huggingface import HFLM

    write_sums(size=4, generation_kwargs={"until": ["STOP"], "max_gen_toks": 2})
    arguments, asked, generate = {"pretrained": tiny.save(tmp_path / "model")}, [], HFLM.generate_until
    evaluate("hf", arguments, output="old", task="sums", limit=None, tokens=None, include_path="own")
    monkeypatch.setattr(HFLM, "generate_until", lambda lm, requests: asked.extend(requests) or generate(lm, requests))

    def answers_asked_for():
        asked.clear()
        run(model="hf", model_args=arguments, tasks=["sums"], include_path="own", baseline="old", device="cpu")
        return len(asked)

    assert (answers_asked_for(), answers_asked_for()) == (4, 0)
    content = json.loads((path := tmp_path / "model" / f"{change}.json").read_text())
    if change == "config":
        content["rms_norm_eps"] = 0.5
    else:
        vocabulary = content["model"]["vocab"]
        vocabulary["a"], vocabulary["d"] = vocabulary["d"], vocabulary["a"]
    path.write_text(json.dumps(content))
    assert answers_asked_for() == 4


def test_use_cache_never_gives_one_model_the_perplexity_of_another(command):
    flags = "--models", "org/70,org/20", "--baseline", "org/70", "--require", "no_worse", "--use_cache", "cache/db"
    status, printed = command("wiki", *flags)
    assert status == 3 and "got worse" in printed


# Two models must have been asked alike.


def test_two_models_that_were_asked_differently_pass_only_if_that_is_allowed(models, capsys):
    write_sums(fewshot_split="train")
    models.plain(adder(80))
    models.plain(adder(80), folder="other", num_fewshot=2)
    models.plain(adder(80), folder="same", name="old", num_fewshot=2)
    assert status("other", "--baseline", "old") == 3
    assert "few-shot examples, from none to 2-shot" in capsys.readouterr().err
    assert status("other", "--baseline", "old", "--allow_differences") == status("same", "--baseline", "old") == 0
    assert not models.passes(adder(80), num_fewshot=2)
    assert models.passes(adder(80), num_fewshot=2, allow_differences=True) and status("new") == 0


def test_a_models_own_chat_template_is_no_difference_but_other_examples_are(models, monkeypatch):
    write_sums(fewshot_split="train", num_fewshot=2)
    models.plain(adder(80), apply_chat_template=True)
    render = Scripted.apply_chat_template
    monkeypatch.setattr(Scripted, "apply_chat_template", lambda *given, **own: f"It is 9 May.\n{render(*given, **own)}")
    models.plain(adder(80), folder="dated", apply_chat_template=True)
    models.plain(adder(80), folder="reseeded", apply_chat_template=True, fewshot_random_seed=7)
    assert (status("dated", "--baseline", "old"), status("reseeded", "--baseline", "old")) == (0, 3)


def test_examples_in_one_turn_or_in_several_are_a_difference(models):
    write_sums(fewshot_split="train", num_fewshot=2)
    models.plain(adder(80), apply_chat_template=True, fewshot_as_multiturn=False)
    assert not models.passes(adder(80), apply_chat_template=True)
    assert models.passes(adder(80), apply_chat_template=True, fewshot_as_multiturn=False)


@contextlib.contextmanager
def stored_from_a_server(answer, task="sums"):
    """Runs the baseline on a server, and gives a function that gates that server. `answer` lists one function."""
    with serving(lambda request: answer[0](request["messages"][-1]["content"])) as (url, _):
        arguments = {"model": "default", "base_url": f"{url}/chat/completions", "max_retries": 1}
        shared = {"apply_chat_template": True, "include_path": "own"}
        evaluate(
            "local-chat-completions",
            arguments,
            output="old",
            task=task,
            limit=None,
            tokens=None,
            batch_size=1,
            **shared,
        )
        shared |= {"tasks": [task], "baseline": "old", "require": "no_worse", "margin": 10}
        yield lambda **flags: run(model="local-chat-completions", model_args=arguments, **shared | flags)


def test_a_server_may_have_a_new_model_under_the_old_name(models):
    write_sums(fewshot_split="train")
    with stored_from_a_server([lambda prompt: completion(adder(80)(prompt))]) as gate:
        assert gate().meets("no_worse") and not gate(num_fewshot=2).meets("no_worse")


def test_a_server_that_ends_some_answers_at_once_passes_against_itself():
    def answer(prompt):
        return completion(adder(80)(prompt) * bool(seed_from(prompt) % 6)) | {"usage": {"completion_tokens": 1}}

    write_sums()
    with stored_from_a_server([answer]) as gate:
        assert gate().meets("no_worse")


def test_failed_replies_do_not_hide_the_collapse_of_a_subtask():
    write_sums("large", 400), write_sums("small", 20), write_group("exam", "large", "small")
    with stored_from_a_server(answer := [lambda prompt: completion(adder(90)(prompt))], "exam") as gate:
        answer[0] = lambda prompt: completion(None if re.search(r"to 1?[1-9] in small", prompt) else adder(90)(prompt))
        found = gate(margin=20)
    assert not found.meets("no_worse") and found.untested.empty and found.comparisons["bound"].item()


def test_an_earlier_run_does_not_stand_in_for_a_model_that_has_changed_since(models):
    write_sums("a"), write_sums("b")
    models.plain(adder(80), "a,b")
    models.plain(adder(80), "a,b", "new")
    models.plain(adder(80), "a", "new")
    assert status("new", "--baseline", "old") == 0
    models.plain(adder(90), "a", "new")
    assert list(compare("new", baseline="old").untested["task"]) == ["b"]


def test_the_report_reads_the_baseline_by_the_metric_that_the_gate_had(command):
    assert command("quiz", *skilled.gate("org/70-copy"), "--metric", "acc_norm", "--margin", 10, store="quiz")[0] == 0
    assert status("results", "--baseline", "old") == 0


def test_a_rankings_few_answers_do_not_pass_as_a_gate_on_a_group(command):
    command("exam", "--models", "org/20,org/100", store="exam")
    found = compare("results/org__100", baseline="old", margin=30)
    assert found.comparisons["bound"].item() and "too little of" in found.untested["reason"].item()


def test_a_task_that_is_asked_whole_needs_a_whole_baseline_too(command):
    status, printed = command("wiki", *skilled.gate("org/70-copy"), store="wiki", limit=22)
    assert status == 3 and "only 22 of its 30 problems" in printed


def test_thought_that_only_one_backend_removes_is_a_difference(models):
    write_sums()
    models.plain(adder(80))
    with models.using(adder(80)):
        arguments = {"pretrained": "new", "think_end_token": "</think>"}
        evaluate("hf", arguments, output="new", task="sums", limit=None, tokens=None, include_path="own")
    assert status("new", "--baseline", "old") == 3
