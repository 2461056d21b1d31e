"""Every model under every condition, with the pooled effects and the contrasts."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..analysis import Analysis, identity
from ..analysis.comparisons import Comparison
from ..analysis.contrasts import Contrast
from ..analysis.pooling import Pooled
from ..analysis.published import published
from ..analysis.results import Measured
from ..analysis.studies import Ranking, Study
from ..charts.numbers import amount, measure_name
from .blocks import Block, Cell, Column, Section, Table, Text
from .columns import count, judgement_columns, percent, points
from .wording import note_text

_HELP = (
    "A verdict needs a Holm-adjusted p below 0.05. Intervals are not adjusted, so one can exclude zero beside "
    "“inconclusive”, which does not mean that there is no effect: only a bound says that."
)
_PUBLISHED = (
    "Published figures are from Shi et al. 2025 (arXiv:2510.01032), on the full set, with its prompt and grader."
)


@dataclass(frozen=True)
class _Row:
    study: Study
    measured: Measured
    comparison: Comparison | None


def section(analysis: Analysis) -> Section:
    blocks: list[Block] = list(leaderboards(analysis.rankings))
    if analysis.pooled:
        blocks.append(_pooled(analysis.pooled))
    if analysis.contrasts:
        blocks.append(_contrasts(analysis.contrasts))
    blocks += (Text(f"{study.title}: {note_text(note)}", True) for study in analysis.studies for note in study.notes)
    return Section("leaderboard", "Leaderboard", _HELP, blocks, in_terminal=True)


def leaderboards(rankings: list[Ranking]) -> Iterator[Table]:
    hidden = {"stop strings", "task version", "grader"}.difference(identity.differing([r.facts for r in rankings]))
    for number, ranking in enumerate(rankings, 1):
        title = "; ".join(value for name, value in ranking.facts if value and name not in hidden)
        rows = []
        for study in ranking.studies:
            comparisons = {comparison.result: comparison for comparison in study.comparisons}
            rows += [_Row(study, measured, comparisons.get(measured.result)) for measured in study.measured]
        notes = [_PUBLISHED] if any(map(_published, rows)) else []
        if differences := identity.differing([rankings[0].facts, ranking.facts]):
            notes.append(f"Not ranked with leaderboard 1, from which it differs in: {', '.join(differences)}.")
        yield Table.of(f"Leaderboard {number}: {title}", _columns(ranking.studies[0]), rows, " ".join(notes))


def _columns(study: Study) -> list[Column[_Row]]:
    def if_any(reason: str) -> Column[_Row]:
        """Rare reasons take up a column only where they occur."""
        header = {"unfinished_thought": "Thought cut off", "undecided": "Undecided"}[reason]
        return Column(header, lambda row: percent(row.measured.share_of(reason) or None), "Share of responses.", 2)

    compared: list[Column[_Row]] = judgement_columns(lambda row: row.comparison.judgement if row.comparison else None)
    return [
        Column("Model", lambda row: row.study.title),
        Column("Condition", lambda row: row.measured.result.label),
        Column("n", lambda row: count(row.measured.n), "Problems.", priority=3),
        Column(measure_name(study.results[0]), _accuracy, priority=2),
        Column("Cut off", _cut_off, "Responses that ran into the token budget. ≈ marks an estimate.", priority=3),
        if_any("unfinished_thought"),
        Column("No answer", lambda row: percent(row.measured.no_answer), "For any reason.", priority=3),
        if_any("undecided"),
        *compared,
        Column(
            "Boxed only",
            lambda row: points(row.comparison.boxed_delta) if row.comparison else None,
            "The difference if only boxed answers count. A gap between the two is a change of format.",
            priority=3,
        ),
        Column("Published (not ranked)", _published, priority=3, is_sortable=False),
    ]


def _accuracy(row: _Row) -> Cell:
    return Cell(amount(row.measured.accuracy.value, row.study.is_share), row.measured.accuracy.value)


def _cut_off(row: _Row) -> Cell | None:
    record = row.measured.result.run.record
    return percent(row.measured.cut_off, "" if record and not record.manifest.estimated_lengths else "≈")


def _published(row: _Row) -> str | None:
    texts = [
        f"{figure.percent:.1f}% ({'' if figure.gain is None else f'{figure.gain:+.1f}, '}paper's Table {figure.table})"
        for figure in published(row.measured.result)
    ]
    return "; ".join(texts) or None


def _pooled(pooled: list[Pooled]) -> Table:
    columns: list[Column[Pooled]] = [
        Column("Problem set", lambda row: row.result.task.problem_set),
        Column("Condition", lambda row: row.result.label),
        Column("Models", lambda row: count(len(row.members)), priority=2),
        Column("n", lambda row: count(len(row.ids)), "The problems that all these models ran.", priority=3),
        *judgement_columns(lambda row: row.judgement),
    ]
    return Table.of("Pooled over models", columns, pooled, "It speaks of these models, on average, and of no others.")


def _contrasts(contrasts: list[Contrast]) -> Table:
    columns: list[Column[Contrast]] = [
        Column("Model", lambda row: row.study.title),
        Column("Condition", lambda row: row.comparison.result.label),
        Column("n", lambda row: count(row.comparison.treated.n), priority=3),
        *judgement_columns(lambda row: row.comparison.judgement),
    ]
    title = f"Against {contrasts[0].comparison.baseline.result.label}"
    return Table.of(title, columns, contrasts, "Each model's contrasts are a Holm family of their own.")
