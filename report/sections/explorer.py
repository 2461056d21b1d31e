"""The explorer, which shows any head's attention on a prompt's own text. templates/explorer.js draws it."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from lm_eval_mless.comparing.causes import flips_of
from lm_eval_mless.comparing.mechanism import LayerView
from lm_eval_mless.results.run import Result

from ..charts import attention
from ..charts.canvas import BASELINE_COLOUR, colour, in_groups
from ..report import Report
from .blocks import Section, Widget

EXPLORER_BYTES = 4_000_000
"""Of weights, at two bytes each, shared evenly between the recorded layers of all models."""

_HELP = "See any head on any problem. Click or tap a token, in the chart or in the text, to read its value."
_QUESTION_CHARACTERS = 60
_PROBLEMS_IN_A_PIECE = 10
"""The page unpacks a piece when it is first looked at."""


def section(report: Report) -> Section:
    widget = Widget("explorer", partial(_data, report))
    return Section(
        "explore", "Explore the attention", _HELP, [widget] if report.views else [], "Explorer", in_markdown=False
    )


def _data(report: Report) -> Iterator[tuple[str, Any]]:
    """Give the recordings in pieces, and then an index of them."""
    index = []
    views = [view for study in report.by_importance for view in report.views_of(study)]
    for number, view in enumerate(views):
        results = [summary.result for summary in filter(None, [view.baseline, *view.treated])]
        flipped = _flipped(view)
        kept = _fitting(results, view.layer, flipped, report, EXPLORER_BYTES // len(views))
        for piece, prompts in enumerate(in_groups(list(kept.values()), _PROBLEMS_IN_A_PIECE)):
            yield f"explorer-{number}-{piece}", prompts
        questions = {key: sample.problem for result in results for key, sample in result.samples.items()}
        index.append(
            {
                "model": view.study.title,
                "layer": view.layer,
                "heads": view.heads,
                "head": attention.choose_heads(view, report.heads)[0] if attention.has_curves(view) else 1,
                "lead": results.index((view.lead or view.treated[0]).result),
                "hasBaseline": view.baseline is not None,
                "conditions": [{"name": result.name, "colour": colour(result)} for result in results],
                "problems": [
                    {"id": key, "question": questions[key][:_QUESTION_CHARACTERS], "flip": flipped.get(key, "")}
                    for key in kept
                ],
                "recorded": max(summary.n for summary in view.treated),
            }
        )
    yield "explorer", {"views": index, "piece": _PROBLEMS_IN_A_PIECE, "baselineColour": BASELINE_COLOUR}


def _flipped(view: LayerView) -> dict[str, str]:
    """Say of each flipped problem how it flipped, under the most important recorded condition that flipped it."""
    recorded, flipped = {summary.result for summary in view.treated}, dict[str, str]()
    for comparison in view.study.by_importance:
        if comparison.ids and comparison.result in recorded:
            which = f" with {comparison.result.name}" if len(recorded) > 1 else ""
            for flip in flips_of(comparison):
                # Only the first wording is recorded, and its prompt may not be the one whose answer changed.
                where = " in another wording" if flip.after.outcomes[flip.shown].wording else ""
                flipped.setdefault(flip.problem_id, ("gained" if flip.is_gained else "lost") + which + where)
    return flipped


def _fitting(
    results: list[Result], layer: int, flipped: dict[str, str], report: Report, room: int
) -> dict[str, list[dict[str, Any] | None]]:
    """Read the problems that the user named, and then, while there is room, the flipped ones and the rest."""
    everything = [key for result in results for key in result.samples]
    named = everything if list(report.explore) == ["all"] else report.explore
    wanted = dict.fromkeys([*filter(None, [report.problem_id]), *named])
    kept: dict[str, list[dict[str, Any] | None]] = {}
    for problem in dict.fromkeys([*wanted, *flipped, *everything]):
        prompts = [_prompt(result, problem, layer) for result in results]
        room -= sum(len(prompt["weights"]) * 3 // 4 for prompt in prompts if prompt)
        if kept and room < 0 and problem not in wanted:
            break
        if any(prompts):
            kept[problem] = prompts
    return kept


def _prompt(result: Result, problem: str, layer: int) -> dict[str, Any] | None:
    with suppress(LookupError):  # A damaged one is listed among the skipped files.
        seen = result.attention(problem, layer)
        return {
            "tokens": seen.tokens,
            "hasText": seen.token_text is not None,
            "filler": [seen.filler.start, seen.filler.stop],
            "aligned": seen.aligned.tolist(),
            "weights": base64.b64encode(np.clip(seen.received, 0, 1).astype("<f2").tobytes()).decode(),
        }
    return None
