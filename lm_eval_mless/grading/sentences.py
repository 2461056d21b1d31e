"""Reads prose with mathematics in it: its sentences, the values in one, and the value that it asserts."""

import functools
from dataclasses import dataclass

from lm_eval_mless.grading.numerals import MULTIPLIER, NUMBER
from lm_eval_mless.grading.rules import rewrite, rule, words

STOPS = "。！।॥۔։።။។"
"""The full stops of scripts other than Latin."""
MATH = rule(
    r"(?s)\$\$(.+?)\$\$|\\\((.+?)\\\)|\\\[(.+?)\\\]"
    r"|\\begin\{(?:align|equation|gather)[a-z*]{0,3}\}(.+?)\\end\{[a-z*]+\}"
    # Between two prices stands prose, and the second has a digit after its sign.
    r"|(?<!\\)(?<!\d)(?<!\d )\$(?![\d,.]+[^\w$]{0,3} [a-z]{2,} )((?:\\.|[^$\\\n])+)\$(?!\d)"
    r"|(?<=\d )\$(\S[^$\n]*)\$(?!\d)",
    takes="So $x = 3$.",
    leaves="It costs $3 or $4.",
)
_SENTENCE_BREAK = rule(
    r"(?<=[.!?])(?<!\b(?:Mr|Ms|Dr|St|sq|vs)\.)(?<!Mrs\.)(?:(?<=\w.)\*\*|\))?\s+(?=[*(¡¿]|[^\W_a-z])"
    rf"|(?<=[{STOPS}？])\s*|(?<![:：\s])[ \t]*\n\s*",
    takes="It is 3. Next",
    leaves="Mr. Li has:\n3",
)
_LETTER_OR_DIGIT = rule(r"[\w✓✔✅]", "a", "---")
_SIGNED = rf"(?:\\?\$|[€£])?(?:[-−](?:\\?\$)?)?(?:{NUMBER})"
_COORDINATE = r"[-−]?\d+(?:[./]\d+)?"
_PLAIN_VALUE = rule(
    rf"(?i)(?<![a-zα-ω\d_.^/\\{{])(?:\({_COORDINATE}(?:, ?{_COORDINATE})+\)"
    rf"|(?:{_SIGNED}|(?=[√π]|\\(?:d?frac|sqrt|pi))))"
    r"(?:e[-+]?\d+| ?[×x*] ?10(?:\^-?\d+|[⁻⁰¹²³⁴-⁹]+))?"
    r"(?:\\[a-z]+|\{(?:[^{}]|\{[^{}]*\})*\}|[√π²³½!](?<![^\d)]!)(?!$)\d*|[√π²³½]|[/:^]-?\d+(?:\.\d+)?|\^"
    rf"| \d+/\d+|[a-z]\b(?!\.m)| ?(?!dozen){MULTIPLIER}\d*)*"
    r"(?:\\?[%％]|°|(?:st|nd|rd|th|[cmk]m|kg)\b| (?:percent|squared|cubed)\b| ?[ap]\.?m\b\.?)?(?!-[a-z]|[a-z\d_])",
    takes="共有1,200个",
    leaves="a 3-digit H2O",
)
_HAS_A_VALUE = rule(r"[\d=≈]|\\(?:pi|infty|approx)", r"2\pi", "ABC")
_UNIT = rule(r"\A(?: square| cubic)? (?!in\b|am\b)[a-z]+\b(?! per\b|/)", " square feet of land", " miles per hour")
_MEASURE = rule(
    r"(?:second|minute|hour|day|week|month|year|inch|inche|foot|feet|yard|mile|met(?:er|re)|gram|pound|ounce"
    r"|lit(?:er|re)"
    r"|gallon|degree|radian|dollar|cent|euro|\b(?:[cmk]m|[mk]g|ml|ft|lb|oz|min|hr|sec))s?\Z",
    takes=" kilometres",
    leaves=" apples",
)

# What keeps a sentence from asserting its value.
_HEDGE = rule(rf"{words('hedge')}|(?i:\bwait[,!])|[?？؟]", "It might be 3.", "It is 3.")
_NEGATION = rule(words("not"), "It isn't", "It is")
_FOREIGN_NEGATION = rule(words("not", english=False), "3 नहीं है", "3 are not red")
_RELATIVE_CLAUSE = rule(r"\b(?:who|that|which|whose|where)\b.*?(?:\bnot|n['’]t|\bneither.*?nor)\b", "who don't", "who")
_DENIED = rule(r"\A\W*(?:is|was|would|can|does)(?:n['’]t| ?not| wrong| incorrect| impossible| too )", " is wrong", "is")
_BOUND_BEFORE = rule(rf"(?:{words('bound')}|[<>≤≥≠])\W*$", "It is at least ", "It is ")
_BOUND_AFTER = rule(
    r"\A\W*(?:[a-z]+ )?or (?:more|less|fewer|so|greater|higher|lower)\b|\A.?以[上下]"
    r"|\A and a (?:half|third|quarter)",
    " or so",
    " or 4",
)
_OPERATOR_BEFORE = rule(
    r"(?:[\w)$] ?(?:[+＋×÷/^]|(?<= )[-*x](?= ))|\b(?:adding|subtracting|multiplying|dividing|plus|minus)) ?$",
    "3 + ",
    "- ",
)
_OPERATOR_AFTER = rule(r"\A(?: ?[+＋×÷^]| (?:[-*/x]|plus|minus|times|divided by) \W?\d)", " - 4", " - so")
_ONLY_A_STEP = rule(r"\ATo [^,:=]*\Z|\b(?:multiply|divid)(?:e|ing)?\b[^,:=]* by \Z", "We divide it by ", "It grows by ")

# What tells the asserted value from the others in its sentence.
_LEADING_CLAUSE = rule(
    rf"(?i)\A\W*(?:{words('therefore')}\W+)?(?:after|if|when|since|because|given|with|in|at|by|for|on|over|during"
    rf"|out of"
    r"|to|as|from|[a-z]+ing)\b.*?, ",
    takes="So after 3 days, she has 9.",
    leaves="She has 9, after 3 days.",
)
_CONSEQUENCE = rule(
    rf"[,，;] ?(?:and )?(?:{words('therefore')}|(?:leaving|giving|making|totall?ing|resulting|for a total)\b"
    r"|which (?:gives|leaves|makes|totals|means|results|simplifies)\b)|[:：]\s(?=[^:]*=)"
    r"|\b(?:half of|twice|plus|minus|times|divided by)\b[^,]*, which (?:is|equals)\b",
    takes="He spent 3, so he has 9.",
    leaves="He has 9, which is odd.",
)
_REASON = rule(
    r",? \b(?:because|since|when|if|as (?:it|there|this)|assuming|given|while|whereas|(?:and |but )?not|rather than"
    r"|instead of|compared|which(?![^=]*=))\b",
    takes="9 because 3 + 6 = 9",
    leaves="9 in all",
)
_ASIDE = rule(r"[(（][^()（）]*(?:[^\W\d]{2}|=)[^()（）]*[)）]", "9 (in 3 days)", "(3, 4)")
_EQUALS_BEFORE = rule(r"[=＝≈][\s*]*$", "3 + 6 = ", "It is ")
_COPULA = rule(
    r"(?:\b(?:is|are|was|were|be|equals?|gives?|gets?|yields|becomes|equal to|total of|comes to"
    rf"|has|(?:cost|hold|need|take|weigh|contain)s?)|[=≈:：是为]|{words('total', english=False)}有?)"
    r"(?: (?:therefore|thus|then|indeed|simply|just|exactly|approximately|about|now|still|us))?[\s*:]*$",
    takes="The sum is exactly ",
    leaves="The sum of ",
)
_CIRCUMSTANCE = rule(
    r"(?i)\b(?:in|for|after|at|from|over|per|than|on|with|within|during|across|among|all|the|of|these|those|first|last"
    r"|next|each|every|his|her|their|its|step|day|week|year|base|to|by|en|dans|pour|für|nach|в|за|на)[\s*]+$",
    takes="She walks for ",
    leaves="She walks ",
)
_CONDITION_BEFORE = rule(r"\b(?:at|for|with|where) (?:[a-z] ?= ?)?$", "9 at x = ", "is x = ")
_ASIAN_SCRIPT = rule(
    r"[\u0900-\u0dff\u3040-\ud7af]", "5箱で60個", "60 in 5 boxes"
)  # These put the circumstances first.
_LIST_JOINT = rule(
    rf"\A[\s*]*(?:[,，]|,? ?(?:{words('and')}|(?P<or>{words('or')})|[和、]|或))[\s*]*\Z", ", or ", " of "
)
_NAME_BEFORE = rule(r"(?<![\w^*/+-])(?<![-+*/\d] )[a-zA-Z] ?= ?$", "so x = ", "2x = ")
_LEFT_SIDE = rule(r"(?s)\A.*(?:(?<![<>!\\])=|\\approx|≈)", "x = 3", "x <= 3")
_UNKNOWN = rule(r"(?<![\\a-z])[a-z]\b", "2x", r"2\pi")
_TWO_EQUATIONS = rule(r"=[^=]*(?:, |\\text\{ ?(?:and|or))[^=]*=", "x = 1, y = 2", "x = 1 + 1 = 2")
_DROP_TEXT = rewrite(r"\\(?:text|mathrm)\{[^{}]*\}", "", r"3\text{ m}", "3", "3 m")
_DROP_ALIGNMENT = rewrite(r"\\(?:begin|end)\{(?:align|gather|split)[a-z*]*\}|&(?=\s*=)", "", "x &= 3", "x = 3", "1 & 2")
_NO_DIGIT = rule(r"\D|(?<=\d)\.0+\b", "$3.00", "3")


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
    return sorted(values, key=lambda value: value.start)


def asserted_value(sentence: str, last_result: str | None = None) -> str | None:
    """Returns the value or the list that a sentence asserts, and None if it hedges, bounds or denies it.

    `last_result` holds the digits at which the working before the sentence arrived.
    """
    prose, values = masked(sentence), values_in(sentence)
    if not values or _HEDGE.search(prose):
        return None
    members = _list_around(prose, values, _choose(prose, values, last_result))
    before, after = prose[: members[0].start], prose[members[-1].end :]
    if _is_denied(before, after) or _BOUND_BEFORE.search(before) or _BOUND_AFTER.match(after):
        return None
    if _is_a_term(before, after) or _ONLY_A_STEP.search(before):
        return None
    if len(members) > 1:
        joint = r" \text{ or } " if " or " in prose[members[0].start : members[-1].end] else ", "
        names = [_NAME_BEFORE.search(prose[: member.start]) for member in members]
        return joint.join((name[0] if name else "") + member.text for name, member in zip(names, members, strict=True))
    unit = _UNIT.match(after)
    return _right_side(members[0].text) + (unit[0] if unit and _MEASURE.search(unit[0]) else "")


def digits_of(value: str) -> str:
    """Returns enough of a value to know it again in another spelling."""
    return _NO_DIGIT.sub("", _DROP_TEXT(_right_side(value)))


def _choose(prose: str, values: list[Value], last_result: str | None) -> Value:
    """Each clue narrows the candidates, unless it would leave none."""

    def is_circumstance(value: Value) -> bool:
        return bool(_CIRCUMSTANCE.search(prose[: value.start]))

    leading = _LEADING_CLAUSE.match(prose)
    start = leading.end() if leading and leading.end() <= values[-1].start else 0
    main = [value for value in values if value.start >= start]
    reason = _REASON.search(prose, next((value.end for value in main if not is_circumstance(value)), main[-1].end))
    consequence = max((found.end() for found in _CONSEQUENCE.finditer(prose, 0, values[-1].start)), default=0)
    end = reason.start() if reason and reason.start() > consequence else len(prose)
    asides = [range(*aside.span()) for aside in _ASIDE.finditer(prose)]

    def is_result(value: Value) -> bool:
        return bool(_EQUALS_BEFORE.search(prose[: value.start]) or _LEFT_SIDE.match(value.text))

    def follows_copula(value: Value) -> bool:
        return bool(_COPULA.search(prose[: value.start])) or is_result(value)

    clues = [
        lambda value: not _is_a_term(prose[: value.start], prose[value.end :]),
        lambda value: prose.count("**", 0, value.start) % 2 == 1,
        lambda value: not any(value.start in aside for aside in asides),
        lambda value: value.start >= max(start, consequence),
        lambda value: value.start < end or digits_of(value.text) == last_result,
        lambda value: not (is_result(value) and _CONDITION_BEFORE.search(prose[: value.start])),
        lambda value: value is next(filter(is_result, reversed(values)), None),
        lambda value: digits_of(value.text) == last_result,
        follows_copula,
        lambda value: not is_circumstance(value),
    ]
    for clue in clues:
        values = list(filter(clue, values)) or values
    return values[-1] if follows_copula(values[-1]) or _ASIAN_SCRIPT.search(prose) else values[0]


def _is_denied(before: str, after: str) -> bool:
    main_clause = _CONSEQUENCE.split(_LEADING_CLAUSE.sub("", before, count=1))[-1]
    is_negated = _NEGATION.search(_RELATIVE_CLAUSE.sub("", main_clause)) or _FOREIGN_NEGATION.search(after[:20])
    return bool(is_negated or _DENIED.match(after))


def _is_a_term(before: str, after: str) -> bool:
    """Whether a value is only part of a calculation written without delimiters."""
    return bool(_OPERATOR_BEFORE.search(before[-20:]) or _OPERATOR_AFTER.match(after))


def _list_around(prose: str, values: list[Value], chosen: Value) -> list[Value]:
    def joint(left: int) -> str:
        between = _NAME_BEFORE.sub("", prose[values[left].end : values[left + 1].start])
        return between.strip(" *") if _LIST_JOINT.match(between) else ""

    first = last = values.index(chosen)
    while last + 1 < len(values) and joint(last):
        last += 1
    # A bare comma before the value usually ends a leading clause, unless a word or a name shows the list.
    while first > 0 and joint(first - 1):
        has_word = any(joint(left).strip(",，") for left in range(first - 1, last))
        if not has_word and (_LEADING_CLAUSE.match(prose) or "=" not in prose + values[first].text):
            break
        first -= 1
    return values[first : last + 1]


def _last_equation(formula: str) -> str:
    """Returns the last row of a derivation in several rows. Matrices and cases stay whole."""
    if "\\begin" in (rows := _DROP_ALIGNMENT(formula)):
        return formula
    return next((row for row in reversed(rows.split("\\\\")) if "=" in row), formula)


def _right_side(formula: str) -> str:
    """Returns an equation's right side. One in several unknowns, such as a line's, stays whole."""
    left = _LEFT_SIDE.match(formula)
    if left is None:
        return formula
    right = formula[left.end() :].strip()
    is_whole = _TWO_EQUATIONS.search(formula) or (_UNKNOWN.search(_DROP_TEXT(right)) and formula.count("=") == 1)
    return formula if is_whole else right
