"""Where attention goes with and without filler: an explorer, and the figures of the paper."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..analysis import Analysis
from ..analysis.results import ConditionResult
from ..analysis.studies import Study
from ..analysis.summaries import LayerView
from ..charts import attention
from ..charts.canvas import Chart, colour
from .blocks import Block, Charts, Fold, Section, Text, Widget, by_model

EXPLORER_BYTES = 4_000_000
"""Of weights, at two bytes each, shared evenly between the recorded layers of all models."""

_HELP = (
    "The attention that each prompt token receives, averaged over the tokens after it. Filler lowers the curves partly "
    "just by enlarging the softmax's denominator, so read them together with the uniform share."
)
_UNRECORDED = (
    "No attention to show for {}. Run a filler with --log_samples, and either --model hf-mless or, afterwards, "
    "mless-probe on the results folder."
)
_QUESTION_CHARACTERS = 70


def section(analysis: Analysis) -> Section:
    blocks: list[Block] = []
    if not analysis.has_conditions:
        return Section("attention", "Attention", _HELP)
    if unrecorded := [study.title for study in analysis.studies if not analysis.views_of(study)]:
        blocks.append(Text(_UNRECORDED.format(", ".join(unrecorded)), is_notice=True))
    for study in analysis.studies:
        limits = dict.fromkeys(limit for run in study.runs if run.record for limit in run.record.manifest.limits)
        blocks += [Text(f"{study.title}: {limit}", is_notice=True) for limit in limits]
    if analysis.views:
        blocks.append(Widget("explorer", partial(_explorer_data, analysis)))
    blocks += by_model(analysis, partial(_of_study, analysis))
    drawn = ([view for view in analysis.views_of(study) if attention.has_curves(view)] for study in analysis.studies)
    if len(firsts := [views[0] for views in drawn if views]) > 1:
        blocks.append(Fold("Model by model", [Charts(partial(_across_models, firsts, analysis.request.heads))]))
    elif firsts:
        blocks.append(Charts(partial(attention.mless_and_random, firsts, analysis.request.heads)))
    return Section("attention", "Attention", _HELP, blocks)


def _of_study(analysis: Analysis, study: Study) -> Iterator[Block]:
    for view in filter(attention.has_curves, analysis.views_of(study)):
        if view.problem_id is None:
            yield Text("The chosen problem is not recorded for this model, so only means are shown.", is_notice=True)
        yield Charts(partial(_of_view, view, analysis.request.heads))


def _of_view(view: LayerView, heads: list[int] | None) -> Iterator[Chart]:
    yield from attention.by_head(view, heads, is_mean=False)
    yield from attention.by_head(view, heads, is_mean=True)
    yield from attention.mless_and_mful(view, heads)
    yield from attention.shares(view)


def _across_models(views: list[LayerView], heads: list[int] | None) -> Iterator[Chart]:
    yield from attention.by_model(views, heads)
    yield from attention.mless_and_random(views, heads)


@dataclass(frozen=True)
class _Explored:
    problem_id: str
    question: str
    prompts: list[dict[str, Any] | None]
    """By condition."""
    size: int


def _explorer_data(analysis: Analysis) -> Iterator[tuple[str, Any]]:
    index = []
    for number, view in enumerate(analysis.views):
        results = [summary.result for summary in filter(None, [view.baseline, *view.treated])]
        problems = list(dict.fromkeys(problem for result in results for problem in result.task.samples))
        problems.sort(key=lambda problem: problem != analysis.request.problem_id)
        kept, room = list[_Explored](), EXPLORER_BYTES // len(analysis.views)
        for problem in problems:
            explored = _explore(results, problem, view.layer)
            room -= explored.size
            if kept and room < 0:
                break
            kept += [explored] * bool(explored.size)
        heads = attention.choose_heads(view, analysis.request.heads)[0] if attention.has_curves(view) else [1]
        index.append(
            {
                "model": view.study.title,
                "layer": view.layer,
                "heads": view.heads,
                "head": heads[0],
                "hasBaseline": view.baseline is not None,
                "conditions": [{"label": result.label, "colour": colour(result)} for result in results],
                "problems": [{"id": explored.problem_id, "question": explored.question} for explored in kept],
                "allProblems": len(problems),
            }
        )
        yield f"explorer-{number}", [explored.prompts for explored in kept]
    yield "explorer", {"views": index, "megabytes": EXPLORER_BYTES / 1e6}


def _explore(results: list[ConditionResult], problem: str, layer: int) -> _Explored:
    prompts, size, question = list[dict[str, Any] | None](), 0, ""
    for result in results:
        prompts.append(None)
        if problem in result.task.samples:
            with suppress(LookupError):  # It is listed among the skipped files.
                seen = result.attention(problem, layer)
                weights = np.clip(seen.received, 0, 1).astype("<f2").tobytes()
                prompts[-1] = {
                    "tokens": seen.tokens,
                    "hasText": seen.token_text is not None,
                    "filler": [seen.filler.start, seen.filler.stop],
                    "aligned": seen.aligned.tolist(),
                    "weights": base64.b64encode(weights).decode(),
                }
                size, question = size + len(weights), result.task.samples[problem].problem[:_QUESTION_CHARACTERS]
    return _Explored(problem, question, prompts, size)
