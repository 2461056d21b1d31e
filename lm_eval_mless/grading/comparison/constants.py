"""Compares formulas whose free constants have different names, such as `x + C` and `x + K`."""

import itertools

from lm_eval_mless.grading.comparison.formulas import (
    renamed,
    same_formula,
    variables_of,
)
from lm_eval_mless.grading.extraction.sentences import MATH
from lm_eval_mless.grading.rules import rule

LONE_LETTER = rule(r"(?<![\w\\'’])[b-zB-HJ-Z](?![\w'’])", "any k", "a key")
_USUAL_CONSTANT = rule(r"\A[CcKkABD](?:_\{\w\})?\Z", "C_{1}", "n")
_ADDED_CONSTANT = rule(r"\+ ?[Cc]\Z", "x + C", "x + Cx")
_PERIOD = rule(r"\+ ?\d* ?(?:[kmn] ?\\pi|\\pi ?[kmn])\Z", r"1 + 2k\pi", r"2k\pi")
_UNKNOWNS = {"x", "y", "z", "t", r"\theta"}
_MOST_CONSTANTS = 4


def same_but_for_constants(value: str, gold: str, problem: str, arguments: set[str], declared: set[str]) -> bool:
    """Whether two formulas are equal once the answer's free constants have the gold's names.

    `arguments` are the variables of a function that the answer defines, and `declared` are the letters that a clause
    such as "for any constant k" names.
    """
    ours, theirs = variables_of(value), variables_of(gold)
    in_formulas = (name for formula in MATH.finditer(problem) for name in variables_of(formula[0]))
    # A problem that mentions C does so to name the constant of integration.
    given = {name for name in (*LONE_LETTER.findall(problem), *in_formulas) if name[0] not in "Cc"}
    has_unknown = bool(ours & theirs & _UNKNOWNS)

    def is_free(name: str) -> bool:
        signs = (
            declared - _UNKNOWNS - arguments,
            arguments,
            _USUAL_CONSTANT.match(name) and (has_unknown or name.startswith(("C_", "c_"))),
            name in "kmn" and _PERIOD.search(value) and _PERIOD.search(gold),
        )
        return name not in _UNKNOWNS | arguments | given and any(signs)

    free, gold_free = sorted(filter(is_free, ours)), sorted(filter(is_free, theirs))
    if not 0 < len(free) == len(gold_free) <= _MOST_CONSTANTS or ours - set(free) != theirs - set(gold_free):
        return False
    is_integral = has_unknown and any(_ADDED_CONSTANT.search(text) for text in (value, gold))
    # C_1 and C_2 may change places, but mx + b is not bx + m.
    orders = itertools.permutations(gold_free) if free != gold_free or "_" in free[0] else [tuple(free)]
    renamings = [dict(zip(free, order, strict=True)) for order in orders]
    if len(free) == 1 and free != gold_free and arguments:  # f(x) = x - k is f(x) = x + c.
        renamings.append({free[0]: f"(-{gold_free[0]})"})
    return any(same_formula(renamed(value, names), gold, up_to_a_constant=is_integral) for names in renamings)
