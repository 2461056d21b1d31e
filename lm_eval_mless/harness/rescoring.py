"""Scores a baseline's stored responses with today's task, which shows whether both sides of a gate are scored alike."""

import contextlib
import math
from collections import defaultdict
from itertools import starmap
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.metrics import mean
from lm_eval.api.task import Task
from lm_eval.utils import sanitize_list

from lm_eval_mless.experiment.grades import starts_inside_thought
from lm_eval_mless.experiment.metric import SAME_ANSWER
from lm_eval_mless.harness.backends.thought import after_thought
from lm_eval_mless.harness.sources.other import as_saved, keeping_random_state
from lm_eval_mless.results.copies import NewScores, lines_of
from lm_eval_mless.results.documents import document_text, without_our_fields
from lm_eval_mless.results.logged import Line
from lm_eval_mless.results.run import Result, Run

_OF_THE_SCORING = ("metric_list", "filter_list", "process_results")


def scored_again(task: Task, result: Result, run: Run) -> NewScores | None:
    """Score one run of a baseline's `result`. Gives None if today's task finds all the scores that it had."""
    stored = {(line.doc_id, line.filter): line for line in lines_of(run, result.task)}
    firsts = {line.doc_id: line for line in reversed(stored.values())}
    filters = [ensemble.name for ensemble in task._filters]
    with keeping_random_state():
        today = {document_text(as_saved(doc)): doc for doc in task.task_docs}
        requests = {
            number: _answered_requests(
                task, line, today.get(document_text(line.doc), without_our_fields(line.doc)), result
            )
            for number, line in sorted(firsts.items())
            if not _has_failed(line)
        }
        everything = [request for own in requests.values() for request in own]
        for ensemble in task._filters if everything else ():
            ensemble.apply(everything)
        scores = {
            (number, name): task.process_results(own[0].doc, [request.filtered_resps[name] for request in own])
            for name in filters
            for number, own in requests.items()
        }

    def is_unchanged(number: int, name: str) -> bool:
        if not ((line := stored.get((number, name))) and _agree(scores[number, name], line.fields)):
            return False
        compares_answers = result.metric.name == SAME_ANSWER and result.experiment.generation
        return not compares_answers or line.filtered_resps == sanitize_list(
            [one.filtered_resps[name] for one in requests[number]]
        )

    if all(starmap(is_unchanged, scores)):
        return None

    lines = []
    for name in filters:
        for number, line in sorted(firsts.items()):
            kept = {key: value for key, value in line.fields.items() if key not in line.fields.get("metrics", ())}
            new = scores.get((number, name), {})
            filtered = [one.filtered_resps[name] for one in requests.get(number, ())]
            lines.append(kept | as_saved({"filter": name, "filtered_resps": filtered, "metrics": list(new), **new}))
    config = as_saved(task.dump_config())
    return NewScores(
        lines, _totals(task, scores), {key: config.get(key) for key in _OF_THE_SCORING}, task.higher_is_better()
    )


def _answered_requests(task: Task, line: Line, doc: dict[str, Any], result: Result) -> list[Instance]:
    """Rebuild a document's requests with their responses, which lm-eval has logged as text."""
    is_rolling = task.OUTPUT_TYPE == "loglikelihood_rolling"
    requests = []
    for number, (sent, responses) in enumerate(zip(line.requests, line.resps, strict=True)):
        request = Instance(task.OUTPUT_TYPE, doc, tuple(sent), number, (task.task_name, line.doc_id, len(responses)))
        for response in responses:
            if isinstance(response, list):
                request.resps.append((float(response[0]), str(response[1]) == "True"))
            else:
                request.resps.append(float(response) if is_rolling else _text_to_score(str(response), line, result))
        requests.append(request)
    return requests


def _text_to_score(response: str, line: Line, result: Result) -> str:
    """Set thought aside if the baseline's run did so. The gate then does the same for the new model."""
    if result.is_asked_as_stock:
        return response
    ours = line.doc["mless"]
    is_cut_off = any(reply.get("finish") == "length" for reply in ours.get("replies", ()))
    is_still_there = is_cut_off or "think_end_token" not in result.run.model_args
    opened = is_still_there and starts_inside_thought(line.context, ours.get("mless_opening", ""))
    return after_thought(response, opened) or ""


def _has_failed(line: Line) -> bool:
    return any(reply.get("failure") for reply in line.doc.get("mless", {}).get("replies", ()))


def _agree(new: dict[str, Any], stored: dict[str, Any]) -> bool:
    """Compare a document's scores. The parts of a corpus metric are never compared, so they need only be there."""

    def is_same(score: Any, other: Any) -> bool:
        if isinstance(score, list) and isinstance(other, list):
            return len(score) == len(other) and all(map(is_same, score, other))
        with contextlib.suppress(TypeError, ValueError):
            return math.isclose(float(score), float(other), rel_tol=1e-6) or str(score) == str(other)
        return True

    return all(name in stored and is_same(score, stored[name]) for name, score in as_saved(new).items())


def _totals(task: Task, scores: dict[tuple[int, str], dict[str, Any]]) -> dict[str, Any]:
    values = defaultdict[tuple[str, str], list[Any]](list)
    for (_, filter_name), own in scores.items():
        for name, score in own.items():
            values[name, filter_name].append(score)
    return as_saved({f"{name},{of}": task.aggregation().get(name, mean)(own) for (name, of), own in values.items()})
