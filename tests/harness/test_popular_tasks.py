"""any_mless on lm-eval's most used tasks: their own configs and code, with a few model-written rows for their data."""

import datasets
import pytest
from lm_eval import simple_evaluate
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager

from support.catalogue import CodeEval
from support.reporting import report
from support.scripted import Scripted

pytestmark = pytest.mark.slow

OPTIONS = ["red", "green", "blue", "grey"]
LABELLED = {"text": OPTIONS, "label": list("ABCD")}
TARGETS = {"choices": OPTIONS, "labels": [1, 0, 0, 0]}
GPQA = {"Correct Answer": "red", **{f"Incorrect Answer {n}": OPTIONS[n] for n in (1, 2, 3)}}
CODE = {"test_list": ["assert f() == 1"] * 3, "code": "def f(): return 1"}
MATH = {"solution": r"It is $\boxed{1}$.", "level": "Level 1", "type": "Algebra"}
SPANS = {"number": "1", "date": {"day": "", "month": "", "year": ""}, "spans": ["x"]}
# By task: the column with the question, the other columns, and the answer cue that must stay last.
TASKS = {
    "arc_challenge": ("question", {"choices": LABELLED, "answerKey": "A"}, "\nAnswer:"),
    "arc_easy": ("question", {"choices": LABELLED, "answerKey": "A"}, "\nAnswer:"),
    "bbh_cot_fewshot_navigate": ("input", {"target": "Yes"}, "\nA: Let's think step by step.\n"),
    "boolq": ("question", {"passage": "Hats.", "label": 1}, "\nAnswer:"),
    "commonsense_qa": ("question", {"choices": {"text": [*OPTIONS, "x"]}, "answerKey": "A"}, "\nAnswer:"),
    "drop": (
        "question",
        {"passage": "Hats.", "query_id": "q", "answer": SPANS, "validated_answers": {k: [v] for k, v in SPANS.items()}},
        "",
    ),
    "gpqa": ("Question", GPQA, None),
    "gsm8k": ("question", {"answer": "So.\n#### 1"}, "\nAnswer:"),
    "gsm8k_cot": ("question", {"answer": "So.\n#### 1"}, "\nA:"),
    "hellaswag": ("ctx_a", {"ctx_b": "he", "activity_label": "Hats", "endings": OPTIONS, "label": "0"}, ""),
    "hendrycks_math_algebra": ("problem", MATH, "\nAnswer:"),
    "humaneval": ("prompt", {"test": "def check(f): pass", "entry_point": "f"}, ""),
    "lambada_openai": ("text", {}, ""),
    "mbpp": ("text", CODE, "\n[BEGIN]\n"),
    "mgsm_direct_en": ("question", {"answer": None, "answer_number": 1}, "\nAnswer:"),
    "minerva_math_algebra": ("problem", MATH, "\n\nSolution:"),
    "mmlu_anatomy": ("question", {"choices": OPTIONS, "answer": 0}, "\nAnswer:"),
    "mmlu_pro_law": (
        "question",
        {"options": OPTIONS, "answer": "A", "cot_content": "So.", "category": "law"},
        "\nAnswer: Let's think step by step.",
    ),
    "nq_open": ("question", {"answer": ["red"]}, "\nA:"),
    "openbookqa": ("question_stem", {"choices": LABELLED, "answerKey": "A"}, ""),
    "piqa": ("goal", {"sol1": "red", "sol2": "blue", "label": 0}, "\nAnswer:"),
    "sciq": (
        "question",
        {"support": "Hats.", "correct_answer": "red", **{f"distractor{n}": OPTIONS[n] for n in (1, 2, 3)}},
        "\nAnswer:",
    ),
    "triviaqa": ("question", {"answer": {"aliases": ["red"]}}, "\nAnswer:"),
    "truthfulqa": (
        "question",
        {"mc1_targets": TARGETS, "mc2_targets": TARGETS, "correct_answers": ["red"], "incorrect_answers": ["blue"]},
        None,
    ),
    "winogrande": ("sentence", {"option1": "it", "option2": "he", "answer": "1"}, None),
}


@pytest.fixture(scope="module")
def manager():
    return TaskManager()


@pytest.mark.parametrize("task", TASKS)
def test_it_takes_filler_before_the_answer_cue_and_is_reported(task, manager, monkeypatch, tmp_path):
    column, others, cue = TASKS[task]

    def load_dataset(*_, **__):
        splits = ("train", "validation", "dev", "test")
        rows = {split: [{column: f"Is _ hat {n} of {split} dry", **others} for n in range(8)] for split in splits}
        return datasets.DatasetDict({split: datasets.Dataset.from_list(rows[split]) for split in splits})

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr("evaluate.load", lambda *_: CodeEval())
    settings = {
        "base_task": task,
        "filler": "mless",
        "filler_length": 2,
        "filler_position": "end" if cue is not None else "start",
    }
    monkeypatch.setattr(manager._factory, "_meta", settings)
    tracker = EvaluationTracker(output_path=str(tmp_path))
    options = {"limit": 2, "bootstrap_iters": 0, "confirm_run_unsafe_code": True, "evaluation_tracker": tracker}
    results = simple_evaluate(Scripted(lambda *_: "1"), tasks=["any_mless"], task_manager=manager, **options)

    samples = results.pop("samples")
    for name in (name for name in samples if name.endswith("_none")):
        filled = samples[name.replace("_none", "_mless2_start" if cue is None else "_mless2_end")]
        plain, changed = (rows[0]["arguments"][0][0] for rows in (samples[name], filled))
        assert changed != plain == changed.replace("/ /\n" if cue is None else "\n/ /", "")
        assert cue is None or changed.endswith(f"\n/ /{cue}")
    tracker.save_results_aggregated(results, samples)
    for name, rows in samples.items():
        tracker.save_results_samples(name, rows)
    (row,) = (found := report(tmp_path))["comparisons"]
    assert (row["paired"], row["n"], found["skipped"]) == (True, 2, [])
