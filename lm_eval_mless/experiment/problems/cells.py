"""Turns a cell into text or into a gold answer, and refuses what a program has damaged on the way."""

import datetime
import math
import re
from decimal import Decimal
from typing import Any

import numpy as np

from lm_eval_mless.experiment.problems.limits import MAX_CELL_CHARACTERS, check_limit
from lm_eval_mless.experiment.problems.problem import Row
from lm_eval_mless.grading import grade
from lm_eval_mless.grading.boxes import Boxes
from lm_eval_mless.grading.statements import stated_answer

# In JSON, "\frac", "\times" or "\neq" with one backslash is valid, and begins with a control character.
_ESCAPED_COMMAND = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f]|\r(?=[a-z])|\t(?=imes|ext|heta|frac|riangle|ilde|binom)"
    r"|\n(?=(?:eq|abla|otin|mid|leq|geq|ewline)(?![a-z]))"
)
_ESCAPED_SHORT_COMMAND = re.compile(r"\t(?=(?:an|anh|o|au|op)(?![a-z]))|\n(?=(?:e|u|ot|eg|i)(?![a-z]))")
_BROKEN_TEXT = re.compile("[\ud800-\udfff\ufffd]|[ÃÂ][\x80-\xbf]|â€|âˆ")
_MONTH = r"(?:jan|feb|mar|mär|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE = re.compile(
    rf"\d\d?(?:-|\. ?|/){_MONTH}(?:-\d+)?|{_MONTH}-\d+|\d\d?([/.-])\d\d?\1(?:\d\d|\d{{4}})|\d{{4}}([/-])\d\d?\2\d\d?"
    r"|\d\d?月\d\d?日|(?:.*[ T])?\d\d?:\d\d:00(?: ?[AP]M)?",
    re.IGNORECASE,
)
_DAMAGED_GOLDS = [
    (r"#(?:N/A|[A-Z/0]+[!?]|#+)", "is a spreadsheet error"),
    (r"=.*", "is a spreadsheet's formula. Save its value"),
    (r"(?i:nan|null|n/a)|<NA>", "marks a missing value"),
    (r"-?\d\.\d{4,}[Ee]\+\d+", "has lost digits to a spreadsheet or to a floating-point column. Store it as text"),
    (r".*\?", "ends a question, so a delimiter in the problem has probably split it. Quote the problem"),
]
_ONE_ITEM_LIST = re.compile(r"""\[\s*(?:'([^']*)'|"([^"]*)"|(-?[\d.]+))\s*\]""")
_LONGEST_ANSWER_IN_WORDS = 14


def is_empty(value: Any) -> bool:
    return value in (None, []) or (isinstance(value, float) and math.isnan(value)) or not str(value).strip()


def as_typed(value: Any) -> str | None:
    """Returns a cell's text without checking it, or None for a cell that is neither text nor a number."""
    if is_empty(value):
        return ""
    return str(value).strip() if type(value) in (str, int, float, Decimal) else None


def text_of(row: Row, name: str, value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time):
        value = value.isoformat()
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise row.refuse(f"`{name}` must be text or a number, not {str(value)[:80]}.")
    text = str(value)
    check_limit(row.place, len(text), MAX_CELL_CHARACTERS, f"characters in `{name}`")
    if broken := _BROKEN_TEXT.search(text):
        raise row.refuse(f"`{name}` has {broken[0]!a}, which is what a wrong encoding leaves of a character.")
    # These could also begin a line of prose, but not inside a formula or at the start of a cell.
    short = (m for m in _ESCAPED_SHORT_COMMAND.finditer(text) if not m.start() or _is_in_formula(text, m.start()))
    if control := _ESCAPED_COMMAND.search(text) or next(short, None):
        advice = "Double LaTeX's backslashes in JSON" if control[0] in "\b\f\n\r\t" else "Remove it"
        raise row.refuse(f"`{name}` has the control character {control[0]!r}. {advice}.")
    return text.strip()


def _is_in_formula(text: str, position: int) -> bool:
    line = text[max(text.rfind("\n", 0, position) + 1, position - 500) : position]
    return line.replace("\\$", "").count("$") % 2 == 1 or line.rfind("\\(") > line.rfind("\\)")


def gold_of(row: Row, name: str, value: Any, is_solution: bool) -> str:
    text = _only_item(row, name, value)
    gold = _result_of(text)
    if gold is None:
        words = re.findall(r"(?<![\\\w])[A-Za-z]{2,}", re.sub(r"\\(?:text|begin|end)\{[^{}]*\}", "", text))
        is_prose = len(words) > _LONGEST_ANSWER_IN_WORDS or (
            len(words) > 2 and re.search(r"[.\n]\s*[A-Z]|=.*\.$", text)
        )
        if is_solution or is_prose:
            raise row.refuse(
                f"`{name}` should be an answer, or a solution that ends in `#### answer` or \\boxed{{}}, but is "
                f"{text[:80]!r}. Choose the column with `columns`; for problems of your own, run custom_mless."
            )
        gold = text
    gold = _as_before_widening(gold)
    _refuse_damage(row, gold)
    return gold


def _only_item(row: Row, name: str, value: Any) -> str:
    if type(value) is list and len(value) == 1:
        value = value[0]
    if type(value) is list or re.fullmatch(r"""\[\s*(['"]).*\1,?\s+\1.*\]|\[(['"]).*\2,\2.*\]""", str(value)[:1000]):
        raise row.refuse(f"`{name}` must be text, not a list of several, which may be alternatives or parts.")
    if isinstance(value, float) and abs(value) >= 2**53:
        value = f"{value:E}"
    text = text_of(row, name, value)
    item = _ONE_ITEM_LIST.fullmatch(text)
    # Printing a list doubles the backslashes in it.
    return (item[1] or item[2] or item[3] or "").replace("\\\\", "\\") if item else text


def _result_of(solution: str) -> str | None:
    _, mark, result = solution.rpartition("####")
    if mark and result.strip(" #\n"):
        result = result.strip().splitlines()[0]
        if len(result.split()) <= 3 and "\\boxed" not in solution:  # Otherwise it is a Markdown heading.
            return result
    return Boxes(solution).answer or stated_answer(solution)


def _as_before_widening(gold: str) -> str:
    """0.10000000149011612 is a float32's 0.1."""
    if re.fullmatch(r"-?\d+\.\d{9,20}", gold) and float(np.float32(gold)) == float(gold):
        short = str(np.float32(gold))
        return short if len(short.strip("-0.")) <= 7 and Decimal(gold) != Decimal(float(gold)) else gold
    return gold


def _refuse_damage(row: Row, gold: str) -> None:
    for pattern, cause in _DAMAGED_GOLDS:
        if re.fullmatch(pattern, gold):
            raise row.refuse(f"the answer {gold!r} {cause}.")
    if _DATE.fullmatch(gold):
        raise row.refuse(
            f"the answer {gold!r} is a date or a time, which is what a spreadsheet makes of 3/4 or 3:4. Format the "
            "column as text and type it again; write a real date inside \\text{}."
        )
    if row.has_decimal_commas and re.fullmatch(r"-?[\d.]+,\d+", gold):
        raise row.refuse(f"the answer {gold!r} may be a decimal or a list. Use a point, or a space after the comma.")
    if not grade(rf"\boxed{{{gold}}}", gold).correct:
        raise row.refuse(f"the answer {gold[:80]!r} would be graded wrong against itself. Do its braces match?")
