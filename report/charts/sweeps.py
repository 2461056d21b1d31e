"""Accuracy over the filler's length."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..analysis.measured import Measured
from ..analysis.studies import Study
from .canvas import Chart, add_legend, colour, error_bars, panels, wrapped
from .numbers import axis_of


def lengths(study: Study) -> Iterator[Chart]:
    by_position = defaultdict[str, defaultdict[str, list[Measured]]](lambda: defaultdict(list))
    for comparison in study.comparisons:
        condition = comparison.result.condition
        if condition.length and not comparison.result.intervention:
            seed = f", seed {condition.seed}" if condition.seed else ""
            by_position[condition.position][condition.filler_label + seed].append(comparison.treated)
    for position, lines in by_position.items():
        if study.baseline is None or all(len(line) < 2 for line in lines.values()):
            continue
        scale, label = axis_of(study.baseline.result, study.is_share)
        figure, [[axes]] = panels(1, 1, 5, 2.6, legend=len(lines) + 1)
        plain, grey = study.baseline.accuracy, colour(study.baseline.result)
        axes.axhline(scale * plain.value, color=grey, ls="--", label=study.baseline.result.label)
        if np.isfinite(plain.low):
            axes.axhspan(scale * plain.low, scale * plain.high, color=grey, alpha=0.1, lw=0)
        run = sorted({measured.result.condition.length for line in lines.values() for measured in line})
        for rank, (name, line) in enumerate(lines.items()):
            aside = 0.4 * ((rank + 0.5) / len(lines) - 0.5)  # So that no point hides another.
            places = [run.index(measured.result.condition.length) + aside for measured in line]
            values, errors = error_bars([measured.accuracy for measured in line], scale)
            axes.errorbar(
                places, values, errors, fmt="o-", ms=4, elinewidth=0.8, color=colour(line[0].result), label=name
            )
        axes.set_xticks(range(len(run)), [str(length) for length in run])
        axes.set(xlabel="Filler length (units)", ylabel=label, title=wrapped(f"{study.title}, position {position}", 70))
        add_legend(figure)
        caption = "The lengths that were run, evenly spaced. Bars, and the baseline's band, are 95% intervals."
        yield Chart(f"{study.title} lengths {position}", caption, figure)
