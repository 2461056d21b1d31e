"""Chooses a response's answer, without a look at the gold, in time linear in the response's length."""

import json
import re
from collections import deque
from dataclasses import dataclass
from typing import Literal

from lm_eval_mless.grading.extraction.assertion import asserted_value
from lm_eval_mless.grading.extraction.boxes import Boxes
from lm_eval_mless.grading.extraction.conclusion import CONCLUDES, RETRACTION, TOTAL, concluded_value, last_result
from lm_eval_mless.grading.extraction.endings import finished_part, looks_finished
from lm_eval_mless.grading.extraction.picks import closing_pick, ends_in_a_list_of_options, opening_pick
from lm_eval_mless.grading.extraction.question import answers_better, has_only_quoted_values
from lm_eval_mless.grading.extraction.sentences import digits_of, split_sentences, values_in
from lm_eval_mless.grading.extraction.statements import stated_answer
from lm_eval_mless.grading.extraction.trimming import before_next_problem, without_answers_in_asides
from lm_eval_mless.grading.rules import rewrite, rule
from lm_eval_mless.grading.thought import without_thought


@dataclass(frozen=True)
class Extraction:
    answer: str | None
    boxed: bool = False
    lack: Literal["cut_off", "unfinished_thought", "no_answer"] = "no_answer"
    """Why there is no answer, if there is none."""


def extract(response: str, cut_off: bool | None = None, thinking: bool = False, problem: str = "") -> Extraction:
    """Returns the last box, or else the last stated answer, or else what a finished response picks or concludes."""
    whole, ends_in_thought = without_thought(response.replace("\r\n", "\n"), thinking)
    text = before_next_problem(whole, problem)
    if len(text) < len(whole):
        cut_off = False  # Only what followed the answer can have been cut.
    text = without_answers_in_asides(with_json_answer_stated(text), problem)

    boxes = Boxes(text)
    if answer := boxes.answer:
        return Extraction(answer, boxed=True)
    stated = None if boxes.closed else stated_answer(finished_part(text) if cut_off else text, problem)
    if boxes.unfinished is not None and not (stated and boxes.unfinished and stated.startswith(boxes.unfinished)):
        return Extraction(None, lack="cut_off")
    if stated:
        return Extraction(stated)
    if ends_in_thought:
        return Extraction(None, lack="unfinished_thought")
    if cut_off:
        return Extraction(None, lack="cut_off")
    if ends_in_a_list_of_options(text):
        return Extraction(None)
    if picked := closing_pick(text, problem):
        return Extraction(picked)
    if cut_off is None and text.strip() and not looks_finished(text, problem):
        return Extraction(None, lack="cut_off")
    return Extraction(opening_pick(text, problem) or opening_value(text, problem) or concluded_value(text, problem))


_SETS_OUT = rule(
    r"(?i)\A\W*(?:to|first|let|we|if|given|since|step|initially|at first|there (?:was|were))\b|=",
    takes="At first sight it is 45.",
    leaves="The value is 45.",
)
_BOLD_PREDICATE = rule(r"\b(?:is|are|was|were) \*\*\W{0,2}\d", "It is **45**", "**Step 1**")
_ONLY_A_VALUE = rule(r"\A(?!\W*\d\d?[.)]\W*\Z)\W{0,3}\d[\d,./]*%?(?: [a-z]+)?[.*]*\Z", "**12 hens**", "1.")
_HEADS_AN_EXPLANATION = rule(r"(?i)\W*(?:explanation|reason(?:ing)?|here(?:'s| is) (?:why|how))\b", "Reason:", "So:")
_EXPLAINS = rule(r"(?i)\b(?:because|since)\b", "since it triples", "then it triples")
_TURNS = rule(r"(?i)\b(?:but|however|instead)\b", "But the roof adds 5.", "The roof adds 5.")
_LONGEST_RESPONSE = 2000


def opening_value(text: str, problem: str) -> str | None:
    """Returns the first sentence's value, if that sentence reads as the answer and the rest arrives at no other."""
    if len(text) > _LONGEST_RESPONSE or RETRACTION.search(text):
        return None
    sentences = split_sentences(text)
    rest = [sentence.text for sentence in sentences[1:] if values_in(sentence.text)]
    if not rest or any(CONCLUDES.search(one) or _TURNS.search(one) for one in rest) or TOTAL.search(rest[-1]):
        return None
    first, last = sentences[0].text, rest[-1]
    if _SETS_OUT.search(first) or has_only_quoted_values(first, problem) or answers_better(last, first, problem):
        return None
    value = asserted_value(first, problem=problem)
    if value is None:
        return None
    if "=" in text:
        # The working confirms the opening if it arrives at the same value, and the remark after it at none.
        is_confirmed = digits_of(value) == last_result(text) and answers_better(first, last, problem)
        return value if is_confirmed else None
    is_explained = _HEADS_AN_EXPLANATION.match(sentences[1].text) or (
        sentences[1].opens_paragraph and _EXPLAINS.search(last)
    )
    is_emphasised = _BOLD_PREDICATE.search(first) and not any("**" in one for one in rest)
    return value if is_explained or is_emphasised or _ONLY_A_VALUE.match(first) else None


_STRING = r'"(?:[^"\\\n]|\\.){0,400}+"'
_ITEM = rule(rf'{_STRING}|[^\s,"][^,"\n]*', '"a, b", 7', ", ")
_KEY = rule(rf"{_STRING}\s*:", '"unit":', '"unit",')
_ANSWER_FIELD = rule(
    r'[{,\n]\s{0,40}"(?i:(?:final[ _]?)?answer)"\s{0,9}:\s{0,40}'
    rf"(?:(?P<one>{_STRING}|-?\d[\d./eE+-]*|true|false|null)(?=\s{{0,40}}(?:,(?!\d)|[}}\n]))"
    r"|(?P<numbers>\[[-\d.,\s]{1,400}+\])"
    rf'|[\[{{](?P<several>(?:{_STRING}|[^\[\]{{}}"]){{1,400}}+)[\]}}])',
    takes='{"answer": [2, 7]}',
    leaves='{"answer": "7',
)
# A backslash that JSON would misread, as in "\frac" or "\nu", was meant for LaTeX and stays.
_UNESCAPE = rewrite(
    r'\\(?:[\\"/]|u[0-9a-fA-F]{4}|n(?![a-z]))',
    lambda escape: json.loads(f'"{escape[0]}"'),
    takes=r"\\frac\u03c0",
    gives=r"\fracπ",
    leaves=r"\frac",
)
_CLOSES_THE_OBJECT = rule(r'(?:["\]\n]|: ?[-\w.]+)[\s}]*\}\Z', '"7"}', r"\boxed{7}")


def with_json_answer_stated(text: str) -> str:
    """Rewrites the last `answer` field as a line "Answer: X".

    If the response ends with the object, only that line is left, since the other fields hold its reasoning.
    """
    fields = deque(_ANSWER_FIELD.finditer(text), maxlen=1)
    if not fields:
        return text
    field = fields[0]
    statement = f"\nAnswer: {_plain_text(field)}\n"
    if _CLOSES_THE_OBJECT.search(text.rstrip("` \n")[-20:]):
        return statement
    return text[: field.start()] + statement + text[field.end() :]


def _plain_text(field: re.Match[str]) -> str:
    """Returns a field's value. An object, or a list of strings, becomes a bare list."""
    if field["numbers"]:
        return field["numbers"]
    items = [item.strip() for item in _ITEM.findall(field["one"] or _KEY.sub("", field["several"]))]
    return ", ".join(_UNESCAPE(item[1:-1]) if item.startswith('"') else item for item in items)
