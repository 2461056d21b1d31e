"""The affine fit and the activation shift."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lm_eval_mless.comparing.mechanism import LayerView, Summary
from lm_eval_mless.experiment.names import PLAIN_PROMPT
from lm_eval_mless.results.recording import HISTOGRAM_EDGES

from .canvas import BASELINE_COLOUR, Chart, add_legend, colour, dots_side_by_side, panels, wrapped
from .numbers import recorded

_RATIOS = {"sparsity_ratio": "Sparsity", "l1_ratio": "L1 norm", "l2_ratio": "L2 norm", "gini_ratio": "Gini"}
_TICKS = (-1, -0.01, 0, 0.01, 1)


def affine_fit(view: LayerView) -> Iterator[Chart]:
    """Draw, head by head, how far a filler only rescales and shifts the attention output."""
    if not view.fillers:
        return
    figure, [[scale], [explained]] = panels(2, 1, 1.3)
    for axes, name, label in ((scale, "scale", "Fitted scale"), (explained, "change_explained", "Change explained")):
        dots_side_by_side(axes, {s.result: s.means(f"head_{name}") for s in view.fillers})
        dots_side_by_side(axes, {s.result: s.means(f"untrained_head_{name}") for s in view.fillers}, is_control=True)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes.set(xlim=(0.4, view.heads + 0.6), xlabel="Head", ylabel=label)
    scale.set_title(wrapped(view.title, 70, lines=1))
    scale.axhline(1, color="black", lw=0.7)
    explained.set_ylim(0, 1.02)
    add_legend(figure)
    caption = (
        "Each head's output with filler, fitted as its output without, times a scale, plus a shift. Below is the share "
        f"of the change that this fit explains. Means with 95% intervals, over {recorded(view.fillers)}."
    )
    yield Chart(f"{view.title} affine fit", caption, figure)


def activations(view: LayerView) -> Iterator[Chart]:
    """Draw how the MLP's activations on the question's tokens change."""
    shown = view.featured or view.treated[:1]
    figure, [[histogram], [ratios]] = panels(2, 1, 1.3)
    _histogram(histogram, shown)
    histogram.set_title(wrapped(view.title, 70, lines=1))
    dots_side_by_side(ratios, {s.result: [s.mean(name) for name in _RATIOS] for s in shown})
    controls = {s.result: [s.mean(f"untrained_{name}") for name in _RATIOS if s.has_control] for s in shown}
    dots_side_by_side(ratios, controls, is_control=True)
    ratios.axhline(1, color="black", lw=0.7)
    ratios.set_xticks(range(1, len(_RATIOS) + 1), list(_RATIOS.values()))
    ratios.ticklabel_format(axis="y", useOffset=False)
    ratios.set(ylabel="Ratio to plain prompt")
    add_legend(figure)
    caption = (
        "The MLP's activations on the question's tokens, in bins that are logarithmic on both sides of zero. Below, a "
        f"ratio of 1 is no change. Means with 95% intervals, over {recorded(shown)}."
    )
    yield Chart(f"{view.title} activations", caption, figure)


def _histogram(axes: Axes, summaries: list[Summary]) -> None:
    places = np.arange(len(HISTOGRAM_EDGES))
    plain = [100 * share.value for share in summaries[0].means("baseline_histogram")]
    axes.stairs(np.nan_to_num(plain), places, fill=True, color=BASELINE_COLOUR, alpha=0.3, label=PLAIN_PROMPT)
    for summary in summaries:
        shares = np.nan_to_num([100 * share.value for share in summary.means("histogram")])
        axes.stairs(shares, places, color=colour(summary.result), label=summary.result.name)
    axes.set_xticks(np.interp(_TICKS, HISTOGRAM_EDGES, places), [f"{tick:g}" for tick in _TICKS])
    axes.set(xlabel="Activation", ylabel="Share (%)")
