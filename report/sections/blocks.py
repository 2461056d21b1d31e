"""What a section is made of. The page, the terminal and the exports each know how to show these, and nothing else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from ..analysis import Analysis
from ..analysis.studies import Study
from ..charts.canvas import Chart

_Row = TypeVar("_Row")


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None
    """What a number sorts by."""
    aside: str = ""
    tone: str = ""
    """`helps`, `hurts`, `bounded` or `open`."""

    def __str__(self) -> str:
        return f"{self.text} {self.aside}".strip()


@dataclass(frozen=True)
class Column(Generic[_Row]):
    header: str
    cell: Callable[[_Row], Cell | str | None]
    """None leaves the cell empty, and a column that is wholly empty is left out."""
    help: str = ""
    priority: Literal[1, 2, 3] = 1
    """A phone shows 1, a narrow terminal 1 and 2, and everything else all."""
    is_sortable: bool = True


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    columns: list[Column[Any]]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, title: str, columns: Sequence[Column[_Row]], items: Iterable[_Row], note: str = "") -> "Table":
        found = [[column.cell(item) for column in columns] for item in items]
        kept = [number for number in range(len(columns)) if any(row[number] is not None for row in found)]
        rows = [[_as_cell(row[number]) for number in kept] for row in found]
        return cls(title, note, [columns[number] for number in kept], rows)

    @property
    def headers(self) -> list[str]:
        return [column.header for column in self.columns]

    def is_numeric(self, column: int) -> bool:
        return any(row[column].value is not None for row in self.rows)


def _as_cell(content: Cell | str | None) -> Cell:
    return content if isinstance(content, Cell) else Cell(content or "")


@dataclass(frozen=True)
class Text:
    text: str
    is_notice: bool = False


@dataclass(frozen=True)
class Statement:
    conclusion: str
    evidence: str
    tone: str


@dataclass(frozen=True)
class Finding:
    subject: str
    statements: list[Statement]
    model_id: str = ""
    """The study's anchor, for links to its parts of other sections."""


@dataclass(frozen=True)
class Passage:
    """Text to be copied as it is."""

    title: str
    text: str
    is_code: bool = False


@dataclass(frozen=True)
class Facts:
    items: dict[str, str]


@dataclass(frozen=True, eq=False)
class Charts:
    draw: Callable[[], Iterable[Chart]]


@dataclass(frozen=True)
class Widget:
    """A part of the page that the script of this name in templates/ fills."""

    name: str
    data: Callable[[], Iterable[tuple[str, Any]]]
    """Named pieces of JSON, each unpacked only when it is needed."""


@dataclass(frozen=True)
class Fold:
    title: str
    blocks: list["Block"]
    model_id: str = ""
    is_open: bool = False


Block = Table | Text | Finding | Passage | Facts | Charts | Widget | Fold


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    help: str
    blocks: list[Block] = field(default_factory=list)
    in_terminal: bool = False
    in_markdown: bool = True


def walk(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        if isinstance(block, Fold):
            yield from walk(block.blocks)


def model_id(analysis: Analysis, study: Study) -> str:
    return f"model-{analysis.studies.index(study) + 1}"


def by_model(analysis: Analysis, blocks_of: Callable[[Study], Iterable[Block]]) -> list[Block]:
    """Make a fold for each study that has something to show, open if it is the only study."""
    folds = (
        Fold(s.title, list(blocks_of(s)), model_id(analysis, s), len(analysis.studies) == 1) for s in analysis.studies
    )
    return [fold for fold in folds if fold.blocks]
