"""Finds which of a row's columns hold the problem, its answer, its id, its subject and its level."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.problems.cells import as_typed, gold_of, is_empty, text_of
from lm_eval_mless.experiment.problems.problem import Problem, Row, column_name

# The first group of which a row has a column counts.
USUAL_NAMES = {
    "problem": (
        ("problem", "question"),
        ("problem_text", "question_text", "problem_statement", "prompt", "query"),
        ("instruction",),
        ("input",),
    ),
    "answer": (
        ("answer",),
        ("final_answer", "expected_answer", "correct_answer", "gold_answer", "gold", "ground_truth", "answers"),
        ("target",),
        ("solution",),
    ),
    "problem_id": (("problem_id",), ("unique_id",), ("id",)),
    "subject": (("subject",), ("type",), ("category",), ("topic",)),
    "level": (("level",), ("difficulty",)),
}
# `choices` or `option_a`.
_OPTIONS = re.compile(r"(?:answer_)?(?:choices?|options?|distractors?|endings?)(?:_?[a-e\d])?|op[a-e]|candidates")
_PART_OF_THE_PROBLEM = {"body", "passage", "passages", "paragraph", "story", "article", "premise"}
_MAYBE_PART_OF_THE_PROBLEM = {"context", "background", "table", "image", "images", "figure", "input"}


@dataclass(frozen=True)
class Columns:
    """Makes problems of rows, by the columns that the user chose or else by their usual names."""

    chosen: Mapping[str, list[str]] = field(default_factory=dict)
    """The `columns` setting."""
    used: Collection[str] = ()
    """The columns that a template sends to the model, by `column_name`."""

    def is_header(self, names: set[str]) -> bool:
        """Whether these column names include a problem and an answer."""
        return all(self._names(role, names) for role in ("problem", "answer"))

    def given_id(self, row: Row) -> str:
        """Returns the id that the row states, or an empty string."""
        return self._text(row, "problem_id")

    def to_problem(self, row: Row, is_solution: bool = False) -> Problem:
        """Reads a row. With `is_solution`, the answer must be a worked solution that marks its result."""
        present = [name for name, _ in row.cells]
        for name in (column_name(name) for names in self.chosen.values() for name in names):
            if name not in present:
                raise row.refuse(f"`columns` names `{name}`, but the row has: {', '.join(present)}.")
        problem, answers = self._text(row, "problem"), self._cells(row, "answer")
        for role, is_missing in (("`problem` (or `question`)", not problem), ("`answer`", not answers)):
            if is_missing:
                raise row.refuse(f"{role} is missing or empty. The row has: {', '.join(present)}. See `columns`.")
        gold = gold_of(row, *answers[0], is_solution=is_solution)
        if row.delimiter and problem.lower().rstrip(":") in ("total", "grand total", "sum", "average"):
            row.suspect(f"the problem {problem!r}", "may be a spreadsheet's row of totals")
        if "problem" not in self.chosen:
            self._check_unseen_columns(row, gold)
        if "answer" not in self.chosen:
            _check_other_answers(row, answers[0][0], gold)
        return Problem(
            # A hash, unlike a row number, survives sorting the file or taking a part of it.
            problem_id=self.given_id(row) or digest(problem, length=10),
            problem=problem,
            answer=gold,
            subject=self._text(row, "subject"),
            level=self._text(row, "level"),
            columns=self._all_cells(row),
        )

    def _all_cells(self, row: Row) -> dict[str, str]:
        """Returns the row's cells as text. Only those that the model will see are checked for damage."""
        found: dict[str, str] = {}
        for name, value in row.cells:
            text = text_of(row, name, value) if name in self.used and not is_empty(value) else as_typed(value)
            if name and text is not None and found.setdefault(name, text) != text and name in self.used:
                raise row.refuse(f"two columns are named `{name}`, and differ. Keep one.")
        return found

    def _names(self, role: str, present: set[str]) -> list[str]:
        """Returns the names, among those present, of the columns that have this role."""
        if role in self.chosen:
            return [name for name in map(column_name, self.chosen[role]) if name in present]
        return next(filter(None, ([name for name in group if name in present] for group in USUAL_NAMES[role])), [])

    def _cells(self, row: Row, role: str) -> list[tuple[str, Any]]:
        """Returns the filled cell that has this role, or several where `columns` joins them."""
        filled = [(name, value) for name, value in row.cells if not is_empty(value)]
        # An empty answer is a mistake to report, not a reason to try the next column.
        among = row.cells if role in ("problem", "answer") else filled
        names = self._names(role, {name for name, _ in among})
        found = [cell for name in names for cell in filled if cell[0] == name]
        if role in self.chosen and len(found) <= len(names):
            return found
        if len({str(value).strip() for _, value in found}) > 1:
            both = " and ".join(f"`{name}`" for name, _ in found)
            raise row.refuse(f"columns {both} mean the same, and differ. Keep one, or choose with `columns`.")
        return found[:1]

    def _text(self, row: Row, role: str) -> str:
        cells = self._cells(row, role)
        if role in ("subject", "level"):  # These only label a chart.
            return " ".join(str(value).strip() for _, value in cells)
        return "\n".join(text_of(row, name, value) for name, value in cells)

    def _check_unseen_columns(self, row: Row, gold: str) -> None:
        """Looks for options or context in a column that the model will not see."""
        seen = self._names("problem", {name for name, _ in row.cells})
        unseen = {name: value for name, value in row.cells if name not in (*seen, *self.used) and not is_empty(value)}
        lettered = ["a"] if {"a", "b", "c"} <= set(unseen) else []
        for name in (*filter(_OPTIONS.fullmatch, unseen), *lettered):
            if _points_to_an_option(gold, unseen[name]):
                raise row.refuse(
                    f"the options in `{name}` would be lost. Run a multiple-choice task with any_mless, "
                    """or, if the problems stand without them, say so: "columns": {"problem": "question"}."""
                )
        for name in unseen:
            advice = f'Join it to the problem with "columns": {json.dumps({"problem": [name, *seen[:1]]})}'
            if name in _PART_OF_THE_PROBLEM or (name, seen) == ("input", ["instruction"]):
                raise row.refuse(
                    f"the model would never see the column `{name.capitalize()}`. {advice}, or name the problem alone."
                )
            if name in _MAYBE_PART_OF_THE_PROBLEM or _OPTIONS.fullmatch(name):
                row.suspect(f"the column `{name}`", f"is not shown to the model. {advice}, if it belongs there")


def _points_to_an_option(gold: str, options: Any) -> bool:
    """Whether the gold is a letter or an index, which means nothing without the options."""
    is_index = type(options) is list and gold.isdecimal() and gold not in map(str, options)
    return is_index or gold.strip("()").upper() in tuple("ABCDEFGHIJ")


def _check_other_answers(row: Row, used: str, gold: str) -> None:
    for name, value in row.cells:
        if name != used and name in USUAL_NAMES["answer"][1] and not is_empty(value) and str(value).strip() != gold:
            row.suspect(f"the gold {gold!r}, from `{used}`,", f"differs from `{name}`")
