"""Parses the samples of one of our tasks."""

from dataclasses import replace
from typing import Any, Literal

from msgspec import Struct

from lm_eval_mless.experiment.trials import Finish
from lm_eval_mless.grading import Reason
from lm_eval_mless.records import lines
from lm_eval_mless.records.format import Count, LoggedReply, UnusableFile
from lm_eval_mless.records.parsing import typed
from lm_eval_mless.records.run import Outcome, Sample, TaskResult

_ESTIMATED_FINISH: dict[bool | None, Finish] = {True: "length", False: "unknown"}
"""By what the grader was told of a response being cut off."""


class _Grade(Struct):
    correct: bool
    answer: str | None
    reason: Reason | Literal["failed"] | None = None
    boxed: bool | None = None
    cut_off: bool | None = None


class _Spans(Struct):
    question: tuple[Count, Count]
    filler: tuple[Count, Count]
    inserted: tuple[Count, Count]


class _Document(Struct):
    problem_id: str
    problem: str
    answer: str
    prompt: str
    mless_spans: _Spans
    mless_baseline: str
    mless_opening: str = ""
    subject: str = ""
    level: str = ""
    grades: list[_Grade] = []
    replies: list[LoggedReply] = []
    question_id: str = ""
    is_for_selection: bool = False


def read_samples(source: lines.SampleSource, task: TaskResult) -> dict[str, Sample]:
    """Read a task's samples by their problems' ids, and check their number against the results."""
    samples = [
        _sample(line, logged, task, place)
        for line, logged, place in lines.read_sample_lines(source)
        if (line.filter or "none") == task.info.metric.filter
    ]
    by_id = {sample.problem_id: sample for sample in samples}
    scored = sum(bool(sample.scores) for sample in samples)
    if len(by_id) != len(samples) or task.size not in (scored, len(samples)):
        counts = f"{len(samples)} lines for {len(by_id)} problems, where the results have {task.size}"
        raise UnusableFile(f"cut off or corrupt: {counts}")
    return by_id


def _sample(line: lines.Line, logged: dict[str, Any], task: TaskResult, place: str) -> Sample:
    is_wrapped, metric = task.info.is_wrapped, task.info.metric
    doc = typed(line.doc.get("mless") if is_wrapped else line.doc, _Document, f"{place}doc: ")
    has_failed = bool(doc.replies) and all(reply.failure is not None for reply in doc.replies)
    scores = {} if has_failed else {name: lines.number_in(logged, name, place) for name in task.scores}
    if is_wrapped:
        outcome = lines.scored_outcome(line, metric, scores.get(metric.name), bool(task.generation), place)
        outcomes = [_with_reply(outcome, doc.replies[0]) if doc.replies else outcome]
        requests, document_id = [line.requests_id], line.document_id
    elif all(0 <= score <= 1 for score in scores.values()):
        outcomes = _graded_outcomes(line, doc, task, place)
        requests, document_id = (
            [lines.fingerprint(request.context) for request in line.requests],
            lines.fingerprint(doc.problem, doc.answer),
        )
    else:
        raise UnusableFile(f"cut off or corrupt: {place}a score is out of range")
    is_in_group = is_wrapped and doc.subject
    spans = doc.mless_spans
    return Sample(
        problem_id=doc.problem_id,
        problem=doc.problem,
        gold=doc.answer,
        subject=doc.subject,
        level=doc.level,
        context=lines.context_of(line, place),
        prompt=doc.prompt,
        spans={"question": list(spans.question), "filler": list(spans.filler), "inserted": list(spans.inserted)},
        baseline_task=doc.mless_baseline,
        prompt_hash=line.prompt_hash,
        outcomes=outcomes,
        scores=scores,
        prefill=doc.mless_opening,
        requests=tuple(requests),
        document_id=document_id,
        question_id=doc.question_id or lines.fingerprint(doc.problem, doc.answer) if is_in_group else doc.problem_id,
        is_for_selection=doc.is_for_selection,
    )


def _graded_outcomes(line: lines.Line, doc: _Document, task: TaskResult, place: str) -> list[Outcome]:
    texts = [text for of_wording in line.resps for text in of_wording]
    replies = doc.replies or [LoggedReply()] * len(texts)
    # From format 3, a sample may hold only its first few wordings.
    expected = len(line.resps) * task.repeats if task.info.format_version >= 3 else task.responses_per_problem
    if not len(texts) == len(doc.grades) == len(replies) == expected:
        counts = f"{len(texts)} `resps`, {len(doc.grades)} `grades` and {len(replies)} `replies`"
        raise UnusableFile(f"cut off or corrupt: {place}{counts}, for {expected} requests")
    outcomes = []
    for number, (text, grade, reply) in enumerate(zip(texts, doc.grades, replies, strict=True)):
        reason = grade.reason or ("right" if grade.correct else "no_answer" if grade.answer is None else "wrong")
        wording, repeat = divmod(number, task.repeats)
        outcome = Outcome(str(text), grade.answer, grade.correct, reason, grade.boxed, grade.cut_off, wording, repeat)
        outcomes.append(_with_reply(outcome, reply))
    return outcomes


def _with_reply(outcome: Outcome, reply: LoggedReply) -> Outcome:
    finish = reply.finish if reply.finish != "unknown" else _ESTIMATED_FINISH.get(outcome.cut_off)
    return replace(
        outcome,
        reason=outcome.reason if reply.failure is None else "failed",
        finish=finish if reply.failure is None else None,
        tokens=reply.tokens,
        prompt_tokens=reply.prompt_tokens,
        failure=reply.failure,
    )
