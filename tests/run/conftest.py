import json
from pathlib import Path

import pytest

from lm_eval_mless.run.cli import main
from support.gates import Models
from support.prompted import Prompted
from support.running import evaluate
from support.skilled import Skilled, world
from support.stock import write_task


@pytest.fixture(autouse=True)
def nothing_asked_yet(monkeypatch):
    monkeypatch.setattr(Prompted, "asked", [])


@pytest.fixture
def run(tmp_path, capsys, quick_commands):
    """Runs `mless-run` on the `Prompted` model, with a template for each of the names."""
    (tmp_path / "p.csv").write_text("problem,answer\n" + "".join(f"What is {n}?,{n % 3}\n" for n in range(300)))

    def run(names, *flags, output="out", **settings):
        templates = {name: f"{{instruction}}\n{name}\n{{problem}}" for name in names.split()}
        settings = {"problems": str(tmp_path / "p.csv"), "filler": [], "templates": templates, "margin": 8} | settings
        words = ["--model", "prompted", "--model_args", "pretrained=m", "--tasks", "custom_mless"]
        status = main([*words, "--metadata", json.dumps(settings), "--output_path", str(tmp_path / output), *flags])
        printed = capsys.readouterr()
        return status, printed.out if status in (0, 3) else printed.err

    return run


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    write_task(folder, "quiz", 1500)
    write_task(folder, "shots", 300, order=range(2000, 2300), num_fewshot=2, fewshot_split="test")
    for number in range(20):
        write_task(folder, f"part{number}", 25, order=range(3000 + 25 * number, 3025 + 25 * number))
    (folder / "exam.yaml").write_text(json.dumps({"group": "exam", "task": [f"part{n}" for n in range(20)]}))
    rolling = {"output_type": "loglikelihood_rolling", "doc_to_choice": None, "doc_to_target": "question"}
    write_task(folder, "wiki", 30, **rolling, doc_to_text="", metric_list=[{"metric": "word_perplexity"}])
    rows = (json.dumps({"problem": f"What is {n} + 3?", "answer": n + 3}) for n in range(200))
    (folder / "sums.jsonl").write_text("\n".join(rows))
    return folder


@pytest.fixture
def command(tasks, tmp_path, monkeypatch, capsys, quick_commands):
    """Runs `mless-run` in a folder of its own. `store` first runs stock lm-eval on `org/70` into `old`."""
    world.reset()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lm_eval.api.registry.get_model", lambda _: Skilled)
    monkeypatch.setattr("lm_eval.evaluator.get_git_commit_hash", str)

    def run(names, *flags, store=None, **options):
        if store:
            options = {"limit": None, "tokens": None, "include_path": tasks} | options
            evaluate("hf", {"pretrained": "org/70"}, output="old", task=store.split(","), **options)
            world.reset()
        status = main(["--model", "hf", "--include_path", str(tasks), "--tasks", names, *map(str, flags)])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


@pytest.fixture
def in_a_folder_of_its_own(tmp_path, monkeypatch, quick_commands):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lm_eval.evaluator.get_git_commit_hash", str)
    Path("own").mkdir()


@pytest.fixture
def models():
    return Models()
