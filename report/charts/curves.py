"""Draws one panel of attention curves."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from lm_eval_mless.printing import printable

from ..analysis.summaries import LayerView, Summary, aligned_curve
from .canvas import colour, wrapped

SINK_NOTE = " Where the first token draws far more attention than any other, it is left out of the plotted range."
_SINK_RATIO = 1.5
_TITLE_CHARACTERS = 40


@dataclass
class CurvePainter:
    """Paints the panels of one chart, and keeps the note that its caption needs."""

    is_mean: bool = False
    has_left_out_sink: bool = False

    @property
    def note(self) -> str:
        return SINK_NOTE if self.has_left_out_sink else ""

    def paint(self, axes: Axes, view: LayerView, head: int, summaries: list[Summary], is_aligned: bool) -> None:
        """Draw one head's curves. `head` counts from 1."""
        curves = [self._curve(summary, head - 1, is_aligned) for summary in summaries]
        is_lined_up = self.is_mean and bool(summaries[-1].full.origin)
        rest = max(_peak(values[1:]) for _, values, _ in curves)
        first = int(not is_lined_up and any(values[0] > _SINK_RATIO * rest for _, values, _ in curves))
        self.has_left_out_sink |= bool(first)
        for summary, (x, values, half) in zip(summaries, curves, strict=True):
            x, values, shade = x[first:], values[first:], colour(summary.result)
            axes.plot(x, values, color=shade, label=summary.result.label)
            if half is not None:
                axes.fill_between(x, values - half[first:], values + half[first:], color=shade, alpha=0.25, lw=0)
        axes.set_ylim(0, 1.18 * max(1e-6, *(_peak(values[first:]) for _, values, _ in curves)))
        if not is_aligned:
            self._shade_fillers(axes, summaries)
        title = f"{view.title} Head {head}"
        if len(title) > _TITLE_CHARACTERS:
            title = f"{wrapped(view.study.title, _TITLE_CHARACTERS, lines=1)}\nLayer {view.layer} Head {head}"
        axes.set_title(printable(title))
        axes.set(
            xlabel=("Tokens from the filler's place" if is_lined_up else "Token position") + " (aligned)" * is_aligned,
            ylabel="Average attention weight",
        )

    def _curve(self, summary: Summary, head: int, is_aligned: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        if self.is_mean:
            return (summary.aligned if is_aligned else summary.full).band(head)
        assert summary.example
        values = (aligned_curve(summary.example) if is_aligned else summary.example.received)[head]
        return np.arange(len(values)), values, None

    def _shade_fillers(self, axes: Axes, summaries: list[Summary]) -> None:
        spans = [self._filler(summary) for summary in summaries]
        for summary, span in zip(summaries, spans, strict=True):
            if span:
                axes.axvspan(span.start - 0.5, span.stop - 0.5, color=colour(summary.result), alpha=0.1, lw=0)
        if span := max(spans, key=len):
            axes.text(
                (span.start + span.stop) / 2,
                0.98,
                "filler",
                transform=axes.get_xaxis_transform(),
                ha="center",
                va="top",
                size=8,
            )

    def _filler(self, summary: Summary) -> range:
        if not self.is_mean:
            assert summary.example
            return summary.example.filler
        start, size = (int(np.median(np.array(summary.series[name]))) for name in ("filler_start", "filler_tokens"))
        return range(size) if summary.full.origin else range(start, start + size)


def _peak(values: np.ndarray) -> float:
    return float(values[np.isfinite(values)].max(initial=0))
