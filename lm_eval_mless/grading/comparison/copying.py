"""Recognises an answer that only copies the question's sum, such as `734 - 219`. It has the gold's value."""

import math
from decimal import Decimal

from lm_eval_mless.grading.comparison.notation import squeezed
from lm_eval_mless.grading.numerals import NUMBER_NAMES
from lm_eval_mless.grading.rules import rewrite, rewritten, rule

_NUMBER = rule(r"\d*\.?\d+", "2.5", "two")
_JOIN_THOUSANDS = rewrite(r"(?<=\d)(?:,|\{,\}|,\\!)(?=\d{3})", "", "1,200", "1200", "1, 200")
_AS_PLAIN_ARITHMETIC = [
    rewrite(r"\\cdot|\\times|(?<=\d)x(?=\d)", "*", r"3\times4", "3*4", "3x"),
    rewrite(r"\\div|:|\}\{", "/", r"\frac{3}{4}", r"\frac{3/4}", "3"),
    rewrite(r"(?<=\d)(?=\\frac)", " ", r"1\frac", r"1 \frac", r"+\frac"),
    rewrite(r"\\[dt]?frac|[{}$]", "", r"\frac{3/4}", "3/4", "3/4"),
]
_PLAIN_NUMBER = rule(r"\A[-+(]*(?:[\d.]+|(?:\d+ )?(?P<top>\d+)/(?P<bottom>\d+))\)*\Z", "-3/4", "3-4")
_ARITHMETIC = rule(r"\A[-+*/() \d.]+\Z", "(3+4)*2", "2^12")


def copies_question(answer: str, gold: str, problem: str) -> bool:
    """Whether the gold is a plain number, and the answer an unevaluated calculation on the problem's own numbers."""
    answer, gold = _plain(answer), _plain(gold)
    if not problem or not _PLAIN_NUMBER.match(gold) or not _ARITHMETIC.match(answer):
        return False
    if number := _PLAIN_NUMBER.match(answer):
        if not number["top"] or (math.gcd(int(number["top"]), int(number["bottom"])) == 1 and number["bottom"] != "1"):
            return False
        # Where the gold is a fraction, 6/8 is a way to write it, unless the problem has written it so.
        if "/" in gold:
            return answer in _plain(problem)
    given = _NUMBER.findall(problem) + _NUMBER.findall(_JOIN_THOUSANDS(problem))
    given += [str(value) for value, name in enumerate(NUMBER_NAMES) if name in problem.lower().split()]
    return set(map(Decimal, _NUMBER.findall(answer))) <= set(map(Decimal, given))


def _plain(text: str) -> str:
    return rewritten(squeezed(text), _AS_PLAIN_ARITHMETIC)
