"""What release 0.3.0 wrote still opens whole, and the runs that it stopped carry on.

0.3.0/ holds its commands and their output. Never regenerate or edit them.
"""

import json
import shutil
from pathlib import Path

import pandas
import pytest

from lm_eval_mless import load_runs
from lm_eval_mless.report.cli import main as report
from lm_eval_mless.run.cli import main as mless_run
from support.promises import assert_includes
from support.reporting import looks_taken

RELEASED = Path(__file__).with_name("0.3.0")
FOLDERS = {"plain": "plain", "settled": "settled", "stopped": "stopped/hf"}


@pytest.mark.parametrize("name", FOLDERS)
def test_its_results_give_its_json_and_its_outcomes(name, tmp_path, quick_commands):
    outputs = ["-o", tmp_path / "r.html", "--json", tmp_path / "r.json", "--outcomes", tmp_path / "r.csv"]
    assert report([str(RELEASED / "results" / FOLDERS[name]), *map(str, outputs)]) == 0
    now, then = (json.loads(path.read_bytes()) for path in (tmp_path / "r.json", RELEASED / f"{name}.json"))
    del then["notes"]  # Their wording is not promised.
    assert_includes(now, then)
    outcomes = pandas.read_csv(RELEASED / f"{name}.csv")
    assert pandas.read_csv(tmp_path / "r.csv")[outcomes.columns].equals(outcomes)


@pytest.mark.parametrize("backend", ["hf", "hf-mless"])
def test_its_stopped_run_carries_on(backend, tmp_path, monkeypatch, quick_commands):
    from lm_eval.models.huggingface import HFLM

    from lm_eval_mless.harness.adapter.generation import Generator

    generated = []
    owner, method = (HFLM, "generate_until") if backend == "hf" else (Generator, "generate")
    generate = getattr(owner, method)

    def counting(self, wanted, *args, **options):
        generated.extend(wanted)
        return generate(self, wanted, *args, **options)

    monkeypatch.setattr(owner, method, counting)
    monkeypatch.chdir(RELEASED.parent)
    folder = shutil.copytree(RELEASED / "results" / "stopped" / backend, tmp_path / "stopped")
    words = f"--model {backend} --model_args pretrained=0.1.0/model,dtype=float32 --device cpu --apply_chat_template"
    words += " --batch_size 16 --gen_kwargs max_gen_toks=14 --tasks starter_mless --limit 8 --budget 24"
    slashes = '{"filler": "mless", "filler_length": 5, "wordings": 2}'
    assert mless_run([*words.split(), "--metadata", slashes, "--output_path", str(folder)]) == 0

    (run,), (before,) = load_runs(folder), load_runs(RELEASED / "results" / "stopped" / backend)
    now, then = (looks_taken(one, "mless5") for one in (run, before))
    assert len(generated) == 24 - 10
    assert ([look.pairs for look in now], now[0]) == ([5, 12], then[0])
    assert then[0].spent < now[1].spent <= 0.025
