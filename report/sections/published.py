"""Accuracies from Tables 1 and 2 of Shi et al. 2025 (arXiv:2510.01032), to show beside ours.

Its "AIME 2024" is left out: that file holds the 90 problems of 2022 to 2024, and `aime24_mless` 30.
"""

import csv
import functools
from dataclasses import dataclass
from pathlib import Path

from lm_eval_mless.experiment.conditions import DEFAULT_LENGTH, Condition
from lm_eval_mless.results.run import Result


@dataclass(frozen=True)
class Published:
    table: int
    """The paper's."""
    percent: float
    gain: float | None


def published(result: Result) -> list[Published]:
    """Look up what the paper reports for this model, problem set and condition, if anything."""
    run, applied = result.run, result.intervention
    if result.condition.is_baseline:
        condition = applied.name if applied else "none"
    elif result.condition == Condition("mless", DEFAULT_LENGTH, style=result.condition.style) and not applied:
        condition = "mless"
    else:
        return []
    if (
        result.is_whole_run
        or not result.is_graded
        or any(run.model_args.get(key) for key in ("peft", "delta", "lora_local_path"))
    ):
        return []
    key = run.model.lower(), result.experiment.problem_set
    rows = [row for row in _rows() if (row["model"].lower(), row["problem_set"]) == key]
    figures = {(int(row["table"]), row["condition"]): float(row["percent"]) for row in rows}
    return [
        Published(table, figure, None if name == "none" else figure - figures[table, "none"])
        for (table, name), figure in figures.items()
        if name == condition
    ]


@functools.cache
def _rows() -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name("published.csv").read_text("utf-8").splitlines()))
