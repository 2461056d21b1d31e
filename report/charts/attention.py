"""The attention figures. Heads count from 1."""

from collections.abc import Iterator

import numpy as np

from lm_eval_mless.comparing.mechanism import LayerView, Summary

from . import curves
from .canvas import Chart, add_legend, colour, dots_side_by_side, in_groups, panels, wrapped
from .numbers import problems, recorded

_HEADS = 3
_THIRD_OF_THE_PAGE = 3.55
_NO_FIRST_TOKEN = "The first token, which often draws far more attention than any other, is left out."


def has_curves(view: LayerView) -> bool:
    return bool(view.baseline and view.lead and view.lead.series["head_change"])


def choose_heads(view: LayerView, asked: list[int] | None) -> list[int]:
    """Choose the heads to draw: those asked for, or else those whose curves the lead condition changes most."""
    if present := [head for head in asked or () if head <= view.heads]:
        return present
    assert view.lead
    changes = np.mean(np.array(view.lead.series["head_change"]), axis=0)
    return [int(head) + 1 for head in np.argsort(-changes, kind="stable")[:_HEADS]]


def mean_lines(view: LayerView, heads: list[int]) -> Iterator[Chart]:
    """Draw each head's mean attention with and without the lead condition, as a chart of its own."""
    assert view.lead
    for head in heads:
        figure, [[axes]] = panels(1, 1, 1.6, _THIRD_OF_THE_PAGE, above=0.42)
        curves.with_and_without(axes, view, head)
        axes.set_title(f"{wrapped(view.study.title, 44, lines=1)}\nlayer {view.layer}, head {head} of {view.heads}")
        add_legend(figure)
        caption = f"The mean over the {problems(view.lead.n)} recorded, with its 95% band."
        yield Chart(f"{view.title} head {head}", caption, figure)


def one_problem(view: LayerView, heads: list[int]) -> Iterator[Chart]:
    """Draw the example problem as the paper does: with the filler taken out, and with it in place."""
    if view.lead and view.lead.example:
        for group in in_groups(heads, _HEADS):
            yield _two_columns(f"{view.title} one problem", view, [(head, [view.lead]) for head in group])


def fillers_compared(view: LayerView, head: int) -> Iterator[Chart]:
    """Draw slashes beside a real word, and beside unrelated words."""
    slashes = view.of_kind("mless")
    others = [other for other in map(view.of_kind, ("mful", "random")) if other and other.example]
    if slashes and slashes.example and others:
        yield _two_columns(f"{view.title} fillers", view, [(head, [slashes, other]) for other in others])


def _two_columns(name: str, view: LayerView, rows: list[tuple[int, list[Summary]]]) -> Chart:
    assert view.baseline
    figure, grid = panels(len(rows), 2, 1.15, above=0.42)
    for (left, right), (head, summaries) in zip(grid, rows, strict=True):
        curves.one_problem(left, head, [view.baseline, *summaries], is_aligned=True)
        curves.one_problem(right, head, summaries, is_aligned=False)
        for axes in (left, right):
            axes.set_title(f"{wrapped(view.study.title, 32, lines=1)}\nlayer {view.layer}, head {head}")
    add_legend(figure)
    caption = (
        f"Problem {view.problem_id}. On the left, the filler is taken out, so that the same tokens line up. On the "
        f"right, it is in place and shaded. {_NO_FIRST_TOKEN}"
    )
    return Chart(name, caption, figure)


def shares(view: LayerView) -> Iterator[Chart]:
    """Draw, head by head, the share of the question's attention that goes to the filler."""
    fillers = [summary for summary in view.fillers if any(summary.series["filler_tokens"])]
    if not fillers:
        return
    figure, [[axes]] = panels(1, 1, 2.0)
    dots_side_by_side(axes, {summary.result: summary.means("head_filler_share") for summary in fillers})
    dots_side_by_side(axes, {s.result: s.means("untrained_head_filler_share") for s in fillers}, is_control=True)
    for rank, summary in enumerate(fillers):
        axes.axhline(summary.mean("uniform_share").value, color=colour(summary.result), ls=(4 * rank, (4, 4)), lw=0.9)
    axes.plot([], [], "k--", lw=0.9, label="even attention")
    axes.set_xticks(range(1, view.heads + 1, 1 + view.heads // 21))
    axes.set(ylim=(0, 1.02), xlabel="Head", ylabel="Share that goes to the filler")
    axes.set_title(wrapped(view.title, 70, lines=1))
    add_legend(figure)
    caption = (
        f"The attention that the question gives to the filler, over {recorded(fillers)}, with 95% intervals. "
        "A head that attended evenly to all tokens would lie on the dashed line of the same colour."
    )
    yield Chart(f"{view.title} shares", caption, figure)
