"""The manual agrees with the product: its links, its lists of settings and fields, and the files that it shows."""

import re
import subprocess

import pandas
import pytest
import yaml

from lm_eval_mless import grade
from lm_eval_mless.experiment.settings import DEFAULTS
from lm_eval_mless.report.cli import main as mless_report
from lm_eval_mless.run.cli import main as mless_run
from support.manual import PAGES, README, ROOT, blocks, page
from support.reporting import report
from support.running import SCRIPTS

RECIPES = sorted(ROOT.glob("examples/recipes/*.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_each_recipe_runs_to_an_answer(recipe, llama, other_tasks, tmp_path, monkeypatch, capsys, quick_commands):
    monkeypatch.chdir(ROOT)
    without_the_hub = recipe.read_text().replace("arc_easy", "arc").replace("aime24", "starter")
    (tmp_path / "run.yaml").write_text(without_the_hub)
    flags = (
        f"--config {tmp_path / 'run.yaml'} --model_args pretrained={llama} --include_path {other_tasks} --device cpu"
    )
    flags += f" --gen_kwargs max_gen_toks=2 --budget 12 --output_path {tmp_path}" + {
        "best": " --best",
        "arm": " --limit 3 --budget 100",
        "aime": " --limit 2 --budget 128 --gen_kwargs temperature=0.6",
    }.get(recipe.stem, "")
    assert mless_run(flags.split()) == 0
    printed = capsys.readouterr().out
    if recipe.stem == "arm":
        assert sorted(row["model"] for row in report(tmp_path)["ranks"]) == ["arm", "plain"]
    else:
        assert "not settled" in printed and report(tmp_path)["mechanism"]


@pytest.mark.slow
def test_the_demo_reaches_the_readmes_verdict_and_prints_nothing_alarming(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = [SCRIPTS / "mless-run", "--config", "examples/recipes/demo.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    (row,) = report(tmp_path / "results")["comparisons"]
    assert row["verdict"] == "hurts" and 0.2 < row["baseline_accuracy"] < 0.9
    assert blocks(README, "text")[0].split(",")[0] in done.stdout
    assert "-layer-1-head-" in (tmp_path / "results" / "report.html").read_text("utf-8")
    ours = [line for line in done.stderr.splitlines() if "HF Hub" not in line]  # It asks visitors to log in.
    assert [line for line in ours if re.search("(?i)warning|fatal|error", line)] == []
    assert re.search(r"^\[\d\d:\d\d] ", done.stderr, re.MULTILINE)


def test_the_demos_sums_are_right_and_distinct():
    sums = pandas.read_csv(ROOT / "examples/recipes/sums.csv")
    terms = sums.problem.str.extract(r"^What is (\d+) \+ (\d+)\?$").astype(int)
    assert sums.problem.is_unique and (terms.sum(axis=1) == sums.answer).all()


@pytest.mark.parametrize("name", ["prompts", "ranking"])
def test_the_manual_shows_recipes_as_they_are(name):
    shown = blocks(page(name), "yaml")
    assert shown and all(yaml.safe_load(block) for block in shown)
    assert [block for block in shown if not any(block in recipe.read_text() for recipe in RECIPES)] == []


@pytest.mark.slow
def test_the_tutorial_shows_what_is_printed(tmp_path, capsys, quick_commands):
    assert mless_report([str(ROOT / "examples/arithmetic/results"), "-o", str(tmp_path / "r.html")]) == 0
    assert blocks(page("prompts"), "text")[0].rstrip() in capsys.readouterr().out


def test_the_python_example(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(blocks(page("report"), "python")[0], names := {})
    assert (names["graded"].reason, len(names["runs"].outcomes()), len(names["seen"].filler)) == ("right", 3040, 55)


@pytest.mark.parametrize(
    ("answer", "gold", "is_right"),
    [
        ("0.5", r"\frac12", True),
        (r"25\%", "25", True),
        (r"25\%", "0.25", True),
        ("0.333333", r"\frac13", False),
        ("501 - 240", "261", False),
        ("5 cm", "5", True),
        ("5 cm", "5 m", False),
        ("x^2 + C", "x^2 + K", True),
        ("y = 9, x = 4", "(9, 4)", False),
        ("8", "8, 8", False),
        ("x = 3", "3", True),
    ],
)
def test_the_examples_of_grading(answer, gold, is_right):
    assert f"`{answer}`" in page("grading").read_text("utf-8")
    assert grade(rf"\boxed{{{answer}}}", gold, problem="What is 501 - 240?").correct is is_right


def test_every_setting_and_json_field_is_documented(results):
    settings, exports = (page(name).read_text("utf-8") for name in ("settings", "report"))
    assert [key for key in DEFAULTS if f"`{key}`" not in settings] == []
    content = report(results, against="random55")
    fields = {
        field.removeprefix("untrained_")
        for name in ("comparisons", "pooled", "contrasts", "mechanism")
        for field in content[name][0]
    }
    assert [field for field in fields if f"`{field}`" not in exports] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_block_names_its_language_so_that_no_command_escapes_the_tests(path):
    openings = re.findall(r"^```(.*)", path.read_text("utf-8"), re.MULTILINE)[::2]
    assert set(openings) <= {"sh", "python", "yaml", "text"}
