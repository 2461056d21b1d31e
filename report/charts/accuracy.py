"""Accuracy and its paired differences. These charts are narrow enough for a phone, and grow downwards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lm_eval_mless.statistics.fixed import Estimate

from ..analysis.pooling import Pooled
from ..analysis.rankings import Ranking
from ..analysis.results import ConditionResult, featured
from ..analysis.studies import Study
from .canvas import Chart, add_legend, colour, error_bars, in_groups, panels, wrapped
from .numbers import amount, axis_of

_ROWS_PER_CHART = 50
_MAX_GROUPS = 60
_MARGIN_COLOUR = "#e8ecef"


@dataclass(frozen=True)
class _Row:
    name: str
    result: ConditionResult | None = None
    """None for a heading."""
    estimate: Estimate | None = None
    margin: float | None = None
    is_pooled: bool = False


def bars(ranking: Ranking, number: int) -> Iterator[Chart]:
    rows, is_share = [], all(study.is_share for study in ranking.studies)
    for study in ranking.studies:
        rows += [_Row(study.title), *(_Row(m.result.label, m.result, m.accuracy) for m in study.measured)]
    scale, label = axis_of(ranking.studies[0].results[0], is_share)
    for group in in_groups(rows, _ROWS_PER_CHART):
        figure, axes = _listing(group)
        for place, row in enumerate(group):
            if row.result and row.estimate:
                values, errors = error_bars([row.estimate], scale)
                axes.barh([place], values, 0.75, xerr=errors, error_kw={"lw": 0.8}, color=colour(row.result))
                beside: dict[str, Any] = {"xycoords": axes.get_yaxis_transform(), "va": "center", "size": 8}
                axes.annotate(amount(row.estimate.value, is_share), (1.02, place), **beside)
        axes.set_xlabel(label)
        caption = (
            f"Leaderboard {number}, with 95% intervals. Overlapping intervals decide nothing; paired differences do."
        )
        yield Chart("accuracy", caption, figure)


def differences(ranking: Ranking, number: int) -> Iterator[Chart]:
    rows = []
    for study in (study for study in ranking.studies if study.comparisons):
        rows.append(_Row(study.title))
        for c in study.comparisons:
            rows.append(
                _Row(c.result.label + ("" if c.ids else " (unpaired)"), c.result, c.difference, c.judgement.margin)
            )
    corrected = "sequential" if ranking.studies[0].is_sequential else "uncorrected"
    caption = f"Leaderboard {number}: differences from the baseline, with {corrected} 95% intervals."
    yield from _dot_charts("differences", caption, rows)


def forest(pooled: list[Pooled]) -> Iterator[Chart]:
    for benchmark in dict.fromkeys((found.result.task.problem_set, found.result.metric) for found in pooled):
        rows = []
        for found in (found for found in pooled if (found.result.task.problem_set, found.result.metric) == benchmark):
            result, margin = found.result, found.judgement.margin
            rows.append(_Row(result.label))
            rows += [
                _Row(s.title, result, effect, margin)
                for (s, _), effect in zip(found.members, found.effects, strict=True)
            ]
            rows.append(_Row("Pooled", result, found.judgement.difference, margin, is_pooled=True))
        caption = f"Each model and their mean (the diamond) on shared problems of {benchmark[0]}, with 95% intervals."
        yield from _dot_charts(f"forest {benchmark[0]}", caption, rows)


def _dot_charts(name: str, caption: str, rows: list[_Row]) -> Iterator[Chart]:
    results = [row.result for row in rows if row.result]
    for group in in_groups(rows, _ROWS_PER_CHART):
        scale, label = axis_of(results[0], all(result.is_share for result in results), is_change=True)
        figure, axes = _listing(group)
        for place, row in enumerate(group):
            if row.margin:
                axes.barh(place, 2 * scale * row.margin, 1, -scale * row.margin, color=_MARGIN_COLOUR, lw=0)
            if row.result and row.estimate:
                _dots(axes, [place], [row.estimate], row.result, scale, row.is_pooled)
        _centre_on_zero(axes, label)
        yield Chart(
            name, caption + (" The grey band is the margin." if any(row.margin for row in group) else ""), figure
        )


def breakdown(study: Study) -> Iterator[Chart]:
    chosen = featured([c.result for c in study.comparisons if c.ids])
    comparisons = [c for c in study.comparisons if c.result in chosen]
    samples = {problem: c.result.task.samples[problem] for c in comparisons for problem in c.ids}
    groups = {key: sorted({getattr(s, key) for s in samples.values()} - {""}) for key in ("subject", "level")}
    groups = {key: values for key, values in groups.items() if 1 < len(values) <= _MAX_GROUPS}
    if not groups:
        return
    scale, label = axis_of(comparisons[0].result, study.is_share, is_change=True)
    height = max(map(len, groups.values())) * (0.08 * len(comparisons) + 0.14)
    figure, [row] = panels(1, len(groups), 3.0, max(height, 1.2), left=2.0, legend=len(comparisons))
    for axes, (key, values) in zip(row, groups.items(), strict=True):
        for rank, comparison in enumerate(comparisons):
            parts = [[p for p in comparison.ids if getattr(samples[p], key) == value] for value in values]
            offset = 0.7 * ((rank + 0.5) / len(comparisons) - 0.5)
            places = [place + offset for place, ids in enumerate(parts) if ids]
            _dots(axes, places, [comparison.difference_on(ids) for ids in parts if ids], comparison.result, scale)
        sizes = [sum(getattr(sample, key) == value for sample in samples.values()) for value in values]
        _name_rows(axes, [wrapped(f"{value} ({size})", 29, lines=1) for value, size in zip(values, sizes, strict=True)])
        _centre_on_zero(axes, label)
        by = "subtask" if comparisons[0].result.task.info.is_wrapped else key
        axes.set_title(wrapped(f"{study.title} by {by} (exploratory)", 42))
    add_legend(figure)
    caption = (
        "Exploratory: these many small comparisons are uncorrected, so some will stand out by chance. "
        "Brackets give the number of problems."
    )
    yield Chart(f"{study.title} breakdown", caption, figure)


def _listing(rows: list[_Row]) -> tuple[Figure, Axes]:
    figure, [[axes]] = panels(1, 1, 2.4, 0.2 * len(rows) + 0.2, left=2.2, above=0.05, right=0.55, legend=0)
    _name_rows(axes, [wrapped(row.name, 31 if row.result else 26, lines=1) for row in rows])
    axes.tick_params(axis="y", length=0)
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_fontweight("normal" if row.result else "bold")
    return figure, axes


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _dots(
    axes: Axes,
    places: list[float],
    found: Sequence[Estimate],
    result: ConditionResult,
    scale: float,
    is_pooled: bool = False,
) -> None:
    values, errors = error_bars(found, scale)
    marker = "D" if is_pooled else "s" if result.intervention else "o"
    axes.errorbar(
        values, places, xerr=errors, fmt=marker, ms=6 if is_pooled else 4, color=colour(result), label=result.label
    )


def _centre_on_zero(axes: Axes, label: str) -> None:
    reach = 1.05 * max(filter(math.isfinite, map(abs, axes.get_xlim())))
    axes.axvline(0, color="black", lw=0.7)
    axes.set(xlim=(-reach, reach), xlabel=label)
