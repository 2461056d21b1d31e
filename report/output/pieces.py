"""What the exports share: a table in parts, so that the page can sort its rows, and names for files and labels."""

import re
from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Piece:
    """A table, or one of the several that a large one becomes. templates/tables.js joins it as `joined` does."""

    head: str
    rows: list[str]
    """All of the table's."""
    tail: str = ""
    headings: list[str] = field(default_factory=list)
    """For each row, what stands above it unless the row before has the same."""
    start: int = 0
    stop: int | None = None
    """The places, in the order of the moment, that this piece holds."""


def joined(pieces: list[Piece]) -> str:
    """Write out pieces, with the rows in the report's own order."""
    texts = []
    for piece in pieces:
        lines, above = [], ""
        for number in range(len(piece.rows))[piece.start : piece.stop]:
            heading = piece.headings[number] if piece.headings else ""
            lines += [heading if heading != above else "", piece.rows[number]]
            above = heading
        texts.append(piece.head + "".join(lines) + piece.tail)
    return "\n".join(texts)


class FileNames:
    """Turns titles into file names, and numbers those that would be the same."""

    def __init__(self) -> None:
        self.used = Counter[str]()

    def new(self, title: str) -> str:
        name = re.sub(r"[^a-z0-9]+", "-", title.lower())[-120:].strip("-") or "untitled"
        self.used[name] += 1
        return f"{name}_{self.used[name]}" if self.used[name] > 1 else name
