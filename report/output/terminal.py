"""The findings, the leaderboard and the plan in the terminal."""

import itertools

import rich.box
import rich.console
import rich.table
import rich.text

from lm_eval_mless.printing import printable
from lm_eval_mless.records.parsing import Skipped

from ..sections.blocks import Block, Cell, Finding, Fold, Passage, Section, Table, Text, walk

_STYLES = {"helps": "bold green", "hurts": "bold red", "bounded": "bold blue", "open": "bold"}
_NARROW = 150


def show(sections: list[Section], skipped: list[Skipped]) -> None:
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = 220
    # The findings come last, where they stay in view.
    first, *others = (section for section in sections if section.in_terminal)
    for section in [*others, first]:
        console.print(_plain(section.title, "bold underline"))
        for block in walk(section.blocks):
            _show_block(console, block)
        console.print()
    for file in skipped:
        console.print(_plain(f"Skipped {file.path}: {file.reason}", "yellow"), soft_wrap=True)


def _show_block(console: rich.console.Console, block: Block) -> None:
    lines: list[list[rich.text.Text]] = []
    match block:
        case Table():
            console.print(_plain(f"\n{block.title}", "bold"), *[_plain(block.note)] * bool(block.note), sep="\n")
            for name, rows in itertools.groupby(block.rows, key=lambda row: row[0].text):
                console.print(_plain(f"\n{name}", "bold"), _rich_table(block, list(rows), console.width < _NARROW))
        case Finding(subject, statements):
            lines = [[_plain(subject, "bold")]]
            lines += [[_plain(f"  {s.conclusion}", _STYLES.get(s.tone, "")), _plain(s.evidence)] for s in statements]
        case Fold(title):
            lines = [[_plain(title, "bold")]]
        case Passage(title, text):
            lines = [[_plain(f"  {title}")], [_plain(f"    {text}", "dim")]]
        case Text(text):
            lines = [[_plain(text, "yellow")]]
    for line in lines:
        console.print(*line, soft_wrap=True)


def _rich_table(table: Table, rows: list[list[Cell]], is_narrow: bool) -> rich.table.Table:
    """Lay out rows that share their first cell. It stands above them, which leaves the width to the numbers."""
    shown = [n for n, column in enumerate(table.columns) if n and not (is_narrow and column.priority > 2)]
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=0 if is_narrow else (0, 1, 0, 0))
    for n in shown:
        is_fixed = table.is_numeric(n) or any(row[n].tone for row in rows)
        justify: rich.console.JustifyMethod = "right" if table.is_numeric(n) else "left"
        drawn.add_column(_plain(table.headers[n]), justify=justify, no_wrap=is_fixed, overflow="fold")
    for row in rows:
        drawn.add_row(*(_plain(str(row[n]), _STYLES.get(row[n].tone, "")) for n in shown))
    return drawn


def _plain(text: str, style: str = "") -> rich.text.Text:
    """Wrap text so that it is never read as markup or as an escape code."""
    return rich.text.Text(printable(text), style)
