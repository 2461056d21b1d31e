"""What it would take to settle each comparison that is still open."""

import json
import math
import shlex
from collections.abc import Iterator
from typing import Any

from lm_eval_mless.experiment.settings import DEFAULTS
from lm_eval_mless.experiment.wordings import MAX_WORDINGS

from ..analysis import Analysis
from ..analysis.comparisons import Comparison
from ..analysis.planning import Plan
from ..analysis.studies import Study
from .blocks import Passage, Section, by_model
from .wording import margin_of, name_of

_HELP = (
    "For each open comparison: the run that would find an effect as large as the margin four times in five, with the "
    "comparison declared primary. Repeat the run's command with this --metadata."
)
_KEPT_SETTINGS = ("base_task", "metric", "problems", "columns")


def section(analysis: Analysis) -> Section:
    return Section("plan", "Plan", _HELP, by_model(analysis, _plans), in_terminal=True)


def _plans(study: Study) -> Iterator[Passage]:
    for comparison in study.comparisons:
        if comparison.judgement.is_open and (plan := comparison.plan):
            advice, wordings = _advice(comparison, plan)
            title = f"{name_of(comparison.result)}, to {margin_of(comparison.judgement)}: {advice}."
            metadata = json.dumps(planned_settings(comparison, wordings))
            yield Passage(title, f"--metadata {shlex.quote(metadata)}", is_code=True)


def _advice(comparison: Comparison, plan: Plan) -> tuple[str, int]:
    """With the number of wordings for the command."""
    info, n = comparison.result.task.info, comparison.treated.n
    # Where the formula asks for no more than was run, this run was unlucky, and only a larger one can tell.
    problems = f"{max(plan.problems, math.ceil(1.5 * n)) if info.wordings == 1 else plan.problems:,} problems"
    if info.is_wrapped:
        return problems, 1
    if info.wordings == 1 and plan.fewest_wordings <= MAX_WORDINGS:
        return f"{problems}, or at least {plan.fewest_wordings} wordings of these {n}", plan.fewest_wordings
    if plan.wordings is None or plan.wordings > MAX_WORDINGS or info.wordings == MAX_WORDINGS:
        return f"{problems}; even {MAX_WORDINGS} wordings of these {n} would not do", 1
    wordings = plan.wordings if plan.wordings > info.wordings else min(math.ceil(1.5 * info.wordings), MAX_WORDINGS)
    return f"{wordings} wordings of these {n} problems, or {problems} in one", wordings


def planned_settings(comparison: Comparison, wordings: int) -> dict[str, Any]:
    task, condition = comparison.result.task, comparison.result.condition
    settings = {key: task.info.settings[key] for key in _KEPT_SETTINGS if key in task.info.settings}
    settings |= {
        "filler": [] if condition.text or condition.is_baseline else [condition.kind],
        "filler_text": condition.text if condition.kind == "text" else [],
        "templates": {condition.template_name: condition.text} if condition.template_name else {},
        "filler_length": condition.length or DEFAULTS["filler_length"],
        "filler_position": condition.position,
        "filler_seed": condition.seed or task.info.wording_seed,
        "prompt_style": condition.style,
        "repeats": 1 if task.info.is_wrapped else task.repeats,
        "wordings": wordings,
        "primary": condition.template_name or condition.name,
        "margin": round(100 * (comparison.judgement.margin or 0), 6),
    }
    return {key: value for key, value in settings.items() if value != DEFAULTS[key]}
