"""Turns a table's rows into problems: `problem_id`, `problem`, `answer`, `subject` and `level`."""

import math
import re
from decimal import Decimal

from lm_eval_mless.digest import digest
from lm_eval_mless.study.problems.tables import ProblemsError, Row

_PROBLEM_COLUMNS = ("problem", "question")
_ID_COLUMNS = ("problem_id", "unique_id", "id")
# In JSON, "\frac" or "\times" with one backslash is valid, and begins with a control character.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|\r(?=ight|ho\b)|\t(?=imes\b|ext\{|heta\b|frac\b)")


def is_header(names: set[str]) -> bool:
    return "answer" in names and not names.isdisjoint(_PROBLEM_COLUMNS)


def is_blank(row: Row) -> bool:
    return all(value is None or not str(value).strip() for _, value in row.cells)


def given_id(row: Row) -> str:
    return next(filter(None, (_cell(row, name).strip() for name in _ID_COLUMNS)), "")


def to_problem(row: Row) -> dict[str, str]:
    problem, answer = _cell(row, *_PROBLEM_COLUMNS).strip(), _cell(row, "answer").strip()
    for name, text in (("`problem` (or `question`)", problem), ("`answer`", answer)):
        if not text:
            columns = ", ".join(name for name, _ in row.cells)
            raise ProblemsError(f"{row.place}: {name} is missing or empty. The row has: {columns}.")
    if re.fullmatch(r"#(?:N/A|[A-Z/0]+[!?])", answer):
        raise ProblemsError(f"{row.place}: the answer is the spreadsheet error {answer}.")
    return {
        # A hash, unlike a row number, survives sorting the file or taking a part of it.
        "problem_id": given_id(row) or digest(problem, length=10),
        "problem": problem,
        "answer": answer,
        "subject": _cell(row, "subject").strip(),
        "level": _cell(row, "level").strip(),
    }


def _cell(row: Row, *names: str) -> str:
    found = [(name, value) for name, value in row.cells if name in names]
    if len(found) > 1:
        both = " and ".join(f"`{name}`" for name, _ in found)
        raise ProblemsError(f"{row.place}: columns {both} mean the same. Keep one.")
    name, value = found[0] if found else ("", None)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ProblemsError(f"{row.place}: `{name}` must be text or a number, not {value!r}.")
    if control := _CONTROL.search(str(value)):
        raise ProblemsError(
            f"{row.place}: `{name}` has the control character {control[0]!r}. Double LaTeX's backslashes in JSON."
        )
    return str(value)
