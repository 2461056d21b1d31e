"""Removes what follows a response's answer and could be taken for it: another problem, a check or a "what if"."""

import itertools
import re

from lm_eval_mless.grading.extraction.boxes import Boxes
from lm_eval_mless.grading.extraction.conclusion import CHECK, RETRACTION, WHAT_IF, concluded_value
from lm_eval_mless.grading.extraction.statements import CUE, stated_answer
from lm_eval_mless.grading.rules import rule, words

_HEADING = rule(
    rf"(?im)^[ \t#*\[]{{0,8}}(?:(?:{words('question')}|Q(?=\d))(?: ?#?\d{{1,4}}| statement)?[ *]{{0,3}}(?:[:：.\]]|$)"
    r"|(?:human|user):|please reason step by step"
    r"|[^\n]{0,30}\b(?:try|solve|here is|here's) (?:another|a similar|a new) (?:problem|question|example|one)\b)",
    takes="### Exercise 2",
    leaves="Problems arise",
)
_QUESTION_OR_ORDER = rule(
    r"[?？؟]|(?:(?<=\n)|(?<=\. ))(?:Find|Compute|Calculate|Solve|Evaluate|Determine|Simplify) ", "Why?", "We find 3."
)
_ASKS = rule(words("asks"), "How many are left?", "Is that right?")
_SENTENCE_START = rule(r"(?<=\n)|(?<=[.!] )|(?<=[。！।])", "It is 3. Next", "It is 3.5")
_OWN_WORKING = rule(
    r"(?im)(?:^|[.!] )\W*(?:but|however|hmm+|step|schritt|paso|étape|шаг|part|check|let['’]s|let me)\b"
    r"|\b(?:again|sure|really|wrong|mean)\b"
    r"|\b(?:did|have|am|should|was) I\b|\?\s*(?:no|yes|I)\b|^\d+[.)] ",
    takes="But how many did I count?",
    leaves="I have 5, but 1 breaks. How many are left?",
)
_ANSWER_MARK = rule(
    rf"\\boxed|{words('answer')}|{words('answer_is')}|####|(?<![a-z] ){words('therefore')}", "So 3.", "It is 3."
)
_DIGITS = rule(r"\d+", "12", "twelve")
_ANSWER_IN_A_SENTENCE = rule(
    rf"(?m)(?<![^\n 。])(?:^|(?<=[.!] )|(?<=。))[ *(]{{0,4}}(?:{words('what_if')}|{words('check')}|{words('note')})"
    r"(?:[^\n.。]|\.(?=\S)){0,300}+[.。]?(?: Then (?:[^\n.]|\.(?=\S)){0,300}+\.?)?",
    takes=r"If it were 5, we would get \boxed{9}.",
    leaves=r"We get \boxed{9}.",
)
_MAX_TRIES = 20
_NEARBY = 400
_LONGEST_AFTERWORD = 800


def before_next_problem(text: str) -> str:
    """Returns the text up to where the response, having given its answer, goes on to another problem."""
    for heading in itertools.islice(_HEADING.finditer(text), _MAX_TRIES):
        # Until an answer has been given, a heading such as `Problem:` only restates the task.
        if _has_answer(before := text[: heading.start()]) or concluded_value(before, needs_connective=True):
            text = before
            break
    for question in itertools.islice(_QUESTION_OR_ORDER.finditer(text), _MAX_TRIES):
        if (start := _start_of_new_problem(text, question)) is not None:
            return text[:start]
    return text


def _start_of_new_problem(text: str, question: re.Match[str]) -> int | None:
    """Tells a new problem without a heading from a question that the response asks on its way, or in doubt."""
    window = max(0, question.start() - _NEARBY)
    marks = [mark.end() for mark in _ANSWER_MARK.finditer(text, window, question.start())]
    gap = _SENTENCE_START.search(text, marks[-1] + 1, question.end()) if marks else None
    if gap is None:
        return None
    start = max(gap.start(), text.rfind("\n", window, question.start()) + 1)
    before, asked = text[:start], text[start : question.end()]
    is_order = question[0].endswith(" ")
    if not (is_order or _ASKS.search(asked)) or _OWN_WORKING.search(text[gap.start() : question.end() + 5]):
        return None
    if RETRACTION.search(text, gap.start(), question.end() + _NEARBY):
        return None
    is_stated = stated_answer(before[window:])
    if is_stated and "final" in before[window:].lower():
        return start
    # Working that proceeds by questions also has results on its way, but it brings no facts of its own.
    if is_order or any(mark in before[window:] for mark in "?？"):
        return None
    numbers, earlier = set(_DIGITS.findall(asked)), set(_DIGITS.findall(before))
    if is_stated or (numbers - earlier and Boxes(before[window:]).answer):
        return start
    stands_alone = _SENTENCE_START.search(asked, 1) or WHAT_IF.match(asked) or numbers.isdisjoint(earlier)
    is_new = numbers - earlier and stands_alone and before.endswith("\n")
    return start if is_new and concluded_value(before, needs_connective=True) else None


def without_answers_in_asides(text: str) -> str:
    """Removes each check, note or "what if" that follows an answer, and boxes or states a value of its own."""
    candidates = _ANSWER_IN_A_SENTENCE.finditer(text, max(0, len(text) - _LONGEST_AFTERWORD))
    asides = [found for found in candidates if "\\boxed" in found[0] or CUE.search(found[0])]
    for aside in reversed(asides[-_MAX_TRIES:]):
        is_check = CHECK.match(aside[0]) and r"= \boxed" in aside[0] and not _OWN_WORKING.search(aside[0], 8)
        is_aside = WHAT_IF.match(aside[0]) or (is_check and not CUE.search(aside[0]))
        is_correction = RETRACTION.search(text, max(0, aside.start() - _NEARBY), aside.end())
        if is_aside and not is_correction and _has_answer(text[: aside.start()]):
            text = text[: aside.start()] + text[aside.end() :]
    return text


def _has_answer(text: str) -> bool:
    return bool(Boxes(text).answer or stated_answer(text))
