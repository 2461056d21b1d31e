"""Reads one sentence of prose and mathematics: the values in it, and the one that it asserts."""

import re
from dataclasses import dataclass

from lm_eval_mless.grading.quantity import leading_unit

MATH = re.compile(
    r"\$\$(.+?)\$\$|\\\((.+?)\\\)|\\\[(.+?)\\\]|\\begin\{(?:align|equation|gather)[a-z*]{0,3}\}(.+?)\\end\{[a-z*]+\}"
    # Between two prices stands prose, and the second has a digit after its sign.
    r"|(?<!\\)\$(?![\d,.]+[^\w$]{0,3} [a-z]{2,} )((?:\\.|[^$\\\n])+)\$(?!\d)",
    re.DOTALL,
)
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_SIGNED = rf"(?:\\?\$|[€£])?(?:[-−](?:\\?\$)?)?(?:{_DIGITS})"
_PLAIN_VALUE = re.compile(
    rf"(?<![\w.^/\\{{])(?:\((?:{_SIGNED})(?:, ?{_SIGNED})+\)|(?:{_SIGNED}|(?=[√π]|\\(?:d?frac|sqrt|pi)))"
    r"(?:\\[a-z]+|\{(?:[^{}]|\{[^{}]*\})*\}|[√π²³½!](?<![^\d)]!)(?!$)\d*|[√π²³½]|[/:^]-?\d+(?:\.\d+)?|\^"
    r"| \d+/\d+|[a-z]\b(?!\.m))*"
    r"(?:\\?%|°|(?:st|nd|rd|th)\b| (?:percent|thousand|million|billion|trillion)\b| ?[ap]\.?m\b\.?)?)"
    r"(?!-[a-z]|\w)",
    re.IGNORECASE,
)
_HEDGE = re.compile(
    r"\b(?:maybe|perhaps|possibly|probably|might|may be|could be|(?:I|my) guess|unsure|not sure|either|whether|hmm"
    r"|suppose|unless)\b|\bwait[,!]|\?",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"\b(?:not|never|cannot|neither|nor|impossible|incorrect)\b|n['’]t\b", re.IGNORECASE)
_RELATIVE_CLAUSE = re.compile(r"\b(?:who|that|which|whose|where)\b.*?(?:\bnot|n['’]t|\bneither.*?nor)\b")
_DENIED = re.compile(r"\W*(?:is|was|would|can|does)(?:n['’]t| ?not| wrong| incorrect| impossible| too )")
_BOUND_BEFORE = re.compile(
    r"(?:\bat (?:least|most)|\b(?:more|less|fewer|greater|larger|smaller|higher|lower) than(?: or equal to)?"
    r"|\b(?:between|exceeds?|(?<!add )(?<!adds )up to)|\b(?:is|be|are) (?:over|under|above|below)|[<>≤≥≠])\W*$",
    re.IGNORECASE,
)
_BOUND_AFTER = re.compile(r"\W*(?:[a-z]+ )?or (?:more|less|fewer|so|greater|higher|lower)\b")
_CONNECTIVE = r"(?:therefore|thus|hence|so|finally|consequently|in (?:total|conclusion|summary|all)|this means)"
_OPENS_WITH_CONNECTIVE = re.compile(rf"[\W\d]{{0,8}}{_CONNECTIVE}\b", re.IGNORECASE)
_LEADING_CLAUSE = re.compile(
    rf"\W*(?:{_CONNECTIVE}\W+)?(?:after|if|when|since|because|given|with|in|at|by|for|on|over|during|out of|to"
    r"|as|from|[a-z]+ing)\b.*?, ",
    re.IGNORECASE,
)
_TRAILING_CLAUSE = re.compile(r",? \b(?:because|since|when|if|which|as (?:it|there|this)|assuming|given|while)\b")
_COPULA = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals?|gives?|gets?|yields|becomes|equal to|total of|comes to"
    r"|(?:cost|hold|need|take|weigh|contain)s?)|[=≈:])"
    r"(?: (?:therefore|thus|then|indeed|simply|just|exactly|approximately|about|now|still))?[\s*:]*$"
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|for|after|at|from|over|per|than|on|with|within|during|across|among|all|the|of|these|those|first|last"
    r"|next|each|every|his|her|their|its|step|day|week|year|base|to|by)[\s*]+$",
    re.IGNORECASE,
)
_LIST_JOINT = re.compile(r"[\s*]*(?:,|,? ?(?:and|or))[\s*]*")
_RIGHT_SIDE = re.compile(r"(?s).*(?:(?<![<>!\\])=|\\approx|≈)")
_OPERATOR_BEFORE = re.compile(
    r"(?:[\d)a-z] ?(?:[+×÷/^]|(?<= )[-*x](?= ))|\b(?:adding|subtracting|multiplying|dividing|plus|minus)) ?$"
)
_OPERATOR_AFTER = re.compile(r" ?[+×÷^]| (?:[-*/x]|plus|minus|times|divided by) \W?\d")
_ASIDE = re.compile(r"\([^()]*[a-z]{2}[^()]*\)")


@dataclass(frozen=True)
class Value:
    text: str
    start: int
    end: int


def masked(text: str) -> str:
    """`text` with its mathematics blanked out, at the same length."""
    return MATH.sub(lambda math: "0" * len(math[0]), text)


def concludes(sentence: str) -> bool:
    return bool(_OPENS_WITH_CONNECTIVE.match(sentence))


def values_in(sentence: str) -> list[Value]:
    """Numbers and formulas, left to right. An equation counts as its right side."""
    values = []
    for math in MATH.finditer(sentence):
        formula = _last_equation(next(filter(None, math.groups()))).strip().rstrip(".,")
        if _RIGHT_SIDE.match(formula) or re.search(r"\d|\\pi|\\infty", formula) or math.end() >= len(sentence) - 3:
            values.append(Value(formula, *math.span()))
    prose = MATH.sub(lambda math: " " * len(math[0]), sentence)
    values += [Value(found[0], *found.span()) for found in _PLAIN_VALUE.finditer(prose) if found[0]]
    return sorted(values, key=lambda value: value.start)


def asserted_value(sentence: str, last_result: str | None = None) -> str | None:
    """None if the sentence hedges, bounds or negates. `last_result` is what the working before it arrived at."""
    prose, values = masked(sentence), values_in(sentence)
    if not values or _HEDGE.search(prose):
        return None
    chosen = _choose(prose, values, last_result)
    members = _list_around(prose, values, chosen)
    before, after = prose[: members[0].start], prose[members[-1].end :]
    main_clause = _LEADING_CLAUSE.sub("", before, count=1) if _LEADING_CLAUSE.match(before) else before
    is_negated = _NEGATION.search(_RELATIVE_CLAUSE.sub("", main_clause)) or _DENIED.match(after)
    if is_negated or _BOUND_BEFORE.search(before) or _BOUND_AFTER.match(after) or _is_a_term(before, after):
        return None
    joint = r" \text{ or } " if " or " in prose[members[0].start : members[-1].end] else ", "
    if len(members) > 1:
        return joint.join(member.text for member in members)
    return _right_side(chosen.text) + leading_unit(after)


def digits_of(value: str) -> str:
    """Enough of a value to know it again in another spelling."""
    number = re.sub(r"\\text\{[^{}]*\}|[^\d.]", "", _right_side(value)).rstrip(".")
    return number.rstrip("0").rstrip(".") if "." in number else number


def _last_equation(formula: str) -> str:
    """Of a derivation in several rows."""
    if re.search(r"matrix|array|cases", formula):
        return formula
    rows = re.sub(r"\\(?:begin|end)\{[a-z*]+\}|&", "", formula).split("\\\\")
    return next((row for row in reversed(rows) if "=" in row), formula)


def _right_side(formula: str) -> str:
    """An equation in several unknowns, such as a line's, is kept whole."""
    left = _RIGHT_SIDE.match(formula)
    if left is None:
        return formula
    right = formula[left.end() :].strip()
    has_unknown = re.search(r"(?<![\\a-z])[a-z]\b", re.sub(r"\\text\{[^{}]*\}", "", right))
    is_pair = re.search(r"=[^=]*(?:, |\\text\{ ?(?:and|or))[^=]*=", formula)
    return formula if is_pair or (has_unknown and formula.count("=") == 1) else right


def _choose(prose: str, values: list[Value], last_result: str | None) -> Value:
    """Each clue narrows the candidates, unless it would leave none."""
    leading = _LEADING_CLAUSE.match(prose)
    start = leading.end() if leading and leading.end() <= values[-1].start else 0
    first_end = next(value.end for value in values if value.start >= start or value is values[-1])
    trailing = _TRAILING_CLAUSE.search(prose, first_end)
    end = trailing.start() if trailing else len(prose)
    asides = [range(*aside.span()) for aside in _ASIDE.finditer(prose)]

    def is_bold(value: Value) -> bool:
        return prose.count("**", 0, value.start) % 2 == 1

    def follows_copula(value: Value) -> bool:
        return bool(_COPULA.search(prose[: value.start]) or _RIGHT_SIDE.match(value.text))

    clues = [
        lambda value: not _is_a_term(prose[: value.start], prose[value.end :]),
        is_bold,
        lambda value: not any(value.start in aside for aside in asides),
        lambda value: value.start >= start,
        lambda value: last_result is not None and digits_of(value.text) == last_result,
        lambda value: value.start < end,
        follows_copula,
        lambda value: not _CIRCUMSTANCE.search(prose[: value.start]),
    ]
    for clue in clues:
        values = list(filter(clue, values)) or values
    return values[-1] if follows_copula(values[-1]) else values[0]


def _is_a_term(before: str, after: str) -> bool:
    """Whether a value is only part of a calculation written without delimiters."""
    return bool(_OPERATOR_BEFORE.search(before[-20:]) or _OPERATOR_AFTER.match(after))


def _list_around(prose: str, values: list[Value], chosen: Value) -> list[Value]:
    def is_joined(left: int) -> bool:
        return bool(_LIST_JOINT.fullmatch(prose[values[left].end : values[left + 1].start]))

    first = last = values.index(chosen)
    while last + 1 < len(values) and is_joined(last):
        last += 1
    # A bare comma before the value usually ends a leading clause.
    while first > 0 and is_joined(first - 1) and re.search("and|or", prose[values[first - 1].end : values[last].start]):
        first -= 1
    return values[first : last + 1]
