r"""Grades a response against a gold answer.

>>> grade(r"Half of it is $\boxed{0.5}$.", r"\frac12")
Grade(correct=True, answer='0.5')
"""

from dataclasses import dataclass

from lm_eval_mless.grading.compare import equivalent
from lm_eval_mless.grading.extract import extract_answer


@dataclass(frozen=True)
class Grade:
    correct: bool
    answer: str | None
    """As the response wrote it; None if it gave none."""


def grade(response: str, gold: str) -> Grade:
    """Safe in any thread. A comparison that takes too long counts as wrong and is logged."""
    answer = extract_answer(response)
    return Grade(answer is not None and equivalent(answer, str(gold)), answer)
