"""The attention figures."""

from collections.abc import Iterator

import numpy as np

from ..analysis.summaries import LayerView, Summary
from .canvas import Chart, add_legend, colour, dots_side_by_side, in_groups, panels, wrapped
from .curves import CurvePainter

_COLUMNS = 3
_PANEL = 2.6, 1.7
_TWO_ROWS = "Above: the same tokens with and without filler. Below: the full sequence, with the filler shaded."


def choose_heads(view: LayerView, asked: list[int] | None) -> tuple[list[int], str]:
    """Choose the heads to draw, counted from 1, and say in a sentence how they were chosen."""
    if present := [head for head in asked or () if head <= view.heads]:
        return present, "Heads as given with --heads."
    changes = np.mean(np.array(view.fillers[0].series["head_change"]), axis=0)
    heads = [int(head) + 1 for head in np.argsort(-changes, kind="stable")[:_COLUMNS]]
    return (
        heads,
        f"Heads are those whose aligned curve the filler changes most, of {view.heads}; --heads picks others.",
    )


def has_curves(view: LayerView) -> bool:
    return bool(view.baseline and view.fillers and view.fillers[0].series["head_change"])


def by_head(view: LayerView, asked: list[int] | None, is_mean: bool) -> Iterator[Chart]:
    heads, how = choose_heads(view, asked)
    if is_mean:
        what = f"Mean over {view.fillers[0].n} problems with its 95% band, as far as half the prompts reach."
    elif view.fillers[0].example:
        what = f"Problem {view.problem_id}."
    else:
        return
    for group in in_groups(heads, _COLUMNS):
        name = f"{view.title} {'mean' if is_mean else 'heads'}"
        yield _two_rows(name, f"{what} {how}", [(view, head) for head in group], is_mean)


def by_model(views: list[LayerView], asked: list[int] | None) -> Iterator[Chart]:
    columns = [(view, choose_heads(view, asked)[0][0]) for view in views if view.fillers[0].example]
    for group in in_groups(columns, _COLUMNS):
        yield _two_rows("attention by model", f"One head of each model. {_problems(group)}", group, is_mean=False)


def _two_rows(name: str, caption: str, columns: list[tuple[LayerView, int]], is_mean: bool) -> Chart:
    figure, (above, below) = panels(2, len(columns), *_PANEL, legend=2)
    painter = CurvePainter(is_mean)
    for top, bottom, (view, head) in zip(above, below, columns, strict=True):
        assert view.baseline
        painter.paint(top, view, head, [view.baseline, view.fillers[0]], is_aligned=True)
        painter.paint(bottom, view, head, [view.fillers[0]], is_aligned=False)
    add_legend(figure)
    return Chart(name, f"{caption} {_TWO_ROWS}{painter.note}", figure)


def mless_and_mful(view: LayerView, asked: list[int] | None) -> Iterator[Chart]:
    if pair := _with_examples(view, "mless", "mful"):
        assert view.baseline
        figure, [[left, right]] = panels(1, 2, 4.4, 1.9)
        painter, head = CurvePainter(), choose_heads(view, asked)[0][0]
        painter.paint(left, view, head, [view.baseline, *pair], is_aligned=True)
        painter.paint(right, view, head, pair, is_aligned=False)
        add_legend(figure)
        caption = f"Slashes against a real word, on problem {view.problem_id}: aligned, and over the full sequence."
        yield Chart(f"{view.title} mless mful", caption + painter.note, figure)


def mless_and_random(views: list[LayerView], asked: list[int] | None) -> Iterator[Chart]:
    columns = [(view, choose_heads(view, asked)[0][0]) for view in views if _with_examples(view, "mless", "random")]
    for group in in_groups(columns, _COLUMNS):
        figure, [row] = panels(1, len(group), 6 if len(group) == 1 else _PANEL[0], _PANEL[1], legend=2)
        painter = CurvePainter()
        for axes, (view, head) in zip(row, group, strict=True):
            painter.paint(axes, view, head, _with_examples(view, "mless", "random"), is_aligned=False)
        add_legend(figure)
        caption = f"Slashes against a random sentence, over the full sequence. {_problems(group)}"
        yield Chart("mless random", caption + painter.note, figure)


def shares(view: LayerView) -> Iterator[Chart]:
    fillers = [summary for summary in view.fillers if any(summary.series["filler_tokens"])]
    if not fillers:
        return
    figure, [[axes]] = panels(1, 1, 9.6, 2.0, legend=len(fillers) + 2)
    dots_side_by_side(axes, {summary.result: summary.means("head_filler_share") for summary in fillers})
    dots_side_by_side(axes, {s.result: s.means("untrained_head_filler_share") for s in fillers}, is_control=True)
    for rank, summary in enumerate(fillers):
        axes.axhline(summary.mean("uniform_share").value, color=colour(summary.result), ls=(4 * rank, (4, 4)), lw=0.9)
    axes.plot([], [], "k--", lw=0.9, label="Uniform share")
    axes.set_xticks(range(1, view.heads + 1, 1 + view.heads // 33))
    axes.set(ylim=(0, 1.02), xlabel="Head", ylabel="Filler share", title=wrapped(f"{view.title}, all heads", 110))
    add_legend(figure)
    caption = (
        f"The attention that the question gives to the filler, over {fillers[0].n} problems with 95% intervals. "
        "A head that attended evenly would lie on the dashed line of the same colour."
    )
    yield Chart(f"{view.title} shares", caption, figure)


def _with_examples(view: LayerView, *kinds: str) -> list[Summary]:
    found = [summary for summary in map(view.of_kind, kinds) if summary and summary.example]
    return found if len(found) == len(kinds) else []


def _problems(columns: list[tuple[LayerView, int]]) -> str:
    return f"Problem {', '.join(dict.fromkeys(str(view.problem_id) for view, _ in columns))}."
