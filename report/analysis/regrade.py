"""Grades stored responses again, in memory, with today's grader."""

from dataclasses import replace
from statistics import fmean

from lm_eval_mless.experiment.grades import grade_response, starts_inside_thought
from lm_eval_mless.grading import GRADER_VERSION
from lm_eval_mless.records.run import Outcome, Run, Sample, TaskResult

from .results import with_outcomes


def regraded(run: Run) -> Run:
    """Grade a run again. A task without samples, and one that has its own metric, keeps its grades."""
    tasks = {
        name: _task(run, task) if task.size and task.samples and not task.info.is_wrapped else task
        for name, task in run.tasks.items()
    }
    return replace(run, tasks=tasks)


def _task(run: Run, task: TaskResult) -> TaskResult:
    samples = {
        key: with_outcomes(sample, [_outcome(run, task, sample, outcome) for outcome in sample.outcomes], task)
        for key, sample in task.samples.items()
    }
    scored = [sample.scores for sample in samples.values() if sample.scores]
    scores = {name: fmean(own[name] for own in scored if name in own) for name in scored[0]}
    return replace(task, info=replace(task.info, grader_version=GRADER_VERSION), samples=samples, scores=scores)


def _outcome(run: Run, task: TaskResult, sample: Sample, outcome: Outcome) -> Outcome:
    if outcome.failure is not None:
        return outcome
    removes_thought = run.model_args.get("think_end_token") is not None
    is_unknown = outcome.finish is None or (outcome.finish == "unknown" and removes_thought)
    cut_off = None if is_unknown else outcome.finish == "length"
    # Of a finished thought that the backend removed, no closing mark is left.
    thinking = starts_inside_thought(sample.context, sample.prefill) and (bool(cut_off) or not removes_thought)
    graded = grade_response(outcome.text, sample.gold, sample.problem, task.condition, cut_off, thinking)
    return replace(
        outcome, answer=graded.answer, correct=graded.correct, reason=graded.reason, boxed=graded.boxed, cut_off=cut_off
    )
