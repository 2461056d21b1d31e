"""Decides whether an extracted answer equals the gold. Not linear in time: it runs in the worker."""

import re
from fractions import Fraction

from lm_eval_mless.grading.normalize import clean, for_parser, unwrap_text
from lm_eval_mless.grading.quantity import to_quantity
from lm_eval_mless.grading.sentences import asserted_value
from lm_eval_mless.grading.symbolic import symbolically_equal

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)")
_PHRASE = re.compile(r"[^\W\d_]{2,}(?:[ '-][^\W\d_]+)*")
_CHOICE = re.compile(r"\(([A-Ja-j])\)|([A-J])\)?")
_OPTION_LABEL = re.compile(r"\A(?:\\text\{ ?\([A-E]\) ?\} ?|\([A-E]\) )(?=[^(]+\Z)")
_FRACTION = re.compile(r"(-?)\\frac\{(-?\d+)\}\{(0*[1-9]\d*)\}|(-?)(\d+)/(0*[1-9]\d*)")
_VECTOR = re.compile(r"\\begin\{pmatrix\}(.*)\\end\{pmatrix\}")
_STATEMENT = re.compile(
    r"[A-Z][a-z]+(?: [a-z]+)*(?::| is | are )|[A-Z][a-z]+(?: [A-Za-z']+){2}|[A-Z][a-z]+ (?:has|gets) "
)
_GENERALITY = re.compile(r"\b(?:all|any|every|except|multiples?|powers?|root|twice|half|minus|negative|no)\b", re.I)
_CELL_BREAK = r"&|\\\\"
_BRACKETED = re.compile(r"[(\[].*,.*[)\]]")
_INEQUALITY = re.compile(r"[<>]|\\[lg]eq?(?![a-z])")


def equivalent(answer: str, gold: str) -> bool:
    # Before cleaning, which may take the commas of `100,200` for thousands.
    if _squeezed(answer) == _squeezed(gold):
        return True
    answer, gold = clean(answer), clean(gold)
    if (verdict := _compare_words(answer, gold)) is not None:
        return verdict

    answer = _value_of_a_sentence(answer) or _OPTION_LABEL.sub("", answer)
    if _confuses_a_range_with_its_ends(answer, gold) or _confuses_a_range_with_its_ends(gold, answer, is_gold=True):
        return False
    answer, gold = _as_tuple(answer, beside=gold), _as_tuple(gold, beside=answer)

    given, wanted = to_quantity(answer), to_quantity(gold)
    if given.conflicts_with(wanted):
        return False
    if given.base or wanted.base:
        return given.value.lstrip("0") == wanted.value.lstrip("0")
    if _same_value(given.value, wanted.value):
        return True
    # 25% is also 0.25, where only one side is a percentage.
    if given.unit == "%" and wanted.unit is None:
        return _same_value(rf"\frac{{{given.value}}}{{100}}", wanted.value)
    if wanted.unit == "%" and given.unit is None:
        return _same_value(given.value, rf"\frac{{{wanted.value}}}{{100}}")
    return False


def _value_of_a_sentence(answer: str) -> str | None:
    """For a box that holds a whole statement, as "Each child gets 9 shells" or "Result: 9"."""
    sentence = " ".join(unwrap_text(answer).split())
    if not answer.startswith(r"\text") or not _STATEMENT.match(sentence) or _GENERALITY.search(sentence):
        return None
    value = asserted_value(sentence)
    return value and clean(value)


def _confuses_a_range_with_its_ends(values: str, other: str, is_gold: bool = False) -> bool:
    """Whether `values` lists single values and `other` is an interval. Math-Verify compares only the numbers."""
    text = " ".join(unwrap_text(values).split())
    outside_brackets = re.sub(r"[(\[][^()\[\]]*[)\]]", "#", text)
    is_list = re.search(r",|\\pm|\b(?:or|and)\b", outside_brackets) and not _BRACKETED.search(text)
    if not is_list or _INEQUALITY.search(text):
        return False
    if _INEQUALITY.search(other):
        return True
    if not _BRACKETED.fullmatch(other) or re.search(r"[)\]] ?(?:,|\\text)", other):
        return False
    # "1, 2" and "x = 1, y = 2" may be the point (1, 2).
    unknowns = re.findall(r"([A-Za-z])(?:_\{?\w\}?)? ?=", text)
    is_point = len(set(unknowns)) > 1 or not (unknowns or is_gold or re.search(r"\\pm|\\\{|\b(?:or|and)\b", text))
    return not is_point or "[" in other or "]" in other


def _as_tuple(text: str, beside: str) -> str:
    """A matrix of one row or column, where the other side is a tuple."""
    vector = _VECTOR.fullmatch(text)
    if not vector or not re.fullmatch(r"\(.*,.*\)|\[.*,.*\]", beside) or ("&" in text and r"\\" in text):
        return text
    cells = filter(None, map(str.strip, re.split(_CELL_BREAK, vector[1])))
    return beside[0] + ", ".join(cells) + beside[-1]


def _as_fraction(text: str) -> Fraction | None:
    if fraction := _FRACTION.fullmatch(text):
        sign, numerator, denominator = (part for part in fraction.groups() if part is not None)
        return Fraction(int(numerator), int(denominator)) * (-1 if sign else 1)
    return Fraction(text) if _NUMBER.fullmatch(text) else None


def _compare_words(answer: str, gold: str) -> bool | None:
    """For a gold that is a choice or a name; None for any other. As algebra, `east` would equal `seat`."""
    given, wanted = (" ".join(unwrap_text(text).split()).rstrip(".") for text in (answer, gold))
    if choice := _CHOICE.fullmatch(wanted):
        letter = (choice[1] or choice[2]).upper()
        # "(C) 12" names one option; "(C) or (D)" does not.
        options = re.findall(r"\(([A-J])\)", given) if given.startswith("(") else []
        return options == [letter] or given.strip("() ").upper() == letter
    if _PHRASE.fullmatch(wanted) and (r"\text" in gold or len(wanted) > 3 or wanted.lower() in ("yes", "no")):
        return re.sub(r"^(?:an?|the) ", "", given.casefold()) == re.sub(r"^(?:an?|the) ", "", wanted.casefold())
    return None


def _same_value(given: str, wanted: str) -> bool:
    if not given or not wanted:
        return False
    if _squeezed(given) == _squeezed(wanted):
        return True
    if None not in (numbers := (_as_fraction(given), _as_fraction(wanted))):
        return numbers[0] == numbers[1]
    given, wanted = for_parser(given), for_parser(wanted)
    # The parser would add up "2 3", take "3:4" for a quotient in "3:45", and lower the case of variables.
    if re.search(r"\d +\d", given) or _differ_in_case(given, wanted):
        return False
    if re.fullmatch(r"\d+:\d\d", wanted) and re.fullmatch(r"\d+:\d\d", given):
        return given == wanted
    return symbolically_equal(given, wanted)


def _differ_in_case(given: str, wanted: str) -> bool:
    ours, theirs = (
        set(re.findall(r"[A-Za-z]", re.sub(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+", "", text)))
        for text in (given, wanted)
    )
    return any(letter.swapcase() in theirs for letter in ours - theirs)


def _squeezed(text: str) -> str:
    """Without the spaces that carry no meaning."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(unwrap_text(text).split()))
