"""Compares two formulas with Math-Verify, and corrects it where it is too lenient or too strict."""

import functools
import re
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import latex2sympy
from math_verify import verify
from math_verify.grader import should_treat_as_complex

_DIGITS = 60
_TOLERANCE = sympy.Rational(1, 10**40)
_INEQUALITY = re.compile(r"[<>]|\\[lg]e(?!f)")
# Unrelated fractions, so that two different formulas do not agree at them by accident.
_TRIAL_VALUES = [sympy.Rational(*pair) for pair in ((17, 53), (131, 47), (613, 59), (89, 97), (1009, 13))]


def symbolically_equal(given: str, wanted: str) -> bool:
    try:
        return _equal(given, wanted)
    except MemoryError:
        raise
    except Exception:  # The parser raises plain Exception for what is not mathematics.
        return False


def _equal(given: str, wanted: str) -> bool:
    is_real = not should_treat_as_complex(f"{given} {wanted}")
    answer, gold = _parsed(given, is_real), _parsed(wanted, is_real)
    if answer is None or gold is None:
        return False
    agree = _agree_numerically(answer.doit(), gold.doit()) if _is_scalar(answer) and _is_scalar(gold) else None
    if agree is not None:
        return agree
    # "x < 2 or x > 3" parses as a list of inequalities.
    if isinstance(answer, sympy.FiniteSet) and isinstance(gold, sympy.Set) and _INEQUALITY.search(given):
        answer = sympy.Union(*(part.as_set() for part in answer.args))
    return bool(verify(gold, answer, allow_set_relation_comp=True, timeout_seconds=None, raise_on_error=True))


@functools.lru_cache(maxsize=2**14)
def _parsed(text: str, is_real: bool) -> Any:
    """Parsed whole: `math_verify.parse` would search the text and settle for any part that parses."""
    try:
        return latex2sympy(text, is_real=is_real, normalization_config=None)
    except MemoryError:
        raise
    except Exception:
        return None


def _is_scalar(parsed: Any) -> bool:
    return isinstance(parsed, sympy.Expr) and not parsed.is_Matrix


def _agree_numerically(answer: Any, gold: Any) -> bool | None:
    """Wherever both are real, or everywhere for constants. None where evaluating does not tell.

    Math-Verify alone would take any two numbers within 1e-15 of each other for equal, and sqrt(3/k) for
    something other than sqrt(3)/sqrt(k).
    """
    symbols = sorted(answer.free_symbols | gold.free_symbols, key=str)
    if not symbols:
        ours, theirs = answer.evalf(_DIGITS), gold.evalf(_DIGITS)
        if not (ours.is_finite and theirs.is_finite and ours.is_number and theirs.is_number and theirs != 0):
            return None
        return None if _are_close(ours, theirs) else False
    if any(side.has(sympy.floor, sympy.ceiling, sympy.Max, sympy.Min, sympy.I) for side in (answer, gold)):
        return None  # Constant in stretches, or never real.
    radicands = [power.base for power in answer.atoms(sympy.Pow) | gold.atoms(sympy.Pow) if not power.exp.is_integer]
    agreements = 0
    for trial in range(2 * len(_TRIAL_VALUES)):
        point = {symbol: _trial_value(trial, place) for place, symbol in enumerate(symbols)}
        ours, theirs = answer.evalf(_DIGITS, subs=point), gold.evalf(_DIGITS, subs=point)
        is_defined = all(radicand.evalf(subs=point).is_nonnegative for radicand in radicands)
        if is_defined and ours.is_Float and theirs.is_Float:
            if not _are_close(ours, theirs):
                return False
            agreements += 1
    return True if agreements >= len(_TRIAL_VALUES) else None


def _trial_value(trial: int, place: int) -> Any:
    """First all positive, then with mixed signs, so that |x| is not taken for x."""
    count = len(_TRIAL_VALUES)
    value = _TRIAL_VALUES[(trial + 2 * place) % count] + sympy.Rational(place, 7)
    return -value if trial >= count and (trial + place) % 3 else value


def _are_close(ours: Any, theirs: Any) -> bool:
    return bool(abs(ours - theirs) <= abs(theirs) * _TOLERANCE)
