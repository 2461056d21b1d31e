"""Accuracies from Tables 1 and 2 of Shi et al. 2025 (arXiv:2510.01032), to show beside ours."""

import csv
import functools
from pathlib import Path

from lm_eval_mless.study.conditions import DEFAULT_LENGTH, Condition

from .entries import Entry


def published(entry: Entry) -> str:
    """Empty unless the paper reports this model, set and condition."""
    run, style = entry.run, entry.condition.style
    if entry.condition.is_baseline:
        condition = "arm" if entry.arm else "none"
    elif entry.condition == Condition("mless", DEFAULT_LENGTH, style=style) and not entry.arm:
        condition = "mless"
    else:
        return ""
    if any(run.model_args.get(adapter) for adapter in ("peft", "delta", "lora_local_path")):
        return ""
    rows = [row for row in _rows() if row["model"].lower() == run.model.lower() and entry.leaf.problem_set in row]
    figures = {(row["table"], row["condition"]): float(row[entry.leaf.problem_set]) for row in rows}
    texts = []
    for (table, name), figure in figures.items():
        if name == condition:
            gain = "" if name == "none" else f"{figure - figures[table, 'none']:+.1f}, "
            texts.append(f"{figure:.1f}% ({gain}Table {table})")
    return "; ".join(texts)


@functools.cache
def _rows() -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name("published.csv").read_text("utf-8").splitlines()))
