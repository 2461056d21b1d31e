"""Accuracy and its paired differences."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from ..comparisons import Comparison
from ..entries import featured
from ..statistics import Difference
from ..studies import Ranking, Study
from .canvas import Chart, add_legend, colour, error_bars, in_groups, panels, wrapped

_MODELS_PER_CHART = 6
_ROWS_PER_CHART = 50
_MAX_GROUPS = 20


def bars(ranking: Ranking, number: int) -> Iterator[Chart]:
    for studies in in_groups(ranking.studies, _MODELS_PER_CHART):
        shown = [[m for m in study.measured if m.entry in featured(study.entries)] for study in studies]
        labels = {m.entry.label for group in shown for m in group}
        most = max(map(len, shown))
        width = max(7.0, min(10.0, len(studies) * 0.42 * (most + 1)))
        figure, [[axes]] = panels(1, 1, width, 2.6, below=0.7, legend=len(labels))
        step = 0.8 / max(most, 4)
        for place, group in enumerate(shown):
            for rank, measured in enumerate(group):
                x = place + step * (rank - (len(group) - 1) / 2)
                values, errors = error_bars([measured.accuracy], 100)
                style = {"color": colour(measured.entry), "label": measured.entry.label}
                axes.bar([x], values, step * 0.9, yerr=errors, error_kw={"lw": 0.8}, **style)
                axes.annotate(
                    f"{values[0]:.1f}",
                    (x, 100 * measured.accuracy.high),
                    (0, 2),
                    textcoords="offset points",
                    ha="center",
                    size=7.5,
                )
        axes.locator_params(axis="y", nbins=6)
        characters = int(width / len(studies) * 12)
        axes.set_xticks(range(len(studies)), [wrapped(study.title, characters, lines=3) for study in studies])
        axes.set(xlim=(-0.55, len(studies) - 0.45), ylim=(0, axes.get_ylim()[1] * 1.05), ylabel="Accuracy (%)")
        axes.set_title(wrapped(f"Accuracy on {ranking.facts[0][1]}", 80))
        add_legend(figure)
        caption = (
            f"Table {number}: accuracy with 95% intervals. Overlapping intervals decide nothing; the paired "
            "differences do."
        )
        yield Chart("accuracy", caption, figure)


def differences(ranking: Ranking, number: int) -> Iterator[Chart]:
    rows: list[Study | Comparison] = []
    for study in ranking.studies:
        rows += [study, *study.comparisons] if study.comparisons else []
    for group in in_groups(rows, _ROWS_PER_CHART):
        figure, [[axes]] = panels(1, 1, 5, 0.2 * len(group) + 0.3, left=2.7, legend=0)
        names = []
        for place, row in enumerate(group):
            if isinstance(row, Study):
                names.append(wrapped(row.title, 32, lines=1))
            else:
                names.append(wrapped(row.entry.label + ("" if row.ids else " (unpaired)"), 36, lines=1))
                _dots(axes, [place], [row.difference], row)
        _finish(axes, names, "Difference from the baseline")
        axes.tick_params(axis="y", length=0)
        for label, row in zip(axes.get_yticklabels(), group, strict=True):
            label.set_fontweight("bold" if isinstance(row, Study) else "normal")
        caption = (
            f"Table {number}: differences with 95% intervals, which are not corrected for the number of comparisons."
        )
        yield Chart("differences", caption, figure)


def breakdown(study: Study) -> Iterator[Chart]:
    chosen = featured([c.entry for c in study.comparisons if c.ids])
    comparisons = [c for c in study.comparisons if c.entry in chosen]
    samples = {problem: c.entry.leaf.samples[problem] for c in comparisons for problem in c.ids}
    groups = {key: sorted({getattr(s, key) for s in samples.values()} - {""}) for key in ("subject", "level")}
    groups = {key: values for key, values in groups.items() if 1 < len(values) <= _MAX_GROUPS}
    if not groups:
        return
    height = max(map(len, groups.values())) * (0.08 * len(comparisons) + 0.14)
    figure, [row] = panels(1, len(groups), 3.0, max(height, 1.2), left=2.0, legend=len(comparisons))
    for axes, (key, values) in zip(row, groups.items(), strict=True):
        for rank, comparison in enumerate(comparisons):
            parts = [[p for p in comparison.ids if getattr(samples[p], key) == value] for value in values]
            offset = 0.7 * ((rank + 0.5) / len(comparisons) - 0.5)
            places = [place + offset for place, ids in enumerate(parts) if ids]
            _dots(axes, places, [comparison.difference_on(ids) for ids in parts if ids], comparison)
        sizes = [sum(getattr(sample, key) == value for sample in samples.values()) for value in values]
        names = [wrapped(f"{value} ({size})", 29, lines=1) for value, size in zip(values, sizes, strict=True)]
        _finish(axes, names, wrapped(f"{study.title} by {key} (exploratory)", 42))
    add_legend(figure)
    caption = (
        "Exploratory: these many small comparisons are uncorrected, so some will stand out by chance. "
        "Brackets give the number of problems."
    )
    yield Chart(f"{study.title} breakdown", caption, figure)


def _dots(axes: Axes, places: list[float], found: list[Difference], comparison: Comparison) -> None:
    values, errors = error_bars(found, 100)
    entry = comparison.entry
    axes.errorbar(
        values,
        places,
        xerr=errors,
        fmt="D" if entry.arm else "o",
        ms=4,
        color=colour(entry),
        label=entry.label,
    )


def _finish(axes: Axes, names: list[str], title: str) -> None:
    reach = max(map(abs, axes.get_xlim()))
    axes.axvline(0, color="black", lw=0.7)
    axes.set_yticks(range(len(names)), names)
    axes.set(
        xlim=(-reach, reach),
        ylim=(len(names) - 0.4, -0.6),
        xlabel="Difference in accuracy (points)",
        title=title,
    )
