"""Tests whether two SymPy expressions are equal: at trial points, and with Math-Verify where those do not tell.

Math-Verify alone would take any two numbers within 1e-15 of each other for equal, and miss many equal formulas.
"""

import random
from collections.abc import Iterator
from typing import Any

import sympy
from math_verify import verify

_DIGITS = 100
_TOLERANCE = sympy.Rational(1, 10**80)
_STEPWISE = (sympy.floor, sympy.ceiling, sympy.Max, sympy.Min, sympy.Mod)
_COUNTING = (*_STEPWISE, sympy.factorial, sympy.binomial, sympy.Sum, sympy.Product)
REAL_VARIABLES = {"x", "y", "z", "t"}
_AGREEMENTS = 4


def agree(answer: Any, gold: Any) -> bool:
    """Whether two expressions have the same value wherever both are defined."""
    if not answer.free_symbols and not gold.free_symbols:
        answer, gold = answer.doit(), gold.doit()
        return bool(_are_equal_numbers(answer, gold) or (answer == gold and answer in (sympy.oo, -sympy.oo)))
    powers = answer.atoms(sympy.Pow) | gold.atoms(sympy.Pow)
    radicands = [power.base for power in powers if not power.exp.is_integer and power.base.free_symbols]
    is_complex = answer.has(sympy.I) or gold.has(sympy.I)
    agreements = 0
    for point in _trial_points(answer, gold):
        if not all(radicand.evalf(subs=point).is_nonnegative for radicand in radicands):
            continue
        values = [_value_at(point, side) for side in (answer, gold)]
        verdict = _are_equal_numbers(*values)
        if verdict is False and (is_complex or all(value.evalf().is_real for value in values)):
            return False
        agreements += bool(verdict)
    return agreements >= _AGREEMENTS or verified(answer, gold)


def are_proportional(answer: Any, gold: Any) -> bool:
    """Whether one expression is a constant multiple of the other."""
    point = next(_trial_points(answer, gold))
    scales = [_value_at(point, side) for side in (answer, gold)]
    return 0 not in scales and agree(answer * scales[1], gold * scales[0])


def verified(answer: Any, gold: Any) -> bool:
    """Returns Math-Verify's verdict. The worker's limits stand in for its time-out."""
    return bool(verify(gold, answer, allow_set_relation_comp=True, timeout_seconds=None, raise_on_error=True))


def _value_at(point: dict[Any, Any], formula: Any) -> Any:
    return formula.subs(point).doit() if formula.has(sympy.Sum, sympy.Product) else formula.xreplace(point)


def _are_equal_numbers(ours: Any, theirs: Any) -> bool | None:
    """Returns None if either is undefined or infinite."""
    if ours.is_Rational and theirs.is_Rational:
        return bool(ours == theirs)
    values = [side.evalf(_DIGITS) for side in (ours, theirs)]
    if not all(value.is_number and value.is_finite for value in values):
        return None
    if ours == 0 or theirs == 0:
        return bool((ours - theirs).equals(0))
    return bool(abs(values[0] - values[1]) <= abs(values[1]) * _TOLERANCE)


def _trial_points(answer: Any, gold: Any) -> Iterator[dict[Any, Any]]:
    """Yields fractions of both signs, so that |x| is not x. A formula that counts gets whole numbers instead."""
    symbols, chance = sorted(answer.free_symbols | gold.free_symbols, key=str), random.Random(0)
    powers = answer.atoms(sympy.Pow) | gold.atoms(sympy.Pow)
    counts = any(side.has(*_COUNTING) for side in (answer, gold)) or any(power.base == -1 for power in powers)
    is_stepwise = answer.has(*_STEPWISE) or gold.has(*_STEPWISE)
    sizes = [*range(1, 40 if is_stepwise else 12)] if counts else [1, 1, 3, 3, 9, 9, 30, 300]
    if is_stepwise and not any(power.exp.free_symbols for power in powers):
        # The steps of floor(n / 2019) lie at the formula's own numbers.
        own = {max(abs(number.p), number.q) for side in (answer, gold) for number in side.atoms(sympy.Rational)}
        sizes += [size + step for size in sorted({64, 1000, *own}) for step in (0, 1)]
    for number, size in enumerate(sizes):
        point = {}
        for symbol in symbols:
            if counts and not (is_stepwise and symbol.name in REAL_VARIABLES):
                point[symbol] = sympy.Integer(size if symbol == symbols[0] else chance.randint(1, size + 2))
            else:
                is_negative = number == 1 or (number % 2 and symbol == symbols[number // 2 % len(symbols)])
                sign = -1 if is_negative and not symbol.is_positive else 1
                point[symbol] = sign * size * sympy.Rational(chance.randint(100, 996), 997)
        yield point
