"""Ordinary lm-eval tasks and results, without this package. The report's benchmark uses it too."""

import datetime
import json
from pathlib import Path

import numpy as np


def write_task(folder, name, size, order=None, **config):
    """Write a multiple-choice task of `size` documents for `--include_path`, by default in their natural order."""
    folder.mkdir(parents=True, exist_ok=True)
    documents = [{"question": f"Is {number} even?", "label": number % 2} for number in order or range(size)]
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(document) + "\n" for document in documents))
    task = {
        "task": name,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / f"{name}.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "{{question}}\nAnswer:",
        "doc_to_choice": ["yes", "no"],
        "doc_to_target": "label",
    }
    (folder / f"{name}.yaml").write_text(json.dumps(task | config))


def plant_stock(folder, scores, model="org/model", day=1, *, group=None, padding="", config=None, **top):
    """Write a run of four-choice tasks. `scores` maps each task to its documents' accuracies, 0 or 1."""
    stamp, folder = f"2026-01-{day:02d}T00-00-00.000000", Path(folder) / model.replace("/", "__")
    folder.mkdir(parents=True, exist_ok=True)
    for task, rights in scores.items():
        lines = (json.dumps(_line(task, number, int(right), padding)) + "\n" for number, right in enumerate(rights))
        (folder / f"samples_{task}_{stamp}.jsonl").write_text("".join(lines))
    described = {"output_type": "multiple_choice", "num_fewshot": 0, "metadata": {"version": 1.0}} | (config or {})
    results = {
        "results": {task: {"acc,none": np.mean(rights), "acc_stderr,none": 0.01} for task, rights in scores.items()},
        "group_subtasks": {group: list(scores)} if group else {task: [] for task in scores},
        "configs": {task: {"task": task} | described for task in scores},
        "n-samples": {task: {"original": len(rights), "effective": len(rights)} for task, rights in scores.items()},
        "config": {"model": "hf", "model_args": f"pretrained={model}", "fewshot_seed": 1234},
        "date": datetime.datetime(2026, 1, day, tzinfo=datetime.UTC).timestamp(),
        "model_name": model,
        "task_hashes": dict.fromkeys(scores, ""),
    }
    (path := folder / f"results_{stamp}.json").write_text(json.dumps(results | top))
    return path


def _line(task, number, right, padding):
    question, gold = f"What is item {number} of {task}?", number % 4
    replies = [["-1.0" if choice == (gold + 1 - right) % 4 else "-2.0", "False"] for choice in range(4)]
    return {
        "doc_id": number,
        "doc": {"question": question, "choices": list("ABCD"), "answer": gold},
        "target": str(gold),
        "arguments": {f"gen_args_{n}": {"arg_0": padding + question, "arg_1": f" {c}"} for n, c in enumerate("ABCD")},
        "resps": [[reply] for reply in replies],
        "filtered_resps": replies,
        "filter": "none",
        "acc": float(right),
    }
