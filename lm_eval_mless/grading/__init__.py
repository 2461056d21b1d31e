r"""Grades a response against a gold answer. docs/method.md has the rules.

>>> grade(r"Half of it is $\boxed{0.5}$.", r"\frac12")
Grade(correct=True, answer='0.5', reason='right', boxed=True)
"""

from dataclasses import dataclass
from typing import Literal

from lm_eval_mless.grading.extract import extract
from lm_eval_mless.grading.isolation import equals_gold

GRADER_VERSION = 2
"""Rises whenever some response would get another grade."""

Reason = Literal["right", "wrong", "cut_off", "unfinished_thought", "no_answer", "undecided"]


@dataclass(frozen=True)
class Grade:
    correct: bool
    answer: str | None
    """As the response wrote it; None if it gave none."""
    reason: Reason
    boxed: bool = False
    """Whether the answer stood in a box."""


def grade(
    response: str, gold: str, cut_off: bool | None = None, thinking: bool = False, problem: str | None = None
) -> Grade:
    """Grades a response against the gold answer. It is safe to call from any thread.

    `cut_off` says whether the response ran into its token budget; with None, its text has to tell.
    `thinking` says that the chat template had already opened a thought.
    `problem` is the question that the response answers.
    """
    found = extract(response, cut_off, thinking)
    if found.answer is None:
        return Grade(correct=False, answer=None, reason=found.lack)
    is_equal = equals_gold(found.answer, str(gold))
    reason: Reason = "undecided" if is_equal is None else "right" if is_equal else "wrong"
    return Grade(correct=bool(is_equal), answer=found.answer, reason=reason, boxed=found.boxed)
