"""Turns a line of a samples file into a sample with its outcomes."""

import math
from dataclasses import replace

from lm_eval_mless.experiment.experiment import Experiment
from lm_eval_mless.experiment.metric import Metric
from lm_eval_mless.experiment.trials import Finish
from lm_eval_mless.results.documents import fingerprint, word_hashes
from lm_eval_mless.results.format import LoggedDocument, LoggedReply, UnusableFile
from lm_eval_mless.results.logged import Line
from lm_eval_mless.results.run import Outcome, Sample, scored_by

_ESTIMATED_FINISH: dict[bool | None, Finish] = {True: "length", False: "unknown"}
"""By what the grader was told of a response being cut off."""


def read_sample(
    line: Line, doc: LoggedDocument, experiment: Experiment, metrics: list[Metric], other_scores: dict[Metric, float]
) -> Sample:
    """The first of `metrics` is the one that is compared."""
    has_failed = bool(doc.replies) and all(reply.failure is not None for reply in doc.replies)
    scores = {} if has_failed else {metric.name: line.score_and_weight(metric)[0] for metric in metrics}
    if not experiment.grader_version:
        outcome = _scored_outcome(line, experiment, scores.get(experiment.metric.name), other_scores)
        outcomes = [_with_reply(outcome, doc.replies[0]) if doc.replies else outcome]
        scores = {} if outcome.failure else scores
        requests, document_id = [fingerprint(*line.requests)], line.document_id
    elif all(0 <= score <= 1 for score in scores.values()):
        outcomes = scored_by(experiment.metric, _graded_outcomes(line, doc, experiment.repeats), scores)
        requests = [fingerprint(request.context) for request in line.requests]
        document_id = fingerprint(doc.problem, doc.answer)
    else:
        raise UnusableFile(f"cut off or corrupt: {line.place}a score is out of range")
    return Sample(
        problem_id=doc.problem_id,
        problem=doc.problem,
        gold=doc.answer,
        subject=doc.subject,
        level=doc.level,
        context=line.context,
        prompt=doc.prompt,
        spans={name: list(span) for name, span in vars(doc.mless_spans).items()},
        baseline_task=doc.mless_baseline,
        prompt_hash=line.prompt_hash,
        outcomes=outcomes,
        scores=scores,
        prefill=doc.mless_opening,
        requests=tuple(requests),
        document_id=document_id,
        question_id=doc.question_id,
        is_for_selection=doc.is_for_selection,
        weight=line.score_and_weight(experiment.metric)[1] if scores else 1.0,
        word_hashes=None if experiment.grader_version else word_hashes(line.doc),
    )


def _scored_outcome(
    line: Line, experiment: Experiment, score: float | None, other_scores: dict[Metric, float]
) -> Outcome:
    """Make the outcome of a task with its own metric, which scores a document once, whatever its requests."""
    if score is None:
        return Outcome("", None, False, "failed", None, failure="no reply came")
    metric, options = experiment.metric, [] if experiment.generation else line.likelihoods
    if math.isnan(score) or any(math.isnan(value) for _, value in options):
        return Outcome("", None, False, "failed", None, failure="its score or a log-likelihood is NaN or infinite")
    listed = ["Log-likelihoods:", *(f"{value:.2f}  {choice}" for choice, value in options)]
    text = str(line.resps[0][0]) if experiment.generation else "\n".join(listed)
    answer = line.answer(metric, is_generated=bool(experiment.generation))
    correct = score == (1 if metric.higher_is_better else 0)
    reason, likelihoods = "right" if correct else "wrong", tuple(value for _, value in options)
    return Outcome(text, answer, correct, reason, score, other_scores=other_scores, likelihoods=likelihoods)


def _graded_outcomes(line: Line, doc: LoggedDocument, repeats: int) -> list[Outcome]:
    texts = [text for of_wording in line.resps for text in of_wording]
    replies = doc.replies or [LoggedReply()] * len(texts)
    if not len(texts) == len(doc.grades) == len(replies) == len(line.resps) * repeats:
        counts = f"{len(texts)} `resps`, {len(doc.grades)} `grades` and {len(replies)} `replies`"
        raise UnusableFile(f"cut off or corrupt: {line.place}{counts}, for {len(line.resps) * repeats} requests")
    outcomes = []
    for number, (text, grade, reply) in enumerate(zip(texts, doc.grades, replies, strict=True)):
        reason = grade.reason or ("right" if grade.correct else "no_answer" if grade.answer is None else "wrong")
        graded = grade.answer, grade.correct, reason, None, grade.boxed, grade.cut_off
        outcomes.append(_with_reply(Outcome(str(text), *graded, *divmod(number, repeats)), reply))
    return outcomes


def _with_reply(outcome: Outcome, reply: LoggedReply) -> Outcome:
    counted = replace(outcome, tokens=reply.tokens, prompt_tokens=reply.prompt_tokens)
    if reply.failure is not None:
        return replace(counted, reason="failed", score=None, failure=reply.failure)
    return replace(
        counted, finish=reply.finish if reply.finish != "unknown" else _ESTIMATED_FINISH.get(outcome.cut_off)
    )
