"""The affine fit and the activation shift."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lm_eval_mless.records.recording import HISTOGRAM_EDGES

from ..analysis.summaries import LayerView, Summary
from .canvas import BASELINE_COLOUR, Chart, add_legend, colour, dots_side_by_side, panels, wrapped

_RATIOS = {"sparsity_ratio": "Sparsity", "l1_ratio": "L1", "l2_ratio": "L2", "gini_ratio": "Gini"}
_TICKS = (-1, -0.01, 0, 0.01, 1)


def mechanism(view: LayerView) -> Iterator[Chart]:
    shown = view.featured or view.treated[:1]
    figure, grid = panels(2 if view.fillers else 1, 2, 4.4, 1.8, legend=len(shown) + 2)
    if view.fillers:
        for axes, name, label in zip(
            grid[0], ("scale", "change_explained"), ("Scale", "Change explained"), strict=True
        ):
            dots_side_by_side(axes, {s.result: s.means(f"head_{name}") for s in view.fillers})
            dots_side_by_side(
                axes, {s.result: s.means(f"untrained_head_{name}") for s in view.fillers}, is_control=True
            )
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
            axes.set(
                xlim=(0.4, view.heads + 0.6),
                xlabel="Head",
                ylabel=label,
                title=wrapped(f"{view.title}: affine fit", 62),
            )
        grid[0][0].axhline(1, color="black", lw=0.7)
        grid[0][1].set_ylim(0, 1.02)

    histogram, ratios = grid[-1]
    _histogram(histogram, shown)
    histogram.set_title(wrapped(f"{view.title}: MLP activations", 62))
    dots_side_by_side(ratios, {s.result: [s.mean(name) for name in _RATIOS] for s in shown})
    controls = {s.result: [s.mean(f"untrained_{name}") for name in _RATIOS if s.has_control] for s in shown}
    dots_side_by_side(ratios, controls, is_control=True)
    ratios.axhline(1, color="black", lw=0.7)
    ratios.set_xticks(range(1, len(_RATIOS) + 1), list(_RATIOS.values()))
    ratios.ticklabel_format(axis="y", useOffset=False)
    ratios.set(ylabel="Ratio to the baseline", title=wrapped(f"{view.title}: activation shift", 62))
    add_legend(figure)
    caption = (
        "The question's tokens against the same tokens in the baseline, with 95% intervals over problems. "
        "The histogram's bins are logarithmic on both sides of zero."
    )
    yield Chart(f"{view.title} mechanism", caption, figure)


def _histogram(axes: Axes, summaries: list[Summary]) -> None:
    places = np.arange(len(HISTOGRAM_EDGES))
    plain = [100 * share.value for share in summaries[0].means("baseline_histogram")]
    axes.stairs(np.nan_to_num(plain), places, fill=True, color=BASELINE_COLOUR, alpha=0.3, label="w/o")
    for summary in summaries:
        shares = np.nan_to_num([100 * share.value for share in summary.means("histogram")])
        axes.stairs(shares, places, color=colour(summary.result), label=summary.result.label)
    axes.set_xticks(np.interp(_TICKS, HISTOGRAM_EDGES, places), [f"{tick:g}" for tick in _TICKS])
    axes.set(xlabel="Activation", ylabel="Share of activations (%)")
