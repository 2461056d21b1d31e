"""The manual's commands and links. With MLESS_RECIPES=1, every recipe runs as written, on SmolLM2."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from lm_eval_mless.experiment.settings import DEFAULTS
from lm_eval_mless.run.cli import main as mless_run
from support.reporting import report
from support.running import SCRIPTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPES = ["does-it-work", "running", "how-large", "why", "backends", "report", "comparing"]


def fenced(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", RECIPES)
def test_recipes(page, tmp_path):
    script = "\n".join(fenced(page, "sh"))
    if re.search("lm_eval |mless-run ", script) and not os.environ.get("MLESS_RECIPES"):
        pytest.skip("these take minutes: make recipes")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert "Wrote " in done.stdout or "recorded 4 prompts" in done.stdout


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("examples/recipes/*.yaml")), ids=lambda path: path.stem)
def test_each_recipe_runs_to_an_answer(recipe, llama, other_tasks, tmp_path, monkeypatch, capsys, quick_commands):
    monkeypatch.chdir(ROOT)
    (tmp_path / "run.yaml").write_text(recipe.read_text().replace("arc_easy", "arc"))  # That one needs the Hub.
    flags = (
        f"--config {tmp_path / 'run.yaml'} --model_args pretrained={llama} --include_path {other_tasks} --device cpu"
    )
    flags += f" --gen_kwargs max_gen_toks=2 --budget 12 --output_path {tmp_path}" + " --best" * (recipe.stem == "best")
    assert mless_run(flags.split()) == 0
    assert " is not settled" in capsys.readouterr().out
    assert report(tmp_path)["mechanism"]


def test_the_manual_shows_a_recipe_as_it_is():
    assert fenced("does-it-work", "yaml")[0] in (ROOT / "examples/recipes/system.yaml").read_text()


def test_the_python_example(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(fenced("settings", "python")[0], names := {})
    assert (names["graded"].reason, len(names["runs"].outcomes())) == ("right", 96)


def test_every_setting_and_json_field_is_documented(results):
    settings, exports = ((ROOT / "docs" / name).read_text("utf-8") for name in ("settings.md", "report.md"))
    assert [key for key in DEFAULTS if f"`{key}`" not in settings] == []
    content = report(results, against="random55")
    fields = {
        field.removeprefix("untrained_")
        for name in ("comparisons", "pooled", "contrasts", "mechanism")
        for field in content[name][0]
    }
    assert [field for field in fields if f"`{field}`" not in exports] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
