"""The manual's commands and links. With MLESS_RECIPES=1, every recipe runs as written, on SmolLM2."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from lm_eval_mless.experiment.settings import DEFAULTS
from support.reporting import report
from support.running import SCRIPTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPES = ["does-it-work", "how-large", "why", "backends", "report", "comparing"]


def fenced(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", RECIPES)
def test_recipes(page, tmp_path):
    script = "\n".join(fenced(page, "sh"))
    if "lm_eval " in script and not os.environ.get("MLESS_RECIPES"):
        pytest.skip("these take minutes: make recipes")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert "Findings" in done.stdout or "recorded 4 prompts" in done.stdout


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
