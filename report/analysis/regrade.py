"""Grades stored responses again, in memory, with today's grader."""

from dataclasses import replace
from statistics import fmean

from lm_eval_mless.grading import GRADER_VERSION, grade
from lm_eval_mless.grading.metrics import score
from lm_eval_mless.grading.thought import is_thinking
from lm_eval_mless.records.run import Outcome, Run, Sample, TaskResult


def regraded(run: Run) -> Run:
    """A task without samples, and another task's, keeps its grades."""
    tasks = {
        name: _task(run, task) if task.samples and not task.info.is_wrapped else task
        for name, task in run.tasks.items()
    }
    return replace(run, tasks=tasks)


def _task(run: Run, task: TaskResult) -> TaskResult:
    samples = {key: _sample(run, task, sample) for key, sample in task.samples.items()}
    names = next(iter(samples.values())).scores
    scores = {name: fmean(sample.scores[name] for sample in samples.values()) for name in names}
    return replace(task, info=replace(task.info, grader_version=GRADER_VERSION), samples=samples, scores=scores)


def _sample(run: Run, task: TaskResult, sample: Sample) -> Sample:
    context = sample.context.removesuffix(sample.prefill) if isinstance(sample.context, str) else ""
    removes_thought = run.model_args.get("think_end_token") is not None
    grades, outcomes = [], []
    for outcome, finish in zip(sample.outcomes, run.finishes_of(task, sample), strict=True):
        is_unknown = finish is None or (finish == "unknown" and removes_thought)
        cut_off = None if is_unknown else finish == "length"
        graded = grade(outcome.text, sample.gold, cut_off, is_thinking(context, cut_off, removes_thought))
        grades.append(graded)
        outcomes.append(Outcome(outcome.text, graded.answer, graded.correct, graded.reason, graded.boxed, cut_off))
    scores = score([outcome.text for outcome in outcomes], grades, sample.gold, task.repeats)
    return replace(sample, outcomes=outcomes, scores=scores)
