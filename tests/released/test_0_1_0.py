"""What release 0.1.0 wrote still opens whole, and what it did is still done.

0.1.0/ holds that release's output, and the tiny model behind it, which was taught to box one of three answers.
Never regenerate it.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from lm_eval_mless import grade, load_runs
from lm_eval_mless.report.cli import main as report
from support.promises import assert_includes
from support.running import answers, recordings, run_mless

RELEASED = Path(__file__).with_name("0.1.0")
SAMPLED = {"gen_kwargs": {"temperature": 1.0}}
WITH_REPEATS = 2
"""The number of that leaderboard."""
RUNS = {
    "sampled": {
        "arguments": {"record_layers": 2},
        "settings": {"filler": ["mless", "random"], "filler_length": 5, "repeats": 3},
        **SAMPLED,
    },
    "arm": {
        "arguments": {"record_layers": 2, "arm": True, "arm_c": 0.3},
        "settings": {"filler": [], "repeats": 3},
        **SAMPLED,
    },
    "probed": {"settings": {"filler": "mless", "filler_length": 5, "filler_position": ["between", "inside"]}},
}
RECORDED = [
    *("token_ids", "aligned", "filler", "question", "received", "filler_share", "uniform_share", "scale", "residual"),
    *("change", "histogram", "baseline_histogram", "relative_sparsity", "l1_ratio", "l2_ratio", "gini"),
    "baseline_gini",
]


def test_its_results_give_its_json(tmp_path):
    assert report([str(RELEASED / "results"), "-o", str(tmp_path / "r.html"), "--json", str(tmp_path / "r.json")]) == 0
    now, then = (json.loads(path.read_bytes()) for path in (tmp_path / "r.json", RELEASED / "report.json"))
    for comparison, old in zip(now["comparisons"], then["comparisons"], strict=True):
        # These were too narrow with repeats, and "could detect" had the wrong floor.
        corrected = ["detectable", *["ci_low", "ci_high", "method"] * (old["table"] == WITH_REPEATS)]
        for field in corrected:
            assert type(comparison[field]) is type(old.pop(field))
    del then["notes"]  # Their wording is not promised.
    assert_includes(now, then)


@pytest.mark.parametrize("name", RUNS)
def test_the_same_run_gives_the_same_prompts_answers_and_recordings(name, tmp_path):
    (then,) = load_runs(RELEASED / "results" / name)
    now = run_mless(str(RELEASED / "model"), tmp_path, limit=3, tokens=14, apply_chat_template=True, **RUNS[name])
    assert answers(now) == answers(then)
    for layer in then.record.manifest.layers:
        for (_, ours, seen), (_, theirs, expected) in zip(recordings(now, layer), recordings(then, layer), strict=True):
            assert (ours.context, ours.prompt_hash, ours.spans) == (theirs.context, theirs.prompt_hash, theirs.spans)
            assert_includes(ours.scores, theirs.scores)
            for field in RECORDED:
                np.testing.assert_allclose(getattr(seen, field), getattr(expected, field), atol=1e-3, err_msg=field)
    assert now.config["mless"]["arm"] == then.config.get("mless", {}).get("arm")
    assert json.loads(next(now.record.folder.glob("run-*.json")).read_bytes())["arm"] == then.config.get(
        "mless", {}
    ).get("arm")


def test_the_attributes_of_what_is_returned():
    (run,) = load_runs(RELEASED / "results" / "arm")
    prompting = run.tasks["starter_none"].experiment.prompting
    assert (run.model, run.backend, prompting.chat_template, prompting.system_instruction) == (
        "model",
        "hf-mless",
        True,
        None,
    )
    assert (run.model_args["arm_c"], run.config["limit"], run.versions["lm_eval"]) == (0.3, 3, "0.4.13")
    assert run.config["mless"]["arm"]["c"] == run.record.manifest.interventions["arm"]["c"] == 0.3
    assert run.run_id == run.config["mless"]["run_id"] == run.record.manifest.run_id
    assert sorted({response.problem_id for response in run.record.log.responses()}) == [
        "starter-01",
        "starter-02",
        "starter-03",
    ]
    leaf = run.tasks["starter_none"]
    assert (leaf.task, leaf.size, leaf.experiment.problem_set) == ("starter_none", 3, "starter")
    assert (leaf.experiment.task_version, leaf.experiment.repeats) == ("1", 3)
    assert (leaf.condition.kind, leaf.condition.label, leaf.experiment.generation["max_gen_toks"]) == (
        "none",
        "w/o",
        14,
    )
    sample = leaf.samples["starter-01"]
    assert (sample.gold, sample.subject, sample.level, sample.baseline_task) == ("43", "Arithmetic", "1", leaf.task)
    assert sample.prompt[slice(*sample.spans["question"])] == sample.problem == "What is 17 + 26?"
    for attempt in sample.outcomes:
        graded = grade(attempt.text, sample.gold)
        assert (attempt.answer, attempt.correct) == (graded.answer, graded.correct)


def test_import_paths():
    from lm_eval.api.registry import get_model

    from lm_eval_mless import register
    from lm_eval_mless.harness.adapter.model import MlessLM

    register()
    assert get_model("hf-mless") is MlessLM
