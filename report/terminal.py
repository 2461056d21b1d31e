"""The findings and the leaderboard in the terminal."""

import rich.box
import rich.console
import rich.table
from rich.text import Text

from lm_eval_mless.printing import printable

from .analysis import Analysis
from .tables import Table, leaderboards
from .wording import headline

_STYLES = {"helps": "bold green", "hurts": "bold red"}
_NARROW = 120
_WIDE_ONLY = ("n", "Holm p")


def show(analysis: Analysis) -> None:
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = 200
    for table in leaderboards(analysis.rankings):
        console.print(_plain(table.title, "bold"))
        if table.note:
            console.print(_plain(table.note))
        console.print(_rich_table(table, console.width))
    for study in analysis.studies:
        console.print(_plain(study.title, "bold"), _plain(headline(study)), sep=": ", soft_wrap=True)
        for note in study.notes:
            console.print(_plain(f"  {note}", "dim"), soft_wrap=True)
    for file in analysis.skipped:
        console.print(_plain(f"Skipped {file.path}: {file.reason}", "yellow"), soft_wrap=True)


def _rich_table(table: Table, width: int) -> rich.table.Table:
    """Each model heads its own rows, which leaves the width to the numbers."""
    shown = [n for n, header in enumerate(table.headers) if n and (width >= _NARROW or header not in _WIDE_ONLY)]
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, padding=(0, 1, 0, 0) if width >= _NARROW else 0)
    for n in shown:
        drawn.add_column(table.headers[n], justify="right" if table.is_numeric(n) else "left", overflow="fold")
    model = None
    for row in table.rows:
        if row[0] != model:
            model = row[0]
            drawn.add_row(_plain(str(model), "bold"))
        drawn.add_row(*(_plain(str(row[n]), _STYLES.get(str(row[n]), "")) for n in shown))
    return drawn


def _plain(text: str, style: str = "") -> Text:
    """Never read as markup or as an escape code."""
    return Text(printable(text), style)
