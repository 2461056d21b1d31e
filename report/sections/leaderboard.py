"""Every model under every condition, with the pooled effects and the contrasts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..analysis import Analysis, identity
from ..analysis.comparisons import Comparison
from ..analysis.contrasts import Contrast
from ..analysis.measured import Measured
from ..analysis.pooling import Pooled
from ..analysis.published import published
from ..analysis.rankings import Ranking
from ..analysis.results import ConditionResult
from ..analysis.studies import Study
from ..charts.numbers import amount, measure_name
from .blocks import Block, Cell, Column, Section, Table, Text
from .columns import count, judgement_columns, percent, points
from .notes import note_text

_HELP = (
    "A verdict needs a Holm-adjusted p below 0.05. Intervals are not adjusted, so one can exclude zero beside "
    "“inconclusive”, which does not mean that there is no effect: only a bound says that."
)
_PUBLISHED = (
    "Published figures are from Shi et al. 2025 (arXiv:2510.01032), on the full set, with its prompt and grader."
)
_APART = {"helps": "ahead", "hurts": "behind"}
_SEQUENTIAL = "These runs stopped by themselves. Their intervals and p already allow for every look and condition."


@dataclass(frozen=True)
class _Row:
    study: Study
    measured: Measured
    comparison: Comparison | None


def section(analysis: Analysis) -> Section:
    blocks: list[Block] = list(leaderboards(analysis.rankings))
    if analysis.pooled:
        blocks.append(_pooled(analysis.pooled))
    blocks += (_selection(study) for study in analysis.studies if study.contenders)
    if analysis.neighbours:
        blocks.append(_neighbours(analysis))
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
        notes += [_SEQUENTIAL] if any(row.comparison and row.comparison.stopping for row in rows) else []
        is_of_runs = any(row.measured.result.is_candidate for row in rows)
        if not is_of_runs and (differences := identity.differing([rankings[0].facts, ranking.facts])):
            notes.append(f"Not ranked with leaderboard 1, from which it differs in: {', '.join(differences)}.")
        yield Table.of(f"Leaderboard {number}: {title}", _columns(ranking.studies[0]), rows, " ".join(notes))


def _columns(study: Study) -> list[Column[_Row]]:
    def if_any(reason: str) -> Column[_Row]:
        """Make the column of a rare reason, which is shown only where that occurs."""
        header = {"unfinished_thought": "Thought cut off", "undecided": "Undecided"}[reason]
        return Column(header, lambda row: percent(row.measured.share_of(reason) or None), "Share of responses.", 2)

    is_of_runs = bool(study.results[0].run_label)
    compared: list[Column[_Row]] = judgement_columns(lambda row: row.comparison.judgement if row.comparison else None)
    return [
        Column("Task" if is_of_runs else "Model", lambda row: row.study.title),
        Column("Run" if is_of_runs else "Condition", lambda row: row.measured.result.label),
        Column("n", lambda row: count(row.measured.n), "Problems.", priority=3),
        Column(measure_name(study.results[0]), _accuracy, priority=2),
        Column("Baseline on these", _own_baseline, "Its score on the trials that are paired, where that differs.", 2),
        Column("Failed", _failed, "Replies that never came. They are left out.", priority=2),
        Column("Cut off", _cut_off, "Responses that ran into the token budget. ≈ marks an estimate.", priority=3),
        if_any("unfinished_thought"),
        Column("No answer", lambda row: percent(row.measured.no_answer), "For any reason.", priority=3),
        if_any("undecided"),
        *compared,
        Column("Prompt tokens", lambda row: _mean(row.measured.prompt_tokens), "The mean of a prompt.", priority=3),
        Column("Answer tokens", lambda row: _mean(row.measured.tokens), "The mean that were generated.", priority=2),
        Column("Answer characters", _characters, "The mean, where tokens were not counted.", priority=3),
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


def _own_baseline(row: _Row) -> Cell | None:
    score = row.comparison.baseline.accuracy.value if row.comparison else None
    if score is None or not row.study.baseline or math.isclose(score, row.study.baseline.accuracy.value):
        return None
    return Cell(amount(score, row.study.is_share), score)


def _failed(row: _Row) -> Cell | None:
    return count(row.measured.failed) if row.measured.failed else None


def _mean(number: float | None) -> Cell | None:
    return None if number is None else Cell(f"{number:.0f}", number)


def _characters(row: _Row) -> Cell | None:
    return _mean(row.measured.characters) if row.measured.tokens is None else None


def _cut_off(row: _Row) -> Cell | None:
    record = row.measured.result.run.record
    is_told = row.measured.outcomes and all(one.finish != "unknown" for one in row.measured.outcomes)
    is_exact = not record.manifest.estimated_lengths if record else is_told
    return percent(row.measured.cut_off, "" if is_exact else "≈")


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
        Column("n", lambda row: count(row.judgement.n), "The problems that all these models ran.", priority=3),
        *judgement_columns(lambda row: row.judgement),
        Column("Models disagree", lambda row: "yes" if row.models_disagree else None, "Then the mean speaks for none."),
    ]
    return Table.of("Pooled over models", columns, pooled, "It speaks of these models, on average, and of no others.")


def _selection(study: Study) -> Table:
    ranked = [(result, result.stopping.selection) for result in study.contenders if result.stopping]
    columns: list[Column[tuple[ConditionResult, Any]]] = [
        Column("Model", lambda row: study.title),
        Column("Rank", lambda row: count(row[1].rank)),
        Column("Condition", lambda row: row[0].label),
        Column("Score", lambda row: Cell(amount(row[1].score, study.is_share), row[1].score), "When it left, or won."),
        Column("Wordings", lambda row: count(row[1].wordings), "How many of each problem that score is over."),
    ]
    note = "These scores chose the winner, so they flatter it and are not tested. Only the winner's gain is a finding."
    return Table.of("The candidates", columns, ranked, note)


def _neighbours(analysis: Analysis) -> Table:
    titles = {study.baseline.result: study.title for study in analysis.studies if study.baseline}
    columns: list[Column[Contrast]] = [
        Column("Problem set", lambda row: row.study.problem_set),
        Column("Model", lambda row: row.study.title),
        Column("Next model", lambda row: titles[row.comparison.baseline.result]),
        Column("n", lambda row: count(row.comparison.treated.n), priority=3),
        *judgement_columns(lambda row: row.comparison.judgement, verdicts=_APART),
    ]
    note = "Paired tests of the plain prompt, corrected for every pair of a leaderboard's models."
    return Table.of("Which neighbours are apart", columns, analysis.neighbours, note)


def _contrasts(contrasts: list[Contrast]) -> Table:
    columns: list[Column[Contrast]] = [
        Column("Model", lambda row: row.study.title),
        Column("Condition", lambda row: row.comparison.result.label),
        Column("n", lambda row: count(row.comparison.treated.n), priority=3),
        *judgement_columns(lambda row: row.comparison.judgement),
    ]
    title = f"Against {contrasts[0].comparison.baseline.result.label}"
    return Table.of(title, columns, contrasts, "Each model's contrasts are a Holm family of their own.")
