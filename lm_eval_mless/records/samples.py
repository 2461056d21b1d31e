"""Parses lm-eval's samples file of one task."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from lm_eval_mless.grading import Reason
from lm_eval_mless.records.format import Count, UnusableFile
from lm_eval_mless.records.parsing import parse_json, read_lines, typed
from lm_eval_mless.records.run import Context, Outcome, Sample, TaskResult

_Share = Annotated[float, Meta(ge=0, le=1)]
_Number = Annotated[float, Meta(ge=-1e100, le=1e100)]


class _Grade(Struct):
    correct: bool
    answer: str | None
    reason: Reason | None = None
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


class _Arguments(Struct):
    arg_0: str | list[Any]
    arg_1: Any = None


class _Line(Struct):
    doc: dict[str, Any]
    arguments: Annotated[dict[str, _Arguments], Meta(min_length=1)]
    resps: Annotated[list[Annotated[list[Any], Meta(min_length=1)]], Meta(min_length=1)]
    prompt_hash: str
    filtered_resps: list[Any] = []
    filter: str = "none"


def read_samples(path: Path, task: TaskResult) -> dict[str, Sample]:
    samples = []
    for number, content in enumerate(read_lines(path), 1):
        place = f"line {number}: "
        logged = parse_json(content, place)
        line = typed(logged, _Line, place)
        if line.filter == task.info.metric.filter:
            samples.append(_sample(line, logged, task, place))
    by_id = {sample.problem_id: sample for sample in samples}
    if not len(by_id) == len(samples) == task.size:
        counts = f"{len(samples)} lines for {len(by_id)} problems, where the results have {task.size}"
        raise UnusableFile(f"cut off or corrupt: {counts}")
    return by_id


def _sample(line: _Line, logged: dict[str, Any], task: TaskResult, place: str) -> Sample:
    is_wrapped = task.info.is_wrapped
    doc = typed(line.doc.get("mless") if is_wrapped else line.doc, _Document, f"{place}doc: ")
    scores = {name: _score(logged.get(name), is_wrapped, f"{place}{name}: ") for name in task.scores}
    outcomes = [_their_attempt(line, task, scores, place)] if is_wrapped else _our_attempts(line, doc, task, place)
    spans = doc.mless_spans
    return Sample(
        problem_id=doc.problem_id,
        problem=doc.problem,
        gold=doc.answer,
        subject=doc.subject,
        level=doc.level,
        context=_context(next(iter(line.arguments.values())).arg_0, place),
        prompt=doc.prompt,
        spans={"question": list(spans.question), "filler": list(spans.filler), "inserted": list(spans.inserted)},
        baseline_task=doc.mless_baseline,
        prompt_hash=line.prompt_hash,
        outcomes=outcomes,
        scores=scores,
        prefill=doc.mless_opening,
    )


def _score(value: Any, is_wrapped: bool, place: str) -> float:
    kind: Any = _Number if is_wrapped else _Share
    return typed(int(value) if isinstance(value, bool) else value, kind, place)


def _context(logged: str | list[Any], place: str) -> Context:
    if isinstance(logged, str):
        return logged
    if logged and isinstance(logged[0], str):  # Chat messages, as lm-eval's API backends log them.
        logged = parse_json(logged[0].encode(errors="replace"), place)
    return typed(logged, list[dict[str, Any]], f"{place}arguments: ")


def _our_attempts(line: _Line, doc: _Document, task: TaskResult, place: str) -> list[Outcome]:
    texts = [text for of_wording in line.resps for text in of_wording]
    if not len(texts) == len(doc.grades) == task.responses_per_problem:
        counts = f"{len(texts)} `resps` and {len(doc.grades)} `grades`, for {task.responses_per_problem} requests"
        raise UnusableFile(f"cut off or corrupt: {place}{counts}")
    outcomes = []
    for text, grade in zip(texts, doc.grades, strict=True):
        reason = grade.reason or ("right" if grade.correct else "no_answer" if grade.answer is None else "wrong")
        outcomes.append(Outcome(str(text), grade.answer, grade.correct, reason, grade.boxed, grade.cut_off))
    return outcomes


def _their_attempt(line: _Line, task: TaskResult, scores: dict[str, float], place: str) -> Outcome:
    """Another task scores a document once, however many requests it makes."""
    metric = task.info.metric
    correct = scores[metric.name] == (1 if metric.higher_is_better else 0)
    reason = "right" if correct else "wrong"
    if task.generation:
        return Outcome(str(line.resps[0][0]), str((line.filtered_resps or [""])[0]), correct, reason)
    # The requests without a context are those of `acc_mutual_info`.
    asked = [
        (str(given.arg_1), reply[0])
        for given, reply in zip(line.arguments.values(), line.resps, strict=False)
        if given.arg_0
    ]
    try:
        options = [(choice.strip(), float(log_likelihood)) for choice, (log_likelihood, _) in asked]
    except (TypeError, ValueError, OverflowError):
        raise UnusableFile(f"cut off or corrupt: {place}`resps` are not log-likelihoods") from None
    by_length = metric.name in ("acc_norm", "acc_bytes")
    best = max(options, key=lambda option: option[1] / (max(len(option[0]), 1) if by_length else 1), default=None)
    text = "\n".join(f"{value:.2f}  {choice}" for choice, value in options)
    return Outcome(f"Log-likelihoods:\n{text}", best[0] if best else None, correct, reason)
