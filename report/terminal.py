"""The findings and the leaderboard in the terminal."""

import itertools
from collections.abc import Iterable

import rich.box
import rich.console
import rich.table
from rich.text import Text

from lm_eval_mless.printing import printable

from .analysis import Analysis
from .tables import PUBLISHED, Number, Table, leaderboards
from .wording import headline

_STYLES = {"helps": "bold green", "hurts": "bold red"}
_NARROW = 120
_WIDE_ONLY = ("n", "Holm p", PUBLISHED)
_SHORT = {"Cut off": "Cut\noff", "No answer": "No\nanswer", "Difference": "Diff.", "Gained / lost": "Gained\n/ lost"}


def show(analysis: Analysis) -> None:
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = 200
    for table in leaderboards(analysis.rankings):
        console.print(_plain(table.title, "bold"))
        if table.note:
            console.print(_plain(table.note))
        for model, rows in itertools.groupby(table.rows, key=lambda row: str(row[0])):
            console.print(_plain(f"\n{model}", "bold"), _rich_table(table, rows, console.width < _NARROW))
        console.print()
    for study in analysis.studies:
        console.print(_plain(study.title, "bold"), _plain(headline(study)), sep=": ", soft_wrap=True)
        for note in study.notes:
            console.print(_plain(f"  {note}", "dim"), soft_wrap=True)
    for file in analysis.skipped:
        console.print(_plain(f"Skipped {file.path}: {file.reason}", "yellow"), soft_wrap=True)


def _rich_table(table: Table, rows: Iterable[list[str | Number]], is_narrow: bool) -> rich.table.Table:
    """One model's rows. Its name stands above them, which leaves the width to the numbers."""
    shown = [n for n, header in enumerate(table.headers) if n and not (is_narrow and header in _WIDE_ONLY)]
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=0 if is_narrow else (0, 1, 0, 0))
    for n in shown:
        header = _SHORT.get(table.headers[n], table.headers[n]) if is_narrow else table.headers[n]
        is_fixed = table.is_numeric(n) or header == "Verdict"
        drawn.add_column(header, justify="right" if table.is_numeric(n) else "left", no_wrap=is_fixed, overflow="fold")
    for row in rows:
        drawn.add_row(*(_plain(str(row[n]), _STYLES.get(str(row[n]), "")) for n in shown))
    return drawn


def _plain(text: str, style: str = "") -> Text:
    """Never read as markup or as an escape code."""
    return Text(printable(text), style)
