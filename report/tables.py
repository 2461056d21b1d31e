"""The report's tables, in a form that the page, the terminal and Markdown all show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from . import identity
from .comparisons import Comparison
from .entries import Entry, Measured
from .internals import MEASURES, LayerView
from .published import published
from .statistics import Estimate
from .studies import Ranking, Study
from .wording import interval, points, with_interval

PUBLISHED = "Published (not ranked)"


@dataclass(frozen=True)
class Number:
    text: str
    value: float
    """What it sorts by."""
    aside: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.aside}".strip()


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    headers: list[str]
    rows: list[list[str | Number]]

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)


def leaderboards(rankings: list[Ranking]) -> Iterator[Table]:
    for number, ranking in enumerate(rankings, 1):
        hidden = {"stop strings", "task version"}.difference(identity.differing([r.facts for r in rankings]))
        title = "; ".join(value for name, value in ranking.facts if value and name not in hidden)
        differences = identity.differing([rankings[0].facts, ranking.facts])
        note = f"Not ranked with table 1, from which it differs in: {', '.join(differences)}." if differences else ""
        headers = [
            "Model",
            "Condition",
            "n",
            "Accuracy",
            "Cut off",
            "No answer",
            "Difference",
            "95% interval",
        ]
        headers += ["Gained / lost", "Holm p", "Verdict", PUBLISHED]
        rows = []
        for study in ranking.studies:
            comparisons = {comparison.entry: comparison for comparison in study.comparisons}
            for m in study.measured:
                rows.append([study.title, *_measured(m), *_compared(comparisons.get(m.entry)), published(m.entry)])
        if not any(row[-1] for row in rows):
            headers, rows = headers[:-1], [row[:-1] for row in rows]
        yield Table(f"Table {number}: {title}", note, headers, rows)


def _percent(share: float, prefix: str = "") -> Number:
    return Number(f"{prefix}{share:.1%}", share)


def _estimate(estimate: Estimate) -> Number:
    value, _, ends = with_interval(estimate).partition(" ")
    return Number(value, estimate.value, ends)


def _points(share: float) -> Number:
    return Number(points(share), share)


def _measured(measured: Measured) -> list[str | Number]:
    record = measured.entry.run.record
    about = "≈" if record and record.manifest.estimated_lengths else ""
    return [
        measured.entry.label,
        Number(str(measured.n), measured.n),
        _percent(measured.accuracy.value),
        "–" if measured.cut_off is None else _percent(measured.cut_off, about),
        _percent(measured.no_answer),
    ]


def _compared(comparison: Comparison | None) -> list[str | Number]:
    if comparison is None:
        return [""] * 5
    d, p = comparison.difference, comparison.p_adjusted
    return [
        _points(d.value),
        Number(interval(d), d.low),
        "unpaired" if d.gained is None or d.lost is None else Number(f"{d.gained}/{d.lost}", d.gained - d.lost),
        Number("<0.001" if p < 0.001 else f"{p:.3f}", p),
        comparison.verdict,
    ]


def detail_tables(study: Study) -> Iterator[Table]:
    fillers = [c for c in study.comparisons if not c.entry.arm]
    positions, lengths = ({getattr(c.entry.condition, key) for c in fillers} - {0} for key in ("position", "length"))
    if len(positions) > 1:
        yield _pivot(
            study,
            "position",
            fillers,
            lambda e: e.condition.position,
            lambda e: f"{e.condition.filler_label}{_length(e)}",
        )
    if len(positions) > 1 or len(lengths) > 1 or any(c.entry.condition.text for c in fillers):
        yield _pivot(
            study,
            "token",
            fillers,
            lambda e: e.condition.filler_label,
            lambda e: f"{e.condition.position}{_length(e)}",
        )
    if passes := [name for name in study.measured[0].metrics if name.startswith("pass@")]:
        rows = [[m.entry.label, *(_percent(m.metrics[name]) for name in passes)] for m in study.measured]
        note = "The chance that k responses to a problem include a right one."
        yield Table(f"{study.title}: pass@k", note, ["Condition", *passes], rows)  # type: ignore[arg-type]


def _length(entry: Entry) -> str:
    seed = f", seed {entry.condition.seed}" if entry.condition.seed else ""
    return f" ×{entry.condition.length}{seed}" if entry.condition.length else seed


def _pivot(
    study: Study,
    by: str,
    comparisons: list[Comparison],
    column: Callable[[Entry], str],
    row: Callable[[Entry], str],
) -> Table:
    cells: dict[str, dict[str, Number]] = {}
    for c in comparisons:
        verdict = "" if c.verdict == "inconclusive" else f", {c.verdict}"
        text = f"{c.treated.accuracy.value:.1%} ({points(c.difference.value)}{verdict})"
        cells.setdefault(row(c.entry), {})[column(c.entry)] = Number(text, c.difference.value)
    columns = list(dict.fromkeys(column(c.entry) for c in comparisons))
    rows: list[list[str | Number]] = [[name, *(found.get(c, "") for c in columns)] for name, found in cells.items()]
    note = f"Accuracy and its difference in points. All {len(study.comparisons)} comparisons share one Holm correction."
    return Table(f"{study.title}: by {by}", note, ["Filler", *columns], rows)


def grader_table(studies: list[Study]) -> Table:
    rows: list[list[str | Number]] = []
    for study in studies:
        for c in study.comparisons:
            ours, plain = (m.metrics.get("substring_match") for m in (c.treated, c.baseline))
            if ours is not None and plain is not None:
                exact = [_percent(c.treated.accuracy.value), _points(c.difference.value)]
                rows.append([study.title, c.entry.label, *exact, _percent(ours), _points(ours - plain)])
    note = (
        "The paper's released script accepts a box that is any part of the gold. Use it only beside published figures."
    )
    headers = ["Model", "Condition", "Accuracy", "Difference", "Substring accuracy", "Substring difference"]
    return Table("The same responses under the paper's grader", note, headers, rows)


def mechanism_table(view: LayerView) -> Table:
    headers = [name.replace("_", " ").capitalize().replace("gini", "Gini") for name in MEASURES]
    rows: list[list[str | Number]] = [
        [
            s.entry.label,
            Number(str(s.n), s.n),
            *(_estimate(s.mean(name)) for name in MEASURES),
        ]
        for s in view.treated
    ]
    return Table(view.title, "Means over problems, with 95% intervals.", ["Condition", "n", *headers], rows)
