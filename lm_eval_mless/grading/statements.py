"""Finds an answer that is stated in words, as in "Final answer: X" or "the answer is X", or in an `<answer>` tag."""

import re

from lm_eval_mless.grading.closing import last_result
from lm_eval_mless.grading.sentences import MATH, asserted_value, masked, values_in

_CUE = re.compile(
    r"(?P<label>(?:\bfinal answer|(?:^|(?<=[.!] ))[#*_> ]{0,6}answer|\"answer)[*_\" ]{0,3}[:：=]|<answer>"
    r"|^#### (?=-?\$?[\d,.]{1,30}$)"
    # A heading that is only "Final answer". "Step 5: Find the final answer" announces more working.
    r"|^[#* ]{0,6}(?:step \d{1,3}[:.* ]{1,4})?(?:final )?answer[* ]{0,3}$)"
    r"|\b(?:the|my|our|final|correct) answer(?: to (?:the|this) (?:problem|question))? is\b"
    r"(?: (?:therefore|thus|then|indeed|simply|just|equal to)\b,?)?[* ]{0,3}:?",
    re.IGNORECASE | re.MULTILINE,
)
_DOUBT_BEFORE = re.compile(r"\b(?:if|whether|maybe|perhaps|suppose|assume|assuming|think|thought)(?: that)? \Z", re.I)
_SENTENCE_END = re.compile(r"\n|\.(?=\s|$|\*)|</answer>")
_CLAUSE_END = re.compile(
    r"[,;]? (?:because|since|which|as|so|when|where|(?:and |but )?not|rather than|instead of)\b"
    r"|, and (?=[A-Za-z]{2}|I )| \((?=[a-z]{3})(?!or\b|maybe)|; (?=[a-z]{2})"
)
_PROSE_WORD = re.compile(r"(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|cot|log|exp|ln\b|pi\b|and\b|or\b)[A-Za-z]{2,}")
_PLACEHOLDER = re.compile(r"<[a-z_ ]+>|\[[a-z_ ]{4,}\]|\\boxed\{+\s*\}+|\.\.\.|_+", re.IGNORECASE)
# As in "24 ways| to seat 4 people".
_AFTER_A_COUNT = re.compile(
    r"[$\d,.%]+(?: (?!or\b|and\b)[a-z]{3,}){0,3}(?= (?:to|that|for|in|on|with|from|of|after|are|were|will) )"
)
_NOT_AN_ANSWER = re.compile(
    r"(?:in)?correct|right|wrong|unknown|unclear|obvious|simple|as follows|(?:an?|the|in|given|not) .*|below",
    re.IGNORECASE,
)
_NAME_AT_THE_END = re.compile(r" (?:is|are) (?:an? )?\**([A-Za-z]+)\**\Z")
_MAX_STATEMENT_CHARACTERS = 400
_MAX_CUES = 50


def stated_answer(text: str) -> str | None:
    for cue in reversed(list(_CUE.finditer(text))[-_MAX_CUES:]):
        if _DOUBT_BEFORE.search(text[max(0, cue.start() - 20) : cue.start()]):
            continue
        sentence = _first_sentence(text[cue.end() : cue.end() + _MAX_STATEMENT_CHARACTERS])
        if _PLACEHOLDER.fullmatch(sentence.strip("$")):
            continue
        if answer := _answer_of(sentence, is_labelled=cue["label"] is not None, working=text[: cue.start()]):
            return answer
    return None


def _first_sentence(text: str) -> str:
    text = re.sub(r"\A[ \t*]*\n\s*[-•] ", "", text).lstrip(" \t\r\n*_:#")  # A bullet is no minus sign.
    end = _SENTENCE_END.search(masked(text))
    return text[: end.start() if end else None].strip(" \r*,")


def _answer_of(sentence: str, is_labelled: bool, working: str) -> str | None:
    prose = masked(sentence)
    first_word = _PROSE_WORD.search(prose)
    if not first_word or re.search(r"[\d\\]", prose[: first_word.start()]):
        count = _AFTER_A_COUNT.match(prose) if " or " not in prose else None
        clause = _CLAUSE_END.search(prose)
        return _without_delimiters(sentence[: count.end() if count else clause.start() if clause else None])
    if _NOT_AN_ANSWER.fullmatch(sentence) and not is_labelled:
        return None
    if len(sentence.split()) == 1:
        return _without_delimiters(sentence)
    if not is_labelled:
        return None
    if values_in(sentence):
        # A sentence that asserts no value is still this response's answer, and a wrong one.
        return asserted_value(sentence, last_result(working)) or sentence
    name = _NAME_AT_THE_END.search(sentence)
    return name[1] if name else sentence


def _without_delimiters(text: str) -> str | None:
    text = MATH.sub(lambda math: next(filter(None, math.groups())), text).replace("**", "")
    return text.strip().strip('"').rstrip(".,") if re.search(r"\w", text) else None
