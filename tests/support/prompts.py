"""Builds a prompt without a task."""

from lm_eval_mless.experiment.prompts import Question, apply_condition
from lm_eval_mless.experiment.wordings import STYLES


def build_prompt(problem, problem_id, condition, instruction=None):
    """Build the prompt for a problem of our own tasks, by default with its style's instruction."""
    style = STYLES[condition.style]
    return apply_condition(Question(problem_id, problem, instruction or style.instruction, style.separator), condition)
