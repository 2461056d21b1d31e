"""Decides whether an extracted answer equals the gold. This is not linear in time, so it runs in the worker."""

import itertools
from dataclasses import dataclass

from lm_eval_mless.grading.copying import copies_question
from lm_eval_mless.grading.formulas import may_ascend, renamed, same_equation, same_formula, same_region, variables_of
from lm_eval_mless.grading.items import Group, Item, to_group, with_commas, without_clauses
from lm_eval_mless.grading.notation import clean, join_thousands, squeezed, unwrap_text
from lm_eval_mless.grading.rules import rewrite, rule
from lm_eval_mless.grading.sentences import MATH, asserted_value
from lm_eval_mless.grading.units import PERCENT, conversion_factor, to_quantity

# Answers in words.
_PHRASE = rule(r"\A[^\W\d_]{2,}(?:[ '-][^\W\d_]+)*\Z", "due east", "2 east")
_DROP_ARTICLE = rewrite(r"\A(?:an?|the) ", "", "an ellipse", "ellipse", "another")
_CHOICE = rule(r"\A(?:\(([A-Ja-j])\)|([A-J])\)?)\Z", "(c)", "c")
_OPTION = rule(r"\(([A-J])\)", "(C) 12", "C 12")
_DROP_OPTION = rewrite(r"\A(?:\\text\{ ?\([A-E]\) ?\} ?|\([A-E]\) )(?=[^(]+\Z)", "", "(B) 12", "12", "(B) 12 or (C)")
_STATEMENT = rule(
    r"\A(?!.*(?i:\b(?:all|any|every|except|multiples?|powers?|root|twice|half|minus|negative|no)\b))"
    r"(?:[A-Z][a-z]+(?: [a-z]+)*(?::| is | are )|[A-Z][a-z]+(?: [A-Za-z']+){2}|[A-Z][a-z]+ (?:has|gets) )",
    takes="Each child gets 9 shells",
    leaves="All real numbers except 9",
)
_UNWRAP_NUMBER = rewrite(r"\A\\text\{([^{}]*\d[^{}]*)\}\Z", r"\1", r"\text{9 cm}", "9 cm", r"\text{cm}")

# Sets of numbers, and lists.
_REGION = rule(r"[<>]|\\(?:[lg]eq?|neq?|cup|cap|setminus|mathbb)(?![a-z])", r"x \le 2", r"\left(")
_DOMAIN = rule(r"\\mathbb ?\{?([NZQRC])", r"\mathbb{Z}", "Z")
_ASKS_FOR_A_RANGE = rule(r"(?i)interval|range|domain|inequalit|[<>≤≥]|\\[lg]eq?\b", "Find the range.", "Find the pair.")
_TUPLE_OF_NAMES = rule(r"\(([a-z](?:, ?[a-z])+)\)", "(n, k)", "(1, 2)")
_USUAL_ORDERS = ("xyzw", "abcdef", "pqrs", "mn", "uvw", "hk")

# Free constants.
_LONE_LETTER = rule(r"(?<![\w\\'’])[b-zB-HJ-Z](?![\w'’])", "any k", "a key")
_USUAL_CONSTANT = rule(r"\A[CcKkABD](?:_\{\w\})?\Z", "C_{1}", "n")
_ADDED_CONSTANT = rule(r"\+ ?[Cc]\Z", "x + C", "x + Cx")
_PERIOD = rule(r"\+ ?\d* ?(?:[kmn] ?\\pi|\\pi ?[kmn])\Z", r"1 + 2k\pi", r"2k\pi")
_PYTHON_LOG = rule(r"(?<![\\.\w])log\(", "log(2)", "np.log(2)")
_UNKNOWNS = {"x", "y", "z", "t", r"\theta"}
_MOST_CONSTANTS = 4


def equivalent(answer: str, gold: str, problem: str = "") -> bool:
    """Whether the answer equals the gold. The problem settles what the two alone leave open."""
    try:
        if _equivalent(answer, gold, problem):
            return True
        # Python's log is the natural one, but people also type it for LaTeX's.
        readings = [_PYTHON_LOG.sub(r"\\log(", text) for text in (answer, gold)]
        return readings != [answer, gold] and _equivalent(readings[0], readings[1], problem)
    except MemoryError:
        raise
    except Exception:  # SymPy raises many kinds of error for what is not mathematics.
        return False


def _equivalent(answer: str, gold: str, problem: str) -> bool:
    if squeezed(answer) == squeezed(gold):
        return True
    answer, gold = clean(answer), clean(gold)
    if (verdict := _same_words(answer, gold)) is not None:
        return verdict
    if answer.startswith(r"\text") and _STATEMENT.match(sentence := unwrap_text(answer)):
        answer = clean(asserted_value(sentence) or answer)
    answer, clause = without_clauses(_UNWRAP_NUMBER(_DROP_OPTION(answer)))
    gold, gold_clause = without_clauses(_UNWRAP_NUMBER(gold))
    if (ours := _DOMAIN.findall(clause)) and (theirs := _DOMAIN.findall(gold_clause)) and set(ours) != set(theirs):
        return False
    declared = set(_LONE_LETTER.findall(f"{clause} {gold_clause}"))
    comparison = _Comparison(problem, declared)
    # A gold of `100,200` is one number or two.
    readings = dict.fromkeys([(join_thousands(answer), join_thousands(gold)), (join_thousands(answer), gold)])
    return any(comparison.same_answers(*reading) for reading in readings)


def _same_words(answer: str, gold: str) -> bool | None:
    """Compares with a gold that is a choice or a name, and returns None for any other. As algebra, east is seat."""
    given, wanted = (unwrap_text(text).rstrip(".") for text in (answer, gold))
    if choice := _CHOICE.match(wanted):
        letter = (choice[1] or choice[2]).upper()
        # "(C) 12" names one option; "(C) or (D)" does not.
        return (given.startswith("(") and _OPTION.findall(given) == [letter]) or given.strip("() ").upper() == letter
    if _PHRASE.match(wanted) and (r"\text" in gold or len(wanted) > 3 or wanted.lower() in ("yes", "no")):
        return _DROP_ARTICLE(given.casefold()) == _DROP_ARTICLE(wanted.casefold())
    return None


@dataclass(frozen=True)
class _Comparison:
    """Compares cleaned answers from the outside in: groups, then items, then values."""

    problem: str
    declared: set[str]
    """The letters that a clause such as "for any constant k" leaves free."""

    def same_answers(self, answer: str, gold: str) -> bool:
        if squeezed(answer) == squeezed(gold):
            return True
        given, wanted = to_group(answer), to_group(gold)
        if _REGION.search(answer) or _REGION.search(gold):
            # Math-Verify would take a range for the list of its end points.
            are_regions = all(
                _REGION.search(text) or group.is_ordered for text, group in ((answer, given), (gold, wanted))
            )
            return are_regions and same_region(with_commas(answer), with_commas(gold))
        # "1/4 or 25%" is one value, written twice.
        is_one_value = (given.brackets == "{}" and len(wanted.items) == 1) or (" or " in gold and len(given.items) == 1)
        if is_one_value and given.items and not given.names[1:]:
            return all(itertools.starmap(self._same_items, itertools.product(given.items, wanted.items)))
        if not given.items or len(given.items) != len(wanted.items):
            return False
        if given.is_ordered or wanted.is_ordered:
            return self._fit(given, wanted) and all(
                map(self._same_items, self._in_order(given, wanted), self._in_order(wanted, given))
            )
        if len({name[0] for name in wanted.names}) > 1 and not any(item.left for item in given.items):
            return all(map(self._same_items, given.items, wanted.items))
        unmatched = list(wanted.items)
        for item in given.items:
            match = next((other for other in unmatched if self._same_items(item, other)), None)
            if match is None:
                return False
            unmatched.remove(match)
        return True

    def _fit(self, given: Group, wanted: Group) -> bool:
        """Whether two groups, of which one or both have brackets, can be the same tuple or interval."""
        is_pair = len(given.items) == 2
        if given.is_ordered and wanted.is_ordered:
            return given.brackets == wanted.brackets or "<>" in (given.brackets, wanted.brackets) or not is_pair
        bracketed, bare = (given, wanted) if given.is_ordered else (wanted, given)
        if is_pair and bracketed.brackets not in ("()", "<>"):
            return False
        if any(item.left for item in bare.items):  # "x = 1, y = 2" is a point, and "x = 1, x = 2" is not.
            return len({name[0] if is_pair else name for name in bare.names}) > 1
        if bare is wanted and is_pair and not given.names and may_ascend(*(item.values[0] for item in given.items)):
            return bare.brackets == "" and bool(self.problem) and not _ASKS_FOR_A_RANGE.search(self.problem)
        return bare.brackets == ""

    def _in_order(self, group: Group, other: Group) -> list[Item]:
        """Returns the items in the order of their names: as the problem lists them, or as is usual, or as written."""
        names = group.names
        orders = [found.replace(" ", "").split(",") for found in _TUPLE_OF_NAMES.findall(self.problem)]
        orders += map(list, _USUAL_ORDERS)
        if set(names) == set(other.names) or len({name[0] for name in names}) == 1:
            orders = [sorted(names, key=lambda name: (len(name), name))]
        order = next((order for order in orders if names and set(names) <= set(order)), None)
        return sorted(group.items, key=lambda item: order.index(item.name)) if order else group.items

    def _same_items(self, given: Item, wanted: Item) -> bool:
        if wanted.left and not given.left and not wanted.name:
            return False  # The gold is an equation, and its right side alone is no answer.
        if given.left and wanted.left and not _name_the_same_thing(given, wanted):
            return same_equation(*(f"{item.left}-({item.values[0]})" for item in (given, wanted)))
        arguments = {item.argument or "x" for item in (given, wanted) if item.argument or item.name == "y"}
        for value, gold in itertools.product(given.values, wanted.values):
            if given.argument and wanted.argument and given.argument != wanted.argument:
                if wanted.argument in variables_of(value):
                    return False
                value = renamed(value, {given.argument: wanted.argument})
            if self._same_values(value, gold, arguments):
                is_worked_out = (
                    given.left and not given.name and same_formula(given.left, gold) and given.left.isdigit()
                )
                return bool(is_worked_out) or not copies_question(
                    to_quantity(value).value, to_quantity(gold).value, self.problem
                )
        return False

    def _same_values(self, value: str, gold: str, arguments: set[str]) -> bool:
        if len(to_group(value).items) > 1 or len(to_group(gold).items) > 1:
            return self.same_answers(value, gold)
        given, wanted = to_quantity(value), to_quantity(gold)
        if given.base or wanted.base:
            is_one_base = not (given.base and wanted.base) or given.base == wanted.base
            return is_one_base and given.value.lstrip("0") == wanted.value.lstrip("0")
        if given.unit is not None and wanted.unit is not None:
            factor = conversion_factor(given.unit, wanted.unit)
            return factor is not None and same_formula(
                given.value if factor == "1" else rf"({given.value})\cdot {factor}", wanted.value
            )
        if same_formula(given.value, wanted.value):
            return True
        if PERCENT in (given.unit, wanted.unit):  # 25% is also 0.25.
            percentage, other = (given, wanted) if given.unit else (wanted, given)
            return same_formula(rf"\frac{{{percentage.value}}}{{100}}", other.value)
        return self._same_but_for_constants(given.value, wanted.value, arguments)

    def _same_but_for_constants(self, value: str, gold: str, arguments: set[str]) -> bool:
        """Whether two formulas are equal once the answer's free constants have the gold's names."""
        ours, theirs = variables_of(value), variables_of(gold)
        in_problem = set(_LONE_LETTER.findall(self.problem)).union(
            *(variables_of(m[0]) for m in MATH.finditer(self.problem))
        )
        has_unknown = bool(ours & theirs & _UNKNOWNS)

        def is_free(name: str) -> bool:
            if name in _UNKNOWNS | arguments or (name in in_problem and name[0] not in "Cc"):
                return False
            is_usual = _USUAL_CONSTANT.match(name) and (has_unknown or name[:2] in ("C_", "c_"))
            is_period = name in "kmn" and _PERIOD.search(value) and _PERIOD.search(gold)
            return bool(
                is_usual or is_period or self.declared - _UNKNOWNS - arguments or (arguments and name[0].isalpha())
            )

        free, gold_free = sorted(filter(is_free, ours)), sorted(filter(is_free, theirs))
        if not 0 < len(free) == len(gold_free) <= _MOST_CONSTANTS or ours - set(free) != theirs - set(gold_free):
            return False
        is_integral = has_unknown and any(_ADDED_CONSTANT.search(text) for text in (value, gold))
        orders = itertools.permutations(gold_free) if free != gold_free or "_" in free[0] else [tuple(free)]
        return any(
            same_formula(renamed(value, dict(zip(free, order, strict=True))), gold, is_integral) for order in orders
        )


def _name_the_same_thing(given: Item, wanted: Item) -> bool:
    """`f(n)`, `f(x)` and `y` may all name one function, but `x` is not `y`."""
    if squeezed(given.left) == squeezed(wanted.left) or not (given.name and wanted.name):
        return squeezed(given.left) == squeezed(wanted.left)
    if (given.argument or "").isdigit() or (wanted.argument or "").isdigit():
        return False
    letters = {item.name.partition("(")[0] for item in (given, wanted)}
    roots = {name.partition("_")[0] for name in letters}
    return len(letters) == 1 or (letters == {"y", "f"}) or (len(roots) == 1 and bool(roots & letters))
