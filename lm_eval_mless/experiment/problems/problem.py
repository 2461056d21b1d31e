"""A problem, and the error for one that cannot be read."""

from dataclasses import dataclass, field
from typing import Any


class ProblemsError(ValueError):
    """Problems that cannot be read without guessing. The message gives the file, the row and the cause."""


@dataclass(frozen=True)
class Problem:
    problem_id: str
    problem: str
    answer: str
    subject: str = ""
    level: str = ""
    columns: dict[str, str] = field(default_factory=dict, hash=False)
    """The text and number cells of the problem's row, as typed, by `column_name`. An empty cell is ""."""


@dataclass(frozen=True)
class Row:
    place: str
    """As in `my.csv, line 7`."""
    cells: list[tuple[str, Any]]
    """Pairs of column name and value; a name can occur twice."""
    has_decimal_commas: bool = False
    """Whether its file is of a kind that spreadsheets write where a comma is the decimal mark."""

    def refuse(self, cause: str) -> ProblemsError:
        return ProblemsError(f"{self.place}: {cause}")


def column_name(header: str) -> str:
    return "_".join(header.replace("\ufeff", "").replace("-", " ").lower().split())
