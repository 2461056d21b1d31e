"""A problem and a condition give a prompt, and the places of its parts."""

import functools
import re
from dataclasses import dataclass
from importlib import resources

from lm_eval_mless.digest import seed_from
from lm_eval_mless.study.conditions import UNITS, Condition

INSTRUCTIONS = {
    "lines": r"Please reason step by step, and put your final answer within \boxed{}.",
    "paper": r"Please reason step by step and put your final answer within \boxed{{}}.",
}
SEPARATORS = {"lines": "\n", "paper": ""}

Span = tuple[int, int]


@dataclass(frozen=True)
class Prompt:
    """The user's turn, before any chat template. Spans are half-open ranges of characters."""

    text: str
    question: Span
    """The problem; at position `inside` it surrounds `inserted`."""
    filler: Span
    inserted: Span
    """The filler with its added separator: without these characters, the text is the baseline's."""


def build_prompt(problem: str, problem_id: str, condition: Condition) -> Prompt:
    separator = SEPARATORS[condition.style]
    head = INSTRUCTIONS[condition.style] + separator
    plain = head + problem
    if condition.is_baseline:
        return Prompt(plain, (len(head), len(plain)), (0, 0), (0, 0))

    match condition.position:
        case "start":
            at, before, after = 0, "", separator
        case "between":
            at, before, after = len(head), "", separator
        case "end":
            at, before, after = len(plain), separator, ""
        case _:
            at, before, after = len(head) + _word_boundary(problem, problem_id, condition.seed), " ", ""

    filler = filler_text(condition, problem_id)
    insertion = before + filler + after
    question_start = len(head) + len(insertion) * (at <= len(head))
    question_end = len(plain) + len(insertion) * (at < len(plain))
    return Prompt(
        text=plain[:at] + insertion + plain[at:],
        question=(question_start, question_end),
        filler=(at + len(before), at + len(before) + len(filler)),
        inserted=(at, at + len(insertion)),
    )


def filler_text(condition: Condition, problem_id: str) -> str:
    if condition.kind == "random":
        return " ".join(_random_words(condition.length, problem_id, condition.seed))
    return " ".join([UNITS.get(condition.kind, condition.text)] * condition.length)


def _random_words(count: int, problem_id: str, seed: int) -> list[str]:
    # Ordered by hash, because `random.shuffle` may change between Python versions.
    order = sorted(sentence_pool(), key=lambda sentence: seed_from(seed, problem_id, sentence))
    words = " ".join(order).split()
    return [words[index % len(words)] for index in range(count)]


def _word_boundary(problem: str, problem_id: str, seed: int) -> int:
    """The end of a word that another follows; a problem of one word has only its own end."""
    ends = [gap.start() for gap in re.finditer(r"(?<=\S)\s+(?=\S)", problem)] or [len(problem)]
    return ends[seed_from(seed, problem_id) % len(ends)]


@functools.cache
def sentence_pool() -> list[str]:
    return (resources.files("lm_eval_mless.tasks") / "sentences.txt").read_text("utf-8").splitlines()
