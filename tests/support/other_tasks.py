"""Built-in tasks' own configs with a little model-written data, for any_mless to run."""

import json
from importlib import resources

import yaml

COLOURS = ["red", "green", "blue", "grey", "pink", "black", "white", "brown"]
OPTIONS = {"text": COLOURS[:3], "label": ["A", "B", "C"]}
BUILT_IN = {
    "arc": (
        "arc/arc_easy.yaml",
        [
            {
                "question": f"Is the {c} hat dry?",
                "choices": OPTIONS,
                "answerKey": "ABC"[n % 3],
                "hint": f"Feel it, {n}.",
            }
            for n, c in enumerate(COLOURS)
        ],
    ),
    "gsm": (
        "gsm8k/gsm8k.yaml",
        [{"question": f"How many {c} hats?", "answer": f"Count.\n#### {n % 2}"} for n, c in enumerate(COLOURS)],
    ),
    "lambada": ("lambada/lambada_openai.yaml", [{"text": f"She put on the {c} hat"} for c in COLOURS]),
    "wino": (
        "winogrande/default.yaml",
        [
            {
                "sentence": f"The {c} hat fell as _ was light.",
                "option1": "it",
                "option2": "the box",
                "answer": "12"[n % 2],
            }
            for n, c in enumerate(COLOURS)
        ],
    ),
    "wiki": ("wikitext/wikitext.yaml", [{"page": "Some text."}]),
}
OWN = {
    "errors": {
        "process_results": "!function own.errors",
        "metric_list": [{"metric": "errors", "aggregation": "mean", "higher_is_better": False}],
    },
    "bleu": {"metric_list": [{"metric": "bleu"}]},
    "unsafe": {"unsafe_code": True},
    "shuffled": {"doc_to_text": "!function own.shuffled", "num_fewshot": 0},
    "prefixed": {"gen_prefix": "It is"},
}
CODE = """
import random
def errors(doc, results): return {"errors": len(results[0]) / 2}
def shuffled(doc): return f"{doc['question']} {random.random()}"
"""


def write_tasks(folder):
    (folder / "own.py").write_text(CODE)

    def write(name, config):
        (folder / f"{name}.yaml").write_text(
            yaml.dump(config).replace("'!function", "!function '").replace("' own", "'own")
        )

    for name, (config, rows) in BUILT_IN.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        files = dict.fromkeys(("train", "validation", "test"), str(folder / f"{name}.jsonl"))
        data = {
            "dataset_path": "json",
            "dataset_name": None,
            "dataset_kwargs": {"data_files": files, "cache_dir": str(folder / ".cache")},
        }
        write(name, {"include": str(resources.files("lm_eval.tasks") / config), "task": name, "tag": [], **data})
    for name, changes in OWN.items():
        write(name, {"include": "gsm.yaml", "task": name, **changes})
    write("lambada_train", {"include": "lambada.yaml", "task": "lambada_train", "fewshot_split": "train"})
    write("arc2", {"include": "arc.yaml", "task": "arc2", "doc_to_text": "Q: {{question}}"})
    write("both", {"group": "both", "task": ["arc", "arc2"], "aggregate_metric_list": [{"metric": "acc"}]})
    write("mixed", {"group": "mixed", "task": ["arc", "gsm"]})
    write("gsm_self", {"include": "gsm.yaml", "task": "gsm_self", "fewshot_split": None, "training_split": None})
    return folder
