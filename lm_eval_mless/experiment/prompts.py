"""Applies a condition to a question, whoever wrote it, and keeps the places of the parts."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lm_eval_mless.digest import seed_from
from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.experiment.fillers import FILLERS
from lm_eval_mless.experiment.templates import INSTRUCTION, PROBLEM, parse_template
from lm_eval_mless.experiment.wordings import STYLES

PROMPT_VERSION = 1
"""Rises whenever some settings would give another prompt."""

Span = tuple[int, int]
NOWHERE = (0, 0)

_CUE = re.compile(r"\n+[^\n]{1,30}[:：] ?\Z")


@dataclass(frozen=True)
class Question:
    """A prompt before any condition."""

    problem_id: str
    problem: str
    instruction: str = ""
    separator: str = "\n"
    cue_length: int = 0
    """Of the end of `problem` that only calls for the answer, as a last line `Answer:` does."""

    @classmethod
    def of_another_task(cls, problem_id: str, text: str) -> "Question":
        cue = _CUE.search(text)
        return cls(problem_id, text, cue_length=len(cue[0]) if cue else 0)

    @property
    def head(self) -> str:
        return self.instruction + self.separator if self.instruction else ""


@dataclass(frozen=True)
class Prompt:
    """Spans are half-open ranges of characters in `text + prefill`."""

    text: str
    """The user's turn, before any chat template."""
    question: Span
    """The problem; it surrounds what is inserted into it."""
    filler: Span = NOWHERE
    inserted: Span = NOWHERE
    """The filler with its added separator: without these characters, the prompt is the baseline's."""
    prefill: str = ""
    """What the model's own turn is made to start with."""

    @property
    def spans(self) -> dict[str, list[int]]:
        return {"question": list(self.question), "filler": list(self.filler), "inserted": list(self.inserted)}


def build_prompt(problem: str, problem_id: str, condition: Condition, instruction: str | None = None) -> Prompt:
    """For a problem of our own tasks; by default with its style's instruction."""
    style = STYLES[condition.style]
    return apply_condition(Question(problem_id, problem, instruction or style.instruction, style.separator), condition)


def apply_condition(question: Question, condition: Condition) -> Prompt:
    plain = question.head + question.problem
    start, end = len(question.head), len(plain)
    if condition.is_baseline:
        return Prompt(plain, question=(start, end))
    if condition.kind == "template":
        return _from_template(question, condition.text)

    at, before, after = _place(question, condition)
    filler = filler_text(condition, question.problem_id)
    insertion = before + filler + after
    filler_start = at + len(before)
    spans = {"filler": (filler_start, filler_start + len(filler)), "inserted": (at, at + len(insertion))}
    if condition.position == "answer":
        return Prompt(plain, question=(start, end), prefill=insertion, **spans)
    if at < end:
        end += len(insertion)
    if at <= start:
        start += len(insertion)
    return Prompt(plain[:at] + insertion + plain[at:], (start, end), spans["filler"], spans["inserted"])


def filler_text(condition: Condition, problem_id: str) -> str:
    filler = FILLERS.get(condition.kind)
    if filler and filler.words:
        return " ".join(filler.words(condition.length, problem_id, condition.seed))
    return " ".join([filler.unit if filler else condition.text] * condition.length)


def common_length(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(first), len(second)))


def _place(question: Question, condition: Condition) -> tuple[int, str, str]:
    """Where in the plain prompt the filler goes, and what comes before and after it."""
    head, asking = len(question.head), question.problem[: len(question.problem) - question.cue_length]
    match condition.position:
        case "start":
            return 0, "", question.separator
        case "between":
            return head, "", question.separator
        case "end":
            return head + len(asking), question.separator, ""
        case "inside":
            # The end of a word that another follows; a problem of one word has only its own end.
            ends = [gap.start() for gap in re.finditer(r"(?<=\S)\s+(?=\S)", asking)] or [len(asking)]
            return head + ends[seed_from(condition.seed, question.problem_id) % len(ends)], " ", ""
        case _:
            return head + len(question.problem), "", question.separator


def _from_template(question: Question, template: str) -> Prompt:
    parts = parse_template(template)
    filled = [{INSTRUCTION: question.instruction, PROBLEM: question.problem}.get(part, part) for part in parts]
    offsets = [0, *itertools.accumulate(map(len, filled))]
    text = "".join(filled)

    # Matched from the end first, so that of a repeated problem the last is the one being asked.
    plain = [INSTRUCTION, *question.separator, PROBLEM] if question.instruction else [PROBLEM]
    suffix = common_length(plain[::-1], parts[::-1])
    prefix = common_length(plain[: len(plain) - suffix], parts)
    is_one_insertion = prefix + suffix == len(plain) < len(parts)
    if is_one_insertion and not suffix:
        asked = len(plain) - 1
    else:
        asked = max(index for index, part in enumerate(parts) if part == PROBLEM)
    span = offsets[asked], offsets[asked + 1]
    if not is_one_insertion:
        return Prompt(text, question=span)
    start, end = offsets[prefix], offsets[len(parts) - suffix]
    added = text[start:end]
    filler_start = end - len(added.lstrip())
    return Prompt(text, span, filler=(filler_start, filler_start + len(added.strip())), inserted=(start, end))
