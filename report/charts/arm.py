"""Accuracy over ARM's settings."""

from collections.abc import Iterator

import numpy as np

from lm_eval_mless.comparing.study import Study
from lm_eval_mless.experiment.arm import ArmSettings

from .canvas import Chart, panels, wrapped
from .numbers import change, outcome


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
