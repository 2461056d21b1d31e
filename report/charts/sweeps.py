"""An effect over a sweep: of the filler's length, or of ARM's settings."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.study import Study
from lm_eval_mless.experiment.arm import ArmSettings
from lm_eval_mless.experiment.names import filler_name

from .canvas import Chart, add_legend, colour, error_bars, panels, wrapped
from .numbers import axis_of, change, measure_name, outcome, problems


def has_lengths(study: Study) -> bool:
    return sum(one.result.condition.length > 0 for one in study.comparisons) > 1


def lengths(study: Study) -> Iterator[Chart]:
    """Draw differences, not scores: lengths that ran on other problems would otherwise seem to differ."""
    by_position = defaultdict[str, defaultdict[str, list[Comparison]]](lambda: defaultdict(list))
    for comparison in study.comparisons:
        condition = comparison.result.condition
        if condition.length and not comparison.result.intervention:
            seed = f", seed {condition.seed}" if condition.seed else ""
            by_position[condition.position][filler_name(condition) + seed].append(comparison)
    for position, lines in by_position.items():
        if any(len(line) > 1 for line in lines.values()):
            yield _chart(study, position, lines)


def _chart(study: Study, position: str, lines: dict[str, list[Comparison]]) -> Chart:
    scale, label = axis_of(measure_name(study.first), study.is_share, is_change=True)
    figure, [[axes]] = panels(1, 1, 2.4)
    axes.axhline(0, color="black", lw=0.7)
    run = sorted({one.result.condition.length for line in lines.values() for one in line})
    sizes = {one.treated.n for line in lines.values() for one in line}
    for rank, (name, line) in enumerate(lines.items()):
        aside = 0.4 * ((rank + 0.5) / len(lines) - 0.5)  # So that no point hides another.
        places = [run.index(one.result.condition.length) + aside for one in line]
        values, errors = error_bars([one.difference for one in line], scale)
        axes.errorbar(places, values, errors, fmt="o-", ms=4, elinewidth=0.8, color=colour(line[0].result), label=name)
        if len(sizes) > 1:
            for place, value, one in zip(places, values, line, strict=True):
                axes.annotate(f"n = {one.treated.n}", (place, value), (4, 4), textcoords="offset points", size=6.5)
    axes.set_xticks(range(len(run)), [str(length) for length in run])
    axes.set(xlabel="Filler length", ylabel=label, title=wrapped(f"{study.title}, position {position}", 70, lines=1))
    add_legend(figure)
    shared = problems(min(sizes)) if len(sizes) == 1 else "n problems"
    caption = (
        f"Each length against the plain prompt on the same {shared}, with 95% intervals. Lengths are evenly spaced."
    )
    return Chart(f"{study.title} lengths {position}", caption, figure)


def grid(study: Study) -> Iterator[Chart]:
    alone = [c for c in study.comparisons if c.result.condition.is_baseline]
    runs = {c.result.intervention: c for c in alone if isinstance(c.result.intervention, ArmSettings)}
    if len(runs) < 2:
        return
    rows = list(dict.fromkeys(arm.strength for arm in sorted(runs, key=lambda arm: (arm.c or 0, arm.fraction or 0))))
    columns = sorted({arm.percentile for arm in runs})
    figure, [[axes]] = panels(1, 1, max(1.2, 0.55 * len(rows)), left=1.2)
    changes = np.full((len(rows), len(columns)), np.nan)
    for arm, comparison in runs.items():
        row, column = rows.index(arm.strength), columns.index(arm.percentile)
        changes[row, column] = comparison.difference.value
        text = f"{change(comparison.difference.value, study.is_share)}\n{outcome(comparison.judgement)}"
        text += f"\nn = {comparison.treated.n}"
        axes.text(column, row, text, ha="center", va="center", size=min(8, 30 / len(columns)))
    reach = 1.8 * max(float(np.nanmax(np.abs(changes))), 0.05)  # Pale enough for black text.
    edges = (np.arange(len(side) + 1) - 0.5 for side in (columns, rows))
    axes.pcolormesh(*edges, changes, cmap="RdBu", vmin=-reach, vmax=reach)
    axes.set_xticks(range(len(columns)), [f"{percentile:g}" for percentile in columns])
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="Percentile", title=wrapped(f"{study.title} with ARM", 60, lines=1))
    caption = "ARM's difference from the plain model on the same n problems, in blue for a rise, for each setting."
    yield Chart(f"{study.title} arm", caption, figure)
