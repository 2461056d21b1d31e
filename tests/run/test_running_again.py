"""`mless-run` in a folder where it has run before: it carries on, or says that this is a new experiment."""

import pytest

from lm_eval_mless import load_runs
from support.prompted import Prompted, rows


def test_a_budget_ends_it_and_a_larger_one_carries_on(run, tmp_path):
    _, printed = run("noisy", "--budget", "300")
    assert (len(Prompted.asked), rows(tmp_path / "out")["noisy"]["stopped"]) == (300, "budget")
    assert "stopped at its budget, and the same command with a larger --budget carries on" in " ".join(printed.split())
    run("noisy", "--budget", "500")
    assert len(set(Prompted.asked)) == len(Prompted.asked) == 500
    newest, first = (
        task.stopping.looks for found in load_runs(tmp_path / "out") for task in found.tasks.values() if task.stopping
    )
    assert newest[: len(first)] == first
    assert first[-1].spent < newest[-1].spent < 0.025
    assert rows(tmp_path / "out")["noisy"]["n"] == 250


def test_killed_at_any_moment_it_asks_nothing_twice_and_ends_alike(run, tmp_path, monkeypatch):
    run("good noisy", output="whole")
    whole, Prompted.asked = Prompted.asked, []
    for moment in (7, 375, 600):
        monkeypatch.setattr(Prompted, "dies_after", moment)
        assert run("good noisy")[0] == 130
    monkeypatch.setattr(Prompted, "dies_after", None)
    run("good noisy")
    assert sorted(Prompted.asked) == sorted(whole)
    assert rows(tmp_path / "out") == rows(tmp_path / "whole")


def test_a_second_test_of_the_same_answers_is_cautioned(run):
    assert "second chance" not in run("noisy", "--limit", "20")[1]
    assert "second chance of a false verdict" in " ".join(run("noisy", "--limit", "30")[1].split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "flags", "settings", "cautioned"),
    [
        ("noisy same", ["--budget", "900"], {}, []),
        ("noisy same", [], {"margin": 12}, []),
        ("noisy", [], {}, []),
        ("noisy same", [], {"margin": 6}, ["noisy", "same"]),
        ("noisy same", ["--precision", "6"], {}, ["noisy", "same"]),
        ("noisy same good", [], {}, ["good"]),
        ("good", [], {}, ["good"]),
        ("noisy same", [], {"primary": "same"}, ["same"]),
        ("noisy same good", ["--best"], {}, ["good"]),
    ],
)
def test_a_later_run_keeps_the_error_rate_or_is_called_a_new_experiment(
    names, flags, settings, cautioned, run, tmp_path
):
    run("noisy same", "--budget", "150")
    _, printed = run(names, *flags, **settings)
    newest, first = (
        {name.split("_")[1]: task.stopping for name, task in found.tasks.items() if task.stopping}
        for found in load_runs(tmp_path / "out")
    )
    assert [name for name, stopping in newest.items() if stopping.is_second_chance] == cautioned
    assert ("new experiment, whose verdict is not independent" in " ".join(printed.split())) == bool(cautioned)
    for name, stopping in newest.items():
        if stopping.looks and name not in cautioned:
            assert (stopping.looks[:2], stopping.family) == (first[name].looks[:2], 2)
            assert stopping.looks[-1].spent <= 0.025 / 2 + 1e-12


@pytest.mark.slow
def test_a_new_experiment_is_announced_before_it_is_asked_and_stays_one(run):
    run("same")
    assert "Caution for the “good” prompt: This is a new experiment" in run("good", "--dry_run")[1]
    run("good")
    assert "new experiment" in run("good")[1]
    assert "new experiment" not in run("same")[1]
