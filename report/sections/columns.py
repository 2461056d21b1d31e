"""The columns of a measurement and of a comparison, described once for every table that has them."""

from collections.abc import Callable
from typing import TypeVar

from lm_eval_mless.statistics.verdicts import Judgement

from ..charts.numbers import change, interval
from .blocks import Cell, Column
from .wording import bound_of, p_value, tone_of

_Row = TypeVar("_Row")


def count(number: int) -> Cell:
    return Cell(str(number), number)


def percent(share: float | None, prefix: str = "") -> Cell | None:
    return None if share is None else Cell(f"{prefix}{share:.1%}", share)


def points(share: float | None) -> Cell | None:
    return None if share is None else Cell(change(share), share)


def judgement_columns(
    judgement_of: Callable[[_Row], Judgement | None], verdicts: dict[str, str] | None = None
) -> list[Column[_Row]]:
    """Make the columns of a judgement. `verdicts` gives other words for `helps` and `hurts`."""

    def verdict(judgement: Judgement) -> Cell:
        return Cell((verdicts or {}).get(judgement.verdict, judgement.verdict), tone=tone_of(judgement))

    def where_compared(cell: Callable[[Judgement], Cell | str | None]) -> Callable[[_Row], Cell | str | None]:
        return lambda row: cell(judgement) if (judgement := judgement_of(row)) else None

    return [
        Column("Difference", where_compared(_difference), "In points, for a score between 0 and 1."),
        Column(
            "95% interval",
            where_compared(_interval),
            "Not corrected for the number of comparisons, unless the run stopped by itself.",
            priority=2,
        ),
        Column("Gained / lost", where_compared(_flips), "Problems that got better, and worse.", priority=3),
        Column("Holm p", where_compared(_p), "The primary comparison is tested alone.", priority=3),
        Column("Verdict", where_compared(verdict), "It needs a p below 0.05."),
        Column("Bound", where_compared(bound_of), "What the interval rules out, against the margin.", priority=2),
    ]


def _difference(judgement: Judgement) -> Cell:
    return Cell(change(judgement.difference.value, judgement.margin is not None), judgement.difference.value)


def _interval(judgement: Judgement) -> Cell:
    return Cell(interval(judgement.difference, judgement.margin is not None), judgement.difference.low)


def _flips(judgement: Judgement) -> Cell | str:
    gained, lost = judgement.gains_and_losses
    return "unpaired" if gained is None or lost is None else Cell(f"{gained}/{lost}", gained - lost)


def _p(judgement: Judgement) -> Cell:
    return Cell(p_value(judgement.p_adjusted), judgement.p_adjusted, "(primary)" if judgement.is_primary else "")
