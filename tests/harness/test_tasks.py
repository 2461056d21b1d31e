"""The tasks under real lm-eval, with a backend that answers from a script."""

import json

import pytest
from lm_eval.api.model import LM

from lm_eval_mless import load_runs
from support.running import evaluate


class Scripted(LM):
    """Right on every other request."""

    def generate_until(self, requests):
        self.requests = requests
        return [rf"\boxed{{{r.doc['answer']}}}" if n % 2 == 0 else "Hmm." for n, r in enumerate(requests)]

    loglikelihood = loglikelihood_rolling = None


def test_a_group_of_four_leaves_with_no_aggregate():
    model = Scripted()
    results = evaluate(model, tokens=None)
    assert results["group_subtasks"] == {
        "starter_mless": ["starter_none", "starter_mless55", "starter_mful55", "starter_random55"]
    }
    assert "exact_match,none" not in results["results"].get("starter_mless", {})
    assert results["results"]["starter_mful55"]["exact_match,none"] == 0.5
    assert model.requests[0].args == (
        "Please reason step by step, and put your final answer within \\boxed{}.\nWhat is 17 + 26?",
        {
            "until": ["\nProblem:", "\nQuestion:"],
            "max_gen_toks": 2048,
            "do_sample": False,
            "temperature": 0.0,
            "repetition_penalty": 1.0,
        },
    )


def test_math500_from_a_local_copy(public_data, math500):
    model = Scripted()
    evaluate(
        model, task="math500_mless", settings={"problems": str(public_data / "math500.jsonl"), "filler": []}, limit=None
    )
    seen = [(r.doc["problem_id"], r.args[0].split("\n", 1)[1], r.doc["answer"]) for r in model.requests]
    assert seen == [(p["unique_id"], p["problem"], p["answer"]) for p in math500]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"max_new_tokens": 7}, {"max_gen_toks": 7, "do_sample": False}),
        ({"max_tokens": 7}, {"max_gen_toks": 7}),
        ({"temperature": 0.6}, {"do_sample": True, "temperature": 0.6}),
        ({"do_sample": True}, {"do_sample": True, "temperature": 1.0}),
        ({"do_sample": False, "temperature": 0.6}, {"do_sample": False, "temperature": 0.0}),
    ],
)
def test_gen_kwargs_outrank_the_defaults(given, expected):
    model = Scripted()
    evaluate(model, tokens=None, gen_kwargs=given, system_instruction="Be brief.", num_fewshot=2)
    for request in model.requests:
        assert expected.items() <= request.args[1].items()
        assert request.args[0] == "Be brief." + request.doc["prompt"]


def test_every_repeat_is_scored_and_identical_ones_are_warned_of(log, tmp_path):
    results = evaluate(Scripted(), settings={"repeats": 4, "filler": []}, output=tmp_path)
    scores = results["results"]["starter_none"]
    assert [scores[f"{name},none"] for name in ("exact_match", "pass@2", "pass@4")] == pytest.approx([0.5, 5 / 6, 1])
    attempts = load_runs(tmp_path)[0].leaves["starter_none"].samples["starter-01"].attempts
    assert [(attempt.answer, attempt.correct) for attempt in attempts] == [("43", True), (None, False)] * 2
    assert "repeats will be identical" in log.text
    log.clear()
    evaluate(Scripted(), settings={"repeats": 4}, gen_kwargs={"temperature": 0.6})
    assert "identical" not in log.text


def test_the_request_cache_cannot_serve_another_files_prompts(tmp_path, monkeypatch):
    monkeypatch.setattr("lm_eval.caching.cache.PATH", str(tmp_path))
    for problem in ("first", "second"):
        (tmp_path / "p.csv").write_text(f"problem,answer\n{problem},1\n")
        evaluate(
            model := Scripted(), task="custom_mless", settings={"problems": tmp_path / "p.csv"}, cache_requests=True
        )
        assert model.requests[0].args[0].endswith(problem)


def test_samples_are_joined_by_problem_id(tmp_path):
    evaluate(Scripted(), limit=None, samples={"starter_none": [7, 2]}, settings={"filler": []}, output=tmp_path)
    samples = load_runs(tmp_path)[0].leaves["starter_none"].samples
    assert {problem: sample.gold for problem, sample in samples.items()} == {"starter-03": "8", "starter-08": "7"}


def test_secrets_in_the_metadata_stay_out_of_the_task_configs():
    assert "hf_secret" not in json.dumps(evaluate(Scripted(), settings={"token": "hf_secret"}), default=str)


def test_predict_only_is_skipped_with_its_reason(tmp_path, log):
    evaluate(Scripted(), predict_only=True, output=tmp_path)
    assert load_runs(tmp_path) == []
    assert "--predict_only" in log.text


@pytest.mark.parametrize("backend", ["hf", "hf-mless"])
def test_a_prompt_that_does_not_fit_is_refused(backend, llama):
    with pytest.raises(ValueError, match=r"starter_mless55, problem starter-01: .* context of 80"):
        evaluate(backend, {"pretrained": llama, "max_length": 80})
