"""Defines a problem, the row of a file from which it is read, and the error for a row that cannot be read."""

from dataclasses import dataclass, field
from typing import Any


class ProblemsError(ValueError):
    """Problems that cannot be read without guessing. The message gives the file, the row and the cause."""


@dataclass(frozen=True)
class Problem:
    """A question with its gold answer. The subject and the level only label the report's charts."""

    problem_id: str
    problem: str
    answer: str
    subject: str = ""
    level: str = ""
    columns: dict[str, str] = field(default_factory=dict, hash=False)
    """The text and number cells of the problem's row, as typed, by `column_name`. An empty cell is ""."""


@dataclass(frozen=True)
class Row:
    """One row of a table, with what is needed to tell the user about it."""

    place: str
    """As in `my.csv, line 7`."""
    cells: list[tuple[str, Any]]
    """Pairs of column name and value; a name can occur twice."""
    delimiter: str = ""
    """What separates the cells, if the file is delimited text."""
    suspicions: dict[str, str] = field(default_factory=dict)
    """A message for each kind of thing that looks odd in this row."""

    def refuse(self, cause: str) -> ProblemsError:
        """Returns the error to raise for this row."""
        return ProblemsError(f"{self.place}: {cause}")

    def suspect(self, subject: str, cause: str) -> None:
        """Notes something that may be damage and may be meant. The row is read as typed, with a warning."""
        self.suspicions[cause] = f"{self.place}: {subject} {cause}"


def column_name(header: str) -> str:
    """Returns a header in the form in which columns are compared: `Final Answer` becomes `final_answer`."""
    return "_".join(header.replace("\ufeff", "").replace("-", " ").lower().split())
