"""The shipped study: its results, its outcomes table and its page in the manual agree."""

import runpy
from pathlib import Path

import pytest

from lm_eval_mless import load_runs
from support.reporting import report

ROOT = Path(__file__).parents[2]
STUDY = ROOT / "examples" / "study"


@pytest.mark.slow
def test_the_outcomes_table_gives_the_reports_findings_and_the_manuals():
    content = report(STUDY / "results", against="random55")
    reported = {
        (r["model"], r["task"], r.get("against", "custom_none")): r
        for r in content["comparisons"] + content["contrasts"]
    }
    recomputed = {
        (model, task, other): judgement
        for model, task, other, judgement in runpy.run_path(STUDY / "recompute.py")["findings"]()
    }
    assert (recomputed.keys(), content["skipped"]) == (reported.keys(), [])
    manual = (ROOT / "docs" / "findings.md").read_text("utf-8")
    for key, judgement in recomputed.items():
        row, found = reported[key], judgement.difference
        assert (found.value, found.low, judgement.p_adjusted) == pytest.approx(
            (row["delta"], row["ci_low"], row["p_adjusted"])
        )
        assert f"({100 * found.low:+.1f} to {100 * found.high:+.1f})" in manual
    assert [row["verdict"] for row in content["comparisons"] if row["primary"]] == ["hurts"]


@pytest.mark.slow
def test_the_generator_gives_the_problems_that_were_run():
    generated = {
        (p["problem_id"], p["problem"], p["answer"])
        for p in runpy.run_path(STUDY / "problems.py")["problems"](760, "main")
    }
    run = {
        (s.problem_id, s.problem, s.gold)
        for r in load_runs(STUDY / "results")
        for task in r.tasks.values()
        for s in task.samples.values()
    }
    assert run == generated
