"""Draws few-shot examples for our own tasks from the other problems of the set."""

import itertools
import re
from collections.abc import Sequence

from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.experiment.conditions import Example
from lm_eval_mless.experiment.problems.problem import Problem

# Matches GSM8K's calculator notes, as in "<<2*3=6>>", and its last line, as in "#### 6".
_GSM8K_MARKUP = re.compile(r"<<[^<>]*=[^<>]*>>|\n?#### .*\Z")


def draw_examples(problems: Sequence[Problem], asked: Problem, count: int, seed: int | None) -> list[Example]:
    """Draw `count` distinct problems other than the one being asked. A higher count begins with the same ones."""
    if count and count > (others := len({problem.problem for problem in problems}) - 1):
        raise ValueError(f"{count} examples were asked for, but the set has only {others} other problems.")
    drawn: dict[str, Problem] = {}
    for draw in itertools.count():
        if len(drawn) == count:
            break
        problem = problems[seed_from("example", seed, asked.problem_id, draw) % len(problems)]
        if problem.problem != asked.problem:
            drawn.setdefault(problem.problem, problem)
    return [Example(problem.problem, _solution_of(problem)) for problem in drawn.values()]


def _solution_of(problem: Problem) -> str:
    """The set's worked solution if it has one, ending in a box as the instruction asks."""
    answer = problem.columns.get("answer", "")
    worked = problem.columns.get("solution") or (answer if "####" in answer else "")
    worked = _GSM8K_MARKUP.sub("", worked.strip()).strip()
    if "\\boxed" in worked:
        return worked
    conclusion = f"The final answer is $\\boxed{{{problem.answer}}}$."
    return f"{worked}\n{conclusion}" if worked not in ("", problem.answer) else conclusion
