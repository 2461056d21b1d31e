"""Turns a question into the prompt of a condition, and keeps the places of its parts.

Fillers, templates and `any_mless` all go through `apply_condition`.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lm_eval_mless.common.digest import seed_from
from lm_eval_mless.experiment.conditions import FILLERS, Condition
from lm_eval_mless.experiment.templates import INSTRUCTION, PROBLEM, columns_in, parse_template

PROMPT_VERSION = 1
"""Rises whenever some settings would give another prompt."""

Span = tuple[int, int]
NOWHERE = (0, 0)


@dataclass(frozen=True)
class Question:
    """What is asked, before any condition changes it."""

    problem_id: str
    problem: str
    instruction: str = ""
    separator: str = "\n"
    cue_length: int = 0
    """How many characters at the end of `problem` only call for the answer, as a last line `Answer:` does."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The problem's cell in each column of its set, for templates. A cell that it lacks is empty."""

    @property
    def head(self) -> str:
        return self.instruction + self.separator if self.instruction else ""


@dataclass(frozen=True)
class Prompt:
    """What a condition makes of a question. Its spans are half-open ranges of characters in `text + prefill`.

    A condition that does more than add one stretch of text has no `filler` and no `inserted`.
    """

    text: str
    """The user's turn, before any chat template."""
    question: Span
    """The problem, with anything that is inserted into it. Empty if a template shows another text in its place."""
    filler: Span = NOWHERE
    inserted: Span = NOWHERE
    """The filler with its added separator: without these characters, the prompt is the baseline's."""
    prefill: str = ""
    """What the model's own turn is made to start with."""

    @property
    def spans(self) -> dict[str, list[int]]:
        return {"question": list(self.question), "filler": list(self.filler), "inserted": list(self.inserted)}


def apply_condition(question: Question, condition: Condition) -> Prompt:
    """Build the user's turn and the prefill. The condition's system prompt and examples go before them."""
    plain = Prompt(question.head + question.problem, (len(question.head), len(question.head + question.problem)))
    if condition.is_baseline:
        return plain
    if condition.kind != "template":
        return _with_filler(question, condition)
    prompt = _from_template(question, condition) if condition.text else plain
    if condition.system is not None or condition.examples is not None or (condition.prefill and prompt != plain):
        return Prompt(prompt.text, prompt.question, prefill=condition.prefill)
    if condition.prefill:
        return replace(prompt, prefill=condition.prefill, **_spans_of(condition.prefill, start=len(prompt.text)))
    return prompt


def _with_filler(question: Question, condition: Condition) -> Prompt:
    plain = question.head + question.problem
    start, end = len(question.head), len(plain)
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
    """The filler itself, without the separator that goes with it."""
    filler = FILLERS.get(condition.kind)
    if filler and filler.words:
        return " ".join(filler.words(condition.length, problem_id, condition.seed))
    return " ".join([filler.unit if filler else condition.text] * condition.length)


def common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of the longest start that both have."""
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


def _from_template(question: Question, condition: Condition) -> Prompt:
    parts = parse_template(condition.text, frozenset(question.columns))
    values = {INSTRUCTION: question.instruction, PROBLEM: question.problem}
    for column in columns_in(parts):
        values[f"{{{column}}}"] = question.columns[column]
        if not question.columns[column].strip():
            raise ValueError(
                f"The template `{condition.template_name}` uses {{{column}}}, but that cell is missing or empty in "
                f"the problem {question.problem_id!r}."
            )
    filled = [values.get(part, part) for part in parts]
    text, offsets = "".join(filled), [0, *itertools.accumulate(map(len, filled))]
    if PROBLEM not in parts:
        return Prompt(text, question=NOWHERE)

    # Matched from the end first, so that of a repeated problem the last is the one being asked.
    plain = [INSTRUCTION, *question.separator, PROBLEM] if question.instruction else [PROBLEM]
    suffix = common_length(plain[::-1], parts[::-1])
    prefix = common_length(plain[: len(plain) - suffix], parts)
    is_one_insertion = prefix + suffix == len(plain) < len(parts)
    last_problem = max(index for index, part in enumerate(parts) if part == PROBLEM)
    asked = len(plain) - 1 if is_one_insertion and not suffix else last_problem
    start, end = offsets[prefix], offsets[len(parts) - suffix]
    return Prompt(
        text, (offsets[asked], offsets[asked + 1]), **_spans_of(text[start:end], start) if is_one_insertion else {}
    )


def _spans_of(added: str, start: int) -> dict[str, Any]:
    """The spans of text that was added at `start`. Its filler is what remains without the white space around it."""
    filler_start = start + len(added) - len(added.lstrip())
    return {"filler": (filler_start, filler_start + len(added.strip())), "inserted": (start, start + len(added))}


# Matches a short last line such as "\nAnswer:".
_SHORT_LABEL = re.compile(r"\n+[^\n]{1,30}[:：]\s*\Z")
# These could be a part of one question, so they count only where all the task's questions end in them.
_SHARED_CUES = (
    re.compile(r"\n+(?:A|Answer|Solution)[:：]\s*[^\n]*\s*\Z"),  # "\nA:\nLet's think step by step."
    re.compile(r"\n+(?![B-J][:：])[^\n:：]{1,30}[:：][^\n]*\s*\Z"),  # "\nRéponse : Réfléchissons.", but no option
    re.compile(r"\n+(?:\[[^\n\]]+\]|```\w*|<[^\n>]+>|Let's [^\n]*)\s*\Z"),  # "\n[BEGIN]\n"
    re.compile(r"\n+[^\n]*[:：]\s*\Z"),  # "\nGive the letter of the right option, and nothing else:"
    re.compile(r" +(?:A|Answer)[:：]\s*\Z"),  # " Answer:" on the question's own line
)


def shared_ending(questions: Sequence[str]) -> str:
    """The longest text with which all these questions end."""
    length = min(common_length(questions[0][::-1], other[::-1]) for other in questions)
    return questions[0][len(questions[0]) - length :]


def cue_length(question: str, ending: str = "") -> int:
    """The length of the question's cue, with the line breaks before it. `ending` is its task's `shared_ending`."""
    shared = (pattern.search(ending) for pattern in _SHARED_CUES if question.endswith(ending))
    cue = _SHORT_LABEL.search(question) or next(filter(None, shared), None)
    return len(cue[0]) if cue else 0
