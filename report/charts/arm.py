"""Accuracy over ARM's settings."""

from collections.abc import Iterator

import numpy as np

from lm_eval_mless.interventions.arm.settings import ArmSettings

from ..analysis.studies import Study
from .canvas import Chart, panels, wrapped
from .numbers import change


def grid(study: Study) -> Iterator[Chart]:
    alone = [c for c in study.comparisons if c.result.condition.is_baseline]
    runs = {c.result.intervention: c for c in alone if isinstance(c.result.intervention, ArmSettings)}
    if len(runs) < 2:
        return
    rows = list(dict.fromkeys(arm.strength for arm in sorted(runs, key=lambda arm: (arm.c or 0, arm.fraction or 0))))
    columns = sorted({arm.percentile for arm in runs})
    figure, [[axes]] = panels(1, 1, max(3.5, 0.95 * len(columns)), max(1.2, 0.5 * len(rows)), left=1.2, legend=0)
    changes = np.full((len(rows), len(columns)), np.nan)
    for arm, comparison in runs.items():
        row, column = rows.index(arm.strength), columns.index(arm.percentile)
        changes[row, column] = comparison.difference.value
        text = f"{change(comparison.difference.value, study.is_share)}\n{comparison.verdict}"
        axes.text(column, row, text, ha="center", va="center", size=8)
    reach = 1.8 * max(float(np.nanmax(np.abs(changes))), 0.05)  # Pale enough for black text.
    edges = (np.arange(len(side) + 1) - 0.5 for side in (columns, rows))
    axes.pcolormesh(*edges, changes, cmap="RdBu", vmin=-reach, vmax=reach)
    axes.set_xticks(range(len(columns)), [f"{percentile:g}" for percentile in columns])
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="Percentile", title=wrapped(f"{study.title} with ARM", 46))
    yield Chart(f"{study.title} arm", "ARM's difference from the baseline, blue for a rise, with its verdict.", figure)
