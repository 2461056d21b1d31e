"""Accuracy over the filler's length, and over ARM's settings."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..entries import Measured
from ..studies import Study
from ..wording import points
from .canvas import Chart, add_legend, colour, panels, wrapped


def lengths(study: Study) -> Iterator[Chart]:
    by_position = defaultdict[str, defaultdict[str, list[Measured]]](lambda: defaultdict(list))
    for comparison in study.comparisons:
        condition = comparison.entry.condition
        if condition.length and not comparison.entry.arm:
            seed = f", seed {condition.seed}" if condition.seed else ""
            by_position[condition.position][condition.filler_label + seed].append(comparison.treated)
    for position, lines in by_position.items():
        if study.baseline is None or all(len(line) < 2 for line in lines.values()):
            continue
        figure, [[axes]] = panels(1, 1, 7, 2.6, legend=len(lines) + 1)
        plain, grey = study.baseline.accuracy, colour(study.baseline.entry)
        axes.axhline(100 * plain.value, color=grey, ls="--", label=study.baseline.entry.label)
        axes.axhspan(100 * plain.low, 100 * plain.high, color=grey, alpha=0.1, lw=0)
        for label, line in lines.items():
            x, shade = [m.entry.condition.length for m in line], colour(line[0].entry)
            axes.plot(x, [100 * m.accuracy.value for m in line], "o-", ms=4, color=shade, label=label)
            axes.fill_between(
                x,
                [100 * m.accuracy.low for m in line],
                [100 * m.accuracy.high for m in line],
                color=shade,
                alpha=0.13,
                lw=0,
            )
        axes.set(
            xlabel="Filler length (units)",
            ylabel="Accuracy (%)",
            title=wrapped(f"{study.title}, position {position}", 80),
        )
        add_legend(figure)
        yield Chart(
            f"{study.title} lengths {position}",
            "Accuracy against length. Bands are 95% intervals of each accuracy.",
            figure,
        )


def arm_grid(study: Study) -> Iterator[Chart]:
    runs = [c for c in study.comparisons if c.entry.arm and c.entry.condition.is_baseline]
    if len(runs) < 2:
        return
    by_strength = sorted(runs, key=lambda c: (c.entry.arm["c"] or 0, c.entry.arm["fraction"] or 0))
    rows = list(dict.fromkeys(c.entry.arm_strength for c in by_strength))
    columns = sorted({c.entry.arm["percentile"] for c in runs})
    figure, [[axes]] = panels(1, 1, max(3.5, 0.95 * len(columns)), max(1.2, 0.5 * len(rows)), left=1.2, legend=0)
    grid = np.full((len(rows), len(columns)), np.nan)
    for c in runs:
        row, column = rows.index(c.entry.arm_strength), columns.index(c.entry.arm["percentile"])
        grid[row, column] = c.difference.value
        axes.text(column, row, f"{points(c.difference.value)}\n{c.verdict}", ha="center", va="center", size=8)
    reach = 1.8 * max(float(np.nanmax(np.abs(grid))), 0.05)  # Pale enough for black text.
    axes.pcolormesh(
        np.arange(len(columns) + 1) - 0.5,
        np.arange(len(rows) + 1) - 0.5,
        grid,
        cmap="RdBu",
        vmin=-reach,
        vmax=reach,
    )
    axes.set_xticks(range(len(columns)), [f"{percentile:g}" for percentile in columns])
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="Percentile", title=wrapped(f"{study.title} with ARM", 46))
    caption = (
        "ARM's difference from the baseline in points, blue for a gain. Verdicts share one Holm correction "
        f"over {len(study.comparisons)} comparisons."
    )
    yield Chart(f"{study.title} arm", caption, figure)
