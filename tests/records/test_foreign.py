"""Folders from other people: any bad file is named and skipped, and none leads out of its folder."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lm_eval_mless import load_runs
from lm_eval_mless.model.probe.cli import main as probe
from support.planted import MFUL, MLESS, NONE, outcomes, plant
from support.reporting import report
from support.running import run_mless
from support.stock import plant_stock

BACKWARDS = {
    "format_version": 3,
    "stopping": {"looks": [{"pairs": -1, "spent": 0.01, "critical_z": 2}], "reason": "budget", "most_pairs": 9},
}


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda r: r.update(date=1e18), "$.date"),
        (lambda r: r["config"]["mless"].update(run_id="../../x"), "$.config.mless.run_id"),
        (lambda r: r["config"]["mless"].update(arm={"c": "high"}), "$.c"),
        (lambda r: r["configs"]["math500_none"]["metadata"]["mless"].pop("problems_id"), "`problems_id`"),
        (lambda r: r["configs"]["math500_mless55"]["metadata"]["mless"].update(BACKWARDS), "its plan is impossible"),
        (lambda r: r["configs"].update({"x/../../y": r["configs"]["math500_none"]}), "x/../../y"),
    ],
)
def test_a_bad_field_is_named_and_the_other_files_are_reported(change, named, tmp_path):
    plant(tmp_path, outcomes(1, 2, 1, 1), "org/good")
    edit(path := plant(tmp_path, outcomes(1, 2, 1, 1)), change)
    content = report(tmp_path)
    assert [row["model"] for row in content["comparisons"]] == ["org/good"]
    assert [(file["path"], named in file["reason"]) for file in content["skipped"]] == [(str(path), True)]


def test_a_bug_of_ours_is_not_blamed_on_a_file(tmp_path, monkeypatch):
    plant(tmp_path, outcomes(1))
    monkeypatch.setattr("lm_eval_mless.results.read_sample.fingerprint", lambda: "")
    with pytest.raises(TypeError):
        load_runs(tmp_path)


def test_pipes_and_loops_of_links_are_skipped(tmp_path):
    plant(tmp_path, outcomes(1, 1))
    os.mkfifo(tmp_path / "results_a.json")
    (tmp_path / "results_b.json").symlink_to("results_b.json")
    assert len(report(tmp_path)["skipped"]) == 2


def test_a_link_to_a_record_outside_is_not_followed_unless_that_folder_is_named(tmp_path):
    path = plant(tmp_path / "sent", outcomes(1, 1), heads=4)
    (record,) = path.parent.glob("mless-records/*")
    outside = record.rename(tmp_path / record.name)
    edit(path, lambda results: results["config"]["mless"].update(record=f"../../{record.name}"))
    assert load_runs(tmp_path / "sent")[0].record is None
    assert "outside its folder" in report(tmp_path / "sent")["skipped"][0]["reason"]
    assert load_runs(tmp_path / "sent", outside)[0].record.folder == outside


@pytest.mark.slow
def test_the_probe_writes_nothing_outside_the_folder(llama, tmp_path, capsys):
    path = run_mless(llama, tmp_path / "sent", backend="hf", tokens=1, limit=1).path
    (tmp_path / "mine").mkdir()
    (path.parent / "mless-records").symlink_to(tmp_path / "mine")
    assert probe([str(path)]) == 1
    (path.parent / "mless-records").unlink()
    edit(path, lambda results: results["config"].update(mless={"run_id": "x/../../../../../mine/x"}))
    assert probe([str(path)]) == 1
    assert ("link out of" in capsys.readouterr().err, list((tmp_path / "mine").iterdir())) == (True, [])


@pytest.mark.slow
def test_fuzzed_files_never_stop_the_report(tmp_path):
    plant(tmp_path, outcomes(1, 1), "org/good")
    plant(tmp_path / "odd", outcomes(1, 1), heads=4)
    for model in ("org/a", "org/b"):
        plant_stock(tmp_path / "odd", {"art": [0, 1], "law": [1, 1]}, model, group="exam")
    scores = {NONE: [0, 1, 0, 0], MLESS: [1, None, 1, 1], MFUL: [0, 0, 1, 0]}
    plant(tmp_path / "odd", scores, "org/new", flags=["--best"])
    # Format 1 has no checksums, so that its damage gets further.
    shutil.copytree(Path(__file__).parents[1] / "released" / "0.1.0" / "results" / "probed", tmp_path / "odd" / "old")
    code = f"from support.fuzz import fuzz; fuzz({str(tmp_path)!r}, rounds=200, seed=0, draws_every=201)"
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        preexec_fn=lambda: [
            resource.setrlimit(kind, (cap, cap))
            for kind, cap in ((resource.RLIMIT_DATA, 2**31), (resource.RLIMIT_CPU, 120))
        ],
    )
    assert done.returncode == 0, done.stderr[-3000:]
