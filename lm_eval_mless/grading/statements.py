"""Finds an answer that is stated in words: "Final answer: X" or "the answer is X"."""

import re

_CUE = re.compile(
    r"(?P<label>(?:\bfinal answer|(?:^|(?<=[.!] ))[#* ]{0,6}answer)[* ]{0,3}[:：=]"
    # A heading that is only "Final answer". "Step 5: Find the final answer" announces more working.
    r"|^[#* ]{0,6}(?:step \d{1,3}[:.* ]{1,4})?(?:final )?answer[* ]{0,3}$)"
    r"|\b(?:the|my|our|final|correct) answer(?: to (?:the|this) (?:problem|question))? is\b"
    r"(?: (?:therefore|thus|then|indeed|simply|just|equal to)\b,?)?[* ]{0,3}:?",
    re.IGNORECASE | re.MULTILINE,
)
_MATH = re.compile(r"\$\$(.+?)\$\$|(?<!\\)\$((?:\\.|[^$\\\n])+)\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_SENTENCE_END = re.compile(
    r"\n|\.(?=\s|$|\*)|[,;]? (?:because|since|which|as|so|when|where)\b"
    r"|, and (?=[A-Za-z]{2}|I )| \((?=[a-z]{3})|; (?=[a-z]{2})"
)
_PROSE_WORD = re.compile(r"(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|cot|log|pi\b|and\b|or\b)[A-Za-z]{2,}")
_NUMBER = re.compile(r"(?<![\w.])-?\$?\d+(?:[,./]\d+)*%?")
_NEGATION = re.compile(r"\b(?:not|no|never|cannot)\b|n't", re.IGNORECASE)
_BOUND = re.compile(r"\b(?:than|least|most|either|between|if)\b", re.IGNORECASE)
_VERB = re.compile(r" (?:is|are|equals|be)(?: equal to)?:? ")
# As in "24 ways| to seat 4 people".
_AFTER_A_COUNT = re.compile(r"[\d,.]+(?: (?!or\b|and\b)[a-z]{3,}){1,2}(?= (?:to|that|for|in|on|with|from) )")
_NOT_AN_ANSWER = re.compile(
    r"(?:in)?correct|right|wrong|unknown|unclear|obvious|simple|as follows|(?:an?|the|in|given) .*|below",
    re.IGNORECASE,
)
_MAX_STATEMENT_CHARACTERS = 400
_MAX_CUES = 50


def stated_answer(text: str) -> str | None:
    for cue in reversed(list(_CUE.finditer(text))[-_MAX_CUES:]):
        sentence = _first_sentence(text[cue.end() : cue.end() + _MAX_STATEMENT_CHARACTERS])
        if answer := _answer_of(sentence, is_labelled=cue["label"] is not None):
            return answer
    return None


def _first_sentence(text: str) -> str:
    text = re.sub(r"^[\s*]*\n\s*[-•] ", "", text).lstrip(" \t\r\n*:")  # A bullet is no minus sign.
    end = _SENTENCE_END.search(_masked(text))
    return text[: end.start() if end else None].strip(" \r*,")


def _masked(text: str) -> str:
    """`text` with its mathematics blanked out, at the same length."""
    return _MATH.sub(lambda math: "0" * len(math[0]), text)


def _answer_of(sentence: str, is_labelled: bool) -> str | None:
    masked = _masked(sentence)
    words = list(_PROSE_WORD.finditer(masked))
    opens_with_prose = bool(words) and not re.search(r"[\d\\]", masked[: words[0].start()])
    if not opens_with_prose:
        count = _AFTER_A_COUNT.match(masked) if " or " not in masked else None
        return _without_delimiters(sentence[: count.end() if count else None])
    if _NOT_AN_ANSWER.fullmatch(sentence) and not is_labelled:
        return None
    if len(sentence.split()) == 1:
        return _without_delimiters(sentence)
    return _value_in(sentence, masked) if is_labelled else None


def _value_in(sentence: str, masked: str) -> str | None:
    """Of a sentence under a label, as in "Final answer: The area is 12". The whole, unless it offers one value."""
    if _NEGATION.search(masked):
        return sentence
    tails = (sentence[verb.end() :].strip("* ") for verb in reversed(list(_VERB.finditer(masked))))
    values = list(filter(None, (_answer_of(tail, is_labelled=False) for tail in tails)))
    if values:
        return next((value for value in values if not value.isalpha()), values[0])
    numbers = list(_NUMBER.finditer(masked))
    if len(numbers) != 1 or _BOUND.search(masked):
        return sentence
    return _without_delimiters(sentence[slice(*numbers[0].span())])


def _without_delimiters(text: str) -> str | None:
    text = _MATH.sub(lambda math: next(filter(None, math.groups())), text).replace("**", "")
    return text.strip().rstrip(".") if re.search(r"\w", text) else None
