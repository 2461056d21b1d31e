"""Draws one panel of attention curves."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from lm_eval_mless.comparing.mechanism import LayerView, Summary, aligned_curve
from lm_eval_mless.experiment.names import PLAIN_PROMPT

from .canvas import BASELINE_COLOUR, colour

_FILLER_COLOUR = "#f3e6c8"


class _Curve(NamedTuple):
    x: np.ndarray
    values: np.ndarray
    half_interval: np.ndarray | None


def with_and_without(axes: Axes, view: LayerView, head: int) -> None:
    """Draw a head's mean curve under the lead condition, and the plain prompt's at the same tokens' places."""
    assert view.lead
    _draw(axes, _Curve(*view.lead.plain.band(head - 1)), BASELINE_COLOUR, PLAIN_PROMPT)
    _draw(axes, _Curve(*view.lead.full.band(head - 1)), colour(view.lead.result), view.lead.result.name)
    _shade(axes, range(int(np.median(np.array(view.lead.series["filler_tokens"])))))
    _finish(axes, f"Tokens from the start of the {'filler' if view.lead.result.has_filler else 'question'}")


def one_problem(axes: Axes, head: int, summaries: list[Summary], is_aligned: bool) -> None:
    """Draw a head's curves on the example problem, with the filler taken out if `is_aligned`, or else shaded."""
    examples = [(summary.result, summary.example) for summary in summaries if summary.example]
    for result, seen in examples:
        values = (aligned_curve(seen) if is_aligned else seen.received)[head - 1]
        _draw(axes, _Curve(np.arange(1, len(values)), values[1:], None), colour(result), result.name)
    if not is_aligned:
        _shade(axes, max((seen.filler for _, seen in examples), key=len))
    _finish(axes, "Token position, without the filler" if is_aligned else "Token position")


def _draw(axes: Axes, curve: _Curve, shade: str, label: str) -> None:
    x, values, half = curve
    axes.plot(x, values, color=shade, label=label, lw=1.2, solid_joinstyle="round")
    if half is not None:
        axes.fill_between(x, values - half, values + half, color=shade, alpha=0.22, lw=0)


def _shade(axes: Axes, filler: range) -> None:
    if filler:
        axes.axvspan(filler.start - 0.5, filler.stop - 0.5, color=_FILLER_COLOUR, alpha=0.6, lw=0, zorder=0)
        middle = (filler.start + filler.stop) / 2
        axes.text(middle, 0.97, "filler", transform=axes.get_xaxis_transform(), ha="center", va="top", color="#7a5c17")


def _finish(axes: Axes, label: str) -> None:
    values = np.concatenate([np.asarray(line.get_ydata(), float) for line in axes.lines])
    axes.set_ylim(0, 1.18 * float(values[np.isfinite(values)].max(initial=1e-6)))
    axes.margins(x=0.01)
    axes.locator_params("x", nbins=7)
    axes.set(xlabel=label, ylabel="Attention received")
