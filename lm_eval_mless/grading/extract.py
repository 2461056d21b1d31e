"""Chooses a response's answer, without a look at the gold, in time linear in the response's length."""

import itertools
import re
from dataclasses import dataclass
from typing import Literal

from lm_eval_mless.grading.boxes import Boxes
from lm_eval_mless.grading.closing import closing_value, looks_finished
from lm_eval_mless.grading.statements import stated_answer
from lm_eval_mless.grading.thought import without_thought

_HEADING = re.compile(
    r"^[ \t#*\[]{0,8}(?:(?:(?:next|new|another) )?(?:problem|question|exercise|Q)(?: ?#?\d{1,4}| statement)?"
    r"[ *]{0,3}(?:[:.\]]|$)|(?:human|user):|please reason step by step)",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_HEADINGS = 20
_UNFINISHED_TAIL = re.compile(r"(?s)(?:.*(?:\n|[.!?] ))?")


@dataclass(frozen=True)
class Extraction:
    answer: str | None
    boxed: bool = False
    lack: Literal["cut_off", "unfinished_thought", "no_answer"] = "no_answer"
    """Why there is no answer, if there is none."""


def extract(response: str, cut_off: bool | None = None, thinking: bool = False) -> Extraction:
    whole, ends_in_thought = without_thought(response.replace("\r\n", "\n"), thinking)
    text = before_next_problem(whole)
    if len(text) < len(whole):
        cut_off = False  # Only what followed the answer can have been cut.
    if (found := _explicit_answer(text, is_cut=bool(cut_off))) is not None:
        return found
    if ends_in_thought:
        return Extraction(None, lack="unfinished_thought")
    if cut_off or (cut_off is None and text.strip() and not looks_finished(text)):
        return Extraction(None, lack="cut_off")
    return Extraction(closing_value(text))


def before_next_problem(text: str) -> str:
    """Until an answer has been given, a heading such as `Problem:` only restates the task."""
    for heading in itertools.islice(_HEADING.finditer(text), _MAX_HEADINGS):
        before = text[: heading.start()]
        explicit = _explicit_answer(before, is_cut=False)
        if (explicit and explicit.answer) or closing_value(before, needs_connective=True):
            return before
    return text


def _explicit_answer(text: str, is_cut: bool) -> Extraction | None:
    boxes = Boxes(text)
    if answer := boxes.answer:
        return Extraction(answer, boxed=True)
    if is_cut:  # "The answer is 7" may have been going to be 72.
        finished = _UNFINISHED_TAIL.match(text + " ")
        text = finished[0] if finished else ""
    stated = None if boxes.closed else stated_answer(text)
    if boxes.unfinished is not None and not (stated and boxes.unfinished and stated.startswith(boxes.unfinished)):
        return Extraction(None, lack="cut_off")
    return Extraction(stated) if stated else None
