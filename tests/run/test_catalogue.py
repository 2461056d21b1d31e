"""The gate on lm-eval's own tasks: their real configs and code, with model-written documents and a scripted model."""

import functools
from collections import Counter
from pathlib import Path

import datasets
import lm_eval.tasks
import pytest
import yaml
from lm_eval.api.task import ConfigurableTask
from lm_eval.loggers import EvaluationTracker

from lm_eval_mless import compare, run
from lm_eval_mless.harness.catalogue import remembering_the_catalogue
from support.catalogue import CodeEval, Student, documents_for

MARGIN = 30
# By task or group, the number of documents that each of its tasks gets.
QUICK = {"gsm8k": 40}
GATED = QUICK | {
    **dict.fromkeys(("winogrande", "niah_single_1"), 40),
    **dict.fromkeys(("gsm8k_cot_self_consistency", "mmlu_pro_law", "gpqa_diamond_zeroshot", "ifeval", "humaneval"), 40),
    **dict.fromkeys(("humaneval_64", "aime24", "hellaswag", "truthfulqa", "lambada_openai", "wikitext", "drop"), 40),
    **dict.fromkeys(("triviaqa", "mrpc", "fda"), 40),
    **{"mmlu": 6, "bbh": 4, "minerva_math": 6, "ruler": 6, "longbench": 8, "leaderboard": 30},
}
UNTESTED = {"gpqa_diamond_n_shot": "shuffled the choices", "cola": "corpus metric", "wmt14-fr-en": "corpus metric"}

NOT_TRIED = {
    **dict.fromkeys(("doc_to_image", "doc_to_audio"), "The scripted model takes only text."),
    "aggregation: nanmean": "Its tasks download models to score with. A NaN counts as a failure.",
    **{f"filter: {name}": "lm-eval runs it, as it does the others." for name in ("ACP_grammar_filter", "format_span")},
    **{f"filter: {name}": "lm-eval runs it, as it does the others." for name in ("regex_pos", "lowercase", "map")},
}


@functools.cache
def manager():
    with remembering_the_catalogue():
        return lm_eval.tasks.TaskManager()


@pytest.fixture
def size(monkeypatch, tmp_path):
    """Gives lm-eval's tasks our documents, and makes every model a Student. Add their number to the list."""
    sizes = []

    def download(task, *_, **__):
        # On disk, as a download is. There, a `process_docs` that shuffles is run once, and then read from a cache.
        name = task.config.task or type(task).__name__.lower()  # A task with a class of its own is named later.
        if not (folder := tmp_path / "data" / name).exists():
            splits = {"train", "validation", "dev", "test", task.config.test_split} - {None}
            made = {one: documents_for(name, task, one, max(sizes[0], 6 * (one != "test"))) for one in splits}
            datasets.DatasetDict({one: datasets.Dataset.from_list(own) for one, own in made.items()}).save_to_disk(
                folder
            )
        task.dataset, Student.tasks[name] = datasets.load_from_disk(folder), task

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ConfigurableTask, "download", download)
    monkeypatch.setattr(lm_eval.tasks, "TaskManager", lambda index=manager(), **_: index)  # noqa: B008
    monkeypatch.setattr("lm_eval.api.registry.get_model", lambda _: Student)
    monkeypatch.setattr("evaluate.load", lambda *_: CodeEval())
    monkeypatch.setattr("nltk.download", lambda *_, **__: None)
    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", str)
    monkeypatch.setattr("lm_eval_mless.report.output.page.write_page", lambda *_: None)
    return sizes


def plain(tasks, skill, folder):
    """Runs plain lm-eval, and gives the requests that it sent."""
    Student.asked.clear()
    tracker = EvaluationTracker(output_path=folder)
    options = {"bootstrap_iters": 0, "confirm_run_unsafe_code": True, "evaluation_tracker": tracker}
    results = lm_eval.simple_evaluate("student", f"pretrained={skill}", tasks, task_manager=manager(), **options)
    samples = results.pop("samples")
    tracker.save_results_aggregated(results, samples)
    for name, rows in samples.items():
        tracker.save_results_samples(name, rows)
    return Counter(Student.asked)


def gate(tasks, skill, folder, **flags):
    Student.asked.clear()
    flags |= {"baseline": "old", "require": "no_worse", "margin": MARGIN, "confirm_run_unsafe_code": True}
    return run(model="student", model_args=f"pretrained={skill}", tasks=tasks, output_path=folder, **flags)


def figures(found):
    rows = found.comparisons.sort_values("task")
    return list(rows["task"]), list(rows["metric"]), list(rows["n"]), list(rows["delta"].round(9))


@pytest.mark.parametrize("task", [pytest.param(one, marks=[] if one in QUICK else pytest.mark.slow) for one in GATED])
def test_the_same_model_passes_a_ruined_one_fails_and_a_whole_gate_is_plain_lm_eval(task, size):
    size.append(GATED[task])
    plain([task], 80, "old")
    same = gate([task], 80, "same")
    assert same.meets("no_worse"), same
    assert not same.meets("helps") and (same.comparisons["delta"] == 0).all()

    ruined = gate([task], 0, "ruined")
    assert not ruined.meets("no_worse") and ruined.untested.empty
    assert set(ruined.comparisons["verdict"]) == {"hurts"}

    sent = plain([task], 65, "plain")
    to_the_end = gate([task], 65, "whole", precision=0.01)
    assert Counter(Student.asked) == sent
    reported = compare("plain", baseline="old", margin=MARGIN)
    assert figures(to_the_end) == figures(reported)
    assert reported.untested.empty and to_the_end.untested.empty


@pytest.mark.slow
@pytest.mark.parametrize("task", UNTESTED)
def test_a_task_that_cannot_be_gated_is_untested_with_a_reason_and_the_others_go_on(task, size):
    size.append(40)
    plain([task, "gsm8k"], 80, "old")
    plain([task, "gsm8k"], 80, "plain")
    gated = gate([task, "gsm8k"], 80, "new")
    assert UNTESTED[task] in gated.untested["reason"].item()
    for found in (gated, compare("plain", baseline="old", margin=MARGIN)):
        assert (list(found.comparisons["task"]), list(found.untested["task"])) == (["gsm8k"], [task])
        assert not found.meets("no_worse")


USUAL = dict.fromkeys(("acc", "acc_norm", "exact_match"), "mean")
USUAL |= dict.fromkeys(("word_perplexity", "byte_perplexity"), "weighted_perplexity")


class _Loader(yaml.CSafeLoader):
    pass


_Loader.add_constructor("!function", lambda *_: "a function")


@functools.cache
def config_in(path):
    config = yaml.load(path.read_text(), _Loader) or {}
    included = config.pop("include", [])
    bases = [path.parent / name for name in ([included] if isinstance(included, str) else included)]
    return functools.reduce(dict.__or__, [*(config_in(base.resolve()) for base in bases if base.is_file()), config])


def shapes(config):
    yield f"output: {config.get('output_type')}"
    for one in config.get("metric_list") or ():
        yield f"aggregation: {USUAL.get(name := one.get('aggregation') or one['metric'], name)}"
    for step in (step for one in config.get("filter_list") or () for step in one.get("filter", ())):
        yield f"filter: {step['function']}"
    yield from ["repeats"] * (config.get("repeats", 1) > 1)
    yield from filter(
        config.get, ("class", "custom_dataset", "gen_prefix", "unsafe_code", "doc_to_image", "doc_to_audio")
    )


@pytest.mark.slow
def test_the_catalogue_has_every_shape_of_built_in_task_but_those_that_are_named_here():
    configs = map(config_in, Path(lm_eval.tasks.__file__).parent.rglob("*.yaml"))
    tasks = {config["task"]: set(shapes(config)) for config in configs if isinstance(config.get("task"), str)}
    tried = (name for name in tasks if any(name.startswith(one) for one in [*GATED, *UNTESTED]))
    lacking = set.union(*tasks.values()) - {shape for name in tried for shape in tasks[name]}
    assert lacking == set(NOT_TRIED)
