"""Grades a response in the light of its prompt, which may have opened a thought or begun the answer."""

from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.grading import Grade, grade
from lm_eval_mless.grading.thought import opens_thought, without_thought


def starts_inside_thought(context: object, prefill: str) -> bool:
    """Whether the model's first token is thought. `context` is what the backend got, and ends in the prefill."""
    is_opened = isinstance(context, str) and opens_thought(context.removesuffix(prefill))
    return without_thought(prefill, thinking=is_opened)[1]


def grade_response(
    response: str, gold: str, problem: str, condition: Condition, cut_off: bool | None, thinking: bool
) -> Grade:
    r"""Grade a response as the continuation of its template's prefill, so that `42}` after `\boxed{` is an answer.

    An answer that the prefill gives by itself is not the model's, and filler is never graded.
    """
    begun = "" if thinking else without_thought(condition.prefill, thinking=False)[0]
    if begun.strip():
        whole = grade(begun + response, gold, cut_off, problem=problem)
        if whole.answer != grade(begun, gold, cut_off=False).answer:
            return whole
    return grade(response, gold, cut_off, thinking, problem)
