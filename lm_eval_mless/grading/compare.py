"""Decides whether an extracted answer equals the gold."""

import re
from fractions import Fraction

from lm_eval_mless.grading.normalize import clean, for_parser, unwrap_text
from lm_eval_mless.grading.quantity import to_quantity
from lm_eval_mless.grading.symbolic import symbolically_equal

# No real answer is longer, and the patterns that clean one are not linear.
_MAX_CHARACTERS = 1000
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)")
_PHRASE = re.compile(r"[^\W\d_]{2,}(?:[ '-][^\W\d_]+)*")
_CHOICE = re.compile(r"\(([A-Ja-j])\)|([A-J])\)?")


def equivalent(answer: str, gold: str) -> bool:
    if max(len(answer), len(gold)) > _MAX_CHARACTERS:
        return answer.strip() == gold.strip()
    # Before cleaning, which may take the commas of `100,200` for thousands.
    if _squeezed(answer) == _squeezed(gold):
        return True
    answer, gold = clean(answer), clean(gold)
    if (verdict := _compare_words(answer, gold)) is not None:
        return verdict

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
    if _NUMBER.fullmatch(given) and _NUMBER.fullmatch(wanted):
        return Fraction(given) == Fraction(wanted)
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
