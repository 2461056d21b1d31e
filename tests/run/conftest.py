import json

import pytest

from lm_eval_mless.run.cli import main
from support.prompted import Prompted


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
