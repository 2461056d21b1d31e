"""A table as CSV or Markdown. Whatever is in a cell stays text."""

import csv
import io
import re
from collections.abc import Iterable

from lm_eval_mless.common.text import printable

from ..sections.blocks import Table
from .pieces import Piece

# A signed number, fraction or range is no formula, and must reach pandas unchanged.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[+-](?![\d.,/% ]*(?: to [+-]?[\d.]+)?\Z))")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(value) for value in row] for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if _FORMULA.match(value) else "") + printable(value)


def as_csv(table: Table) -> list[Piece]:
    return [Piece(csv_text([table.headers]), [csv_text([map(str, row)]) for row in table.rows])]


def as_markdown(table: Table) -> list[Piece]:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(markdown_text(str(cell)) for cell in cells) + " |\n"

    rules = ["---:" if table.is_numeric(number) else "---" for number in range(len(table.columns))]
    above = filter(None, [f"### {markdown_text(table.title)}", markdown_text(table.note), line(table.headers)])
    return [Piece("\n\n".join(above) + line(rules), list(map(line, table.rows)))]


def markdown_text(text: str) -> str:
    text = " ".join(printable(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|$~#!]", r"\\\g<0>", text)
