"""Reads prose with mathematics in it: its sentences, and the values in each.

Words that change a value stay with it, as in "negative 4" or "1 hour and 30 minutes". comparison/notation.py reads the
common ones, and a value with any other equals no gold.
"""

import functools
from dataclasses import dataclass

from lm_eval_mless.grading.numerals import CURRENCY_CODE, MEASURE, MULTIPLIER, NUMBER, PART
from lm_eval_mless.grading.rules import rewrite, rule, words

WORDS_BEFORE = rule(
    rf"(?:(?:(?:\bthe |\ban? )?(?:(?<!\b[b-df-z\d] ){words('negative')}|{words('root')}|{words('alters')})"
    # In "is the reciprocal of 4", any noun may be a function. In "is a profit of 4", none is.
    r"|(?:(?<=\bis )|(?<=\bis \*\*))the (?!total|sum|amount|price|cost|value|age|rate)[a-z]+(?: [a-z]+)? of"
    rf"|\b(?:[a-z]+[- ])?{PART} of|\b(?:pi|[ex]) (?:over|times|to the(?: power(?: of)?)?)|\bpoint)[ *]*)+\Z",
    takes="It is the square root of ",
    leaves="It is a total of ",
)
WORDS_BETWEEN = rule(
    r"\A(?: (?:over|point|choose|to|mod(?:ulo)?|(?:raised )?to the(?: power(?: of)?)?) | ?(?:–|分之|又|到|至) ?"
    rf"|(?: times)? ?(?:the )?{words('root')} ?| {MEASURE},?(?: and)? )\Z",
    takes=" hour and ",
    leaves=" hens and ",
)
WORDS_AFTER = rule(
    # A power with a number after it joins two values, above.
    rf"(?: ?(?! ?to the power(?: of)? -?\d){words('altered_by')}"
    rf"|[ -](?!quarters){PART}\b(?!-| [a-z]{{4}})"
    rf"| ?{MULTIPLIER}| (?:bn|mn)\b|(?:(?<=hundred)|(?<=thousand)|(?<=illion)) (?:and )?\d+"
    r"|(?: [a-z]+)? and (?:a|one|two|three)[ -](?:half|third|quarter)s?\b)+",
    takes=" and a half",
    leaves=" and a hen",
)


STOPS = "。！।॥۔։።။។"
"""The full stops of scripts other than Latin."""
MATH = rule(
    r"(?s)\$\$(.+?)\$\$|\\\((.+?)\\\)|\\\[(.+?)\\\]"
    r"|\\begin\{(?:align|equation|gather)[a-z*]{0,3}\}(.+?)\\end\{[a-z*]+\}"
    # Between two prices stands prose, and the second has a digit after its sign.
    r"|(?<!\\)(?<!\d)(?<!\d )\$(?![\d,.]+[^\w$]{0,3} [a-z]{2,} )((?:\\.|[^$\\\n])+)\$(?!\d)",
    takes="So $x = 3$.",
    leaves="It costs $3 or $4.",
)
NO_ABBREVIATION = r"(?<!\b(?:Mr|Ms|Rs|Dr|St|sq|vs)\.)(?<!Mrs\.)"
"""Follows a full stop in a pattern, and rules out one that ends no sentence."""
_SENTENCE_BREAK = rule(
    rf"(?<=[.!?]){NO_ABBREVIATION}(?:(?<=\w.)\*\*|\))?\s+(?=[*(¡¿]|[^\W_a-z])"
    rf"|(?<=[{STOPS}？])\s*|(?<![:：\s])[ \t]*\n\s*",
    takes="It is 3. Next",
    leaves="Mr. Li has:\n3",
)
_LETTER_OR_DIGIT = rule(r"[\w✓✔✅]", "a", "---")
_SIGNED = rf"\$[\d.]+ [MBK]\b(?!&)|(?:\\?\$|[€£₤]|{CURRENCY_CODE})?(?:(?:[-−]|(?<![^\s(])–)(?:\\?\$)?)?(?:{NUMBER})"
_COORDINATE = r"[-−]?\d+(?:[./]\d+)?"
_PLAIN_VALUE = rule(
    r"(?i)(?<![_^/\\{][-−–])"  # Where a minus sign cannot begin a value, neither can the digits after it.
    rf"(?<![a-zα-ω\d_.^/\\{{])(?<!\d,(?=\d{{3}}))(?:\({_COORDINATE}(?:, ?{_COORDINATE})+\)"
    rf"|(?:{_SIGNED}|(?=[√π]|sqrt\(|\\(?:d?frac|sqrt|pi))))"
    r"(?:e[-+]?\d+| ?[×x*] ?10(?:\^-?\d+|[⁻⁰¹²³⁴-⁹]+))?"
    r"(?:(?: ?\* ?)?(?:sqrt\(\d+\)|\\[a-z]+)|\{(?:[^{}]|\{[^{}]*\})*\}"
    r"|[√π²³½!](?<![^\d)]!)(?!$)\d*|[√π²³½]|[/:^]-?\d+(?:\.\d+)?|\^"
    rf"| \d+/\d+|[a-z]\b(?!\.m)| ?{MULTIPLIER}\d*)*"
    r"(?:\\?[%％]|°|(?:st|nd|rd|th|[cmk]m|kg)\b| (?:percent|squared|cubed)\b| ?[ap]\.?m\b\.?)?(?!-[a-z]|[a-z\d_])",
    takes="共有1,200个",
    leaves="a 3-digit H2O",
)
_HAS_A_VALUE = rule(r"[\d=≈]|\\(?:pi|infty|approx)", r"2\pi", "ABC")
LEFT_SIDE = rule(r"(?s)\A.*(?:(?<![<>!\\])=|\\approx|≈)", "x = 3", "x <= 3")
_UNKNOWN = rule(r"(?<![\\a-z])[a-z]\b", "2x", r"2\pi")
_TWO_EQUATIONS = rule(r"=[^=]*(?:, |\\text\{ ?(?:and|or))[^=]*=", "x = 1, y = 2", "x = 1 + 1 = 2")
_DROP_ALIGNMENT = rewrite(r"\\(?:begin|end)\{(?:align|gather|split)[a-z*]*\}|&(?=\s*=)", "", "x &= 3", "x = 3", "1 & 2")
_NO_DIGIT = rule(r"(?<=\d)\.0+\b|\D", "$3.00", "3")
_LONGEST_PHRASE = 60


@dataclass(frozen=True)
class Sentence:
    text: str
    opens_paragraph: bool


@dataclass(frozen=True)
class Value:
    text: str
    start: int
    end: int


def masked(text: str) -> str:
    """Returns the text with its mathematics blanked out, at the same length."""
    return MATH.sub(lambda math: "0" * len(math[0]), text)


def split_sentences(text: str) -> list[Sentence]:
    """Splits at full stops and line breaks, but not inside a formula or after a colon."""
    breaks = list(_SENTENCE_BREAK.finditer(masked(text)))
    starts = [(0, True), *((found.end(), found[0].count("\n") > 1) for found in breaks)]
    ends = [*(found.end() for found in breaks), len(text)]
    sentences = (Sentence(text[start:end].strip(), opens) for (start, opens), end in zip(starts, ends, strict=True))
    return [sentence for sentence in sentences if _LETTER_OR_DIGIT.search(sentence.text)]


@functools.lru_cache(maxsize=64)
def values_in(sentence: str) -> list[Value]:
    """Returns the numbers and formulas of a sentence, from left to right."""
    values = []
    for math in MATH.finditer(sentence):
        formula = _last_equation(next(filter(None, math.groups()))).strip().rstrip(".,")
        if _HAS_A_VALUE.search(formula) or math.end() >= len(sentence) - 3:
            values.append(Value(formula, *math.span()))
    prose = MATH.sub(lambda math: " " * len(math[0]), sentence)
    values += [Value(found[0], *found.span()) for found in _PLAIN_VALUE.finditer(prose) if found[0]]
    return _with_their_words(sorted(values, key=lambda value: value.start), sentence)


def _with_their_words(values: list[Value], sentence: str) -> list[Value]:
    """Extends each value by the words that change it, and joins values that words make into one."""
    phrases: list[Value] = []
    for value in values:
        text, start, end = value.text, value.start, value.end
        previous_end = phrases[-1].end if phrases else 0
        if start < previous_end:
            continue  # The words after the previous value include it.
        between = sentence[previous_end:start]
        if phrases and WORDS_BETWEEN.match(between):
            previous = phrases.pop()
            text, start = previous.text + between + text, previous.start
        elif before := WORDS_BEFORE.search(sentence, max(previous_end, start - _LONGEST_PHRASE), start):
            text, start = before[0].replace("*", "") + text, before.start()
        if after := WORDS_AFTER.match(sentence, end):
            text, end = text + after[0], after.end()
        phrases.append(Value(text, start, end))
    return phrases


def digits_of(value: str) -> str:
    """Returns enough of a value to know it again in another spelling."""
    return _NO_DIGIT.sub("", right_side(value))


def _last_equation(formula: str) -> str:
    """Returns the last row of a derivation in several rows. Matrices and cases stay whole."""
    if "\\begin" in (rows := _DROP_ALIGNMENT(formula)):
        return formula
    return next((row for row in reversed(rows.split("\\\\")) if "=" in row), formula)


def right_side(formula: str) -> str:
    """Returns an equation's right side. One in several unknowns, such as a line's, stays whole."""
    left = LEFT_SIDE.match(formula)
    if left is None:
        return formula
    right = formula[left.end() :].strip()
    is_whole = _TWO_EQUATIONS.search(formula) or (_UNKNOWN.search(right) and formula.count("=") == 1)
    return formula if is_whole else right
