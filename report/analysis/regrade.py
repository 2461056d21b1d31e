"""Grades stored responses again, in memory, with today's grader."""

from dataclasses import replace
from statistics import fmean

from lm_eval_mless.grading import GRADER_VERSION, grade
from lm_eval_mless.grading.metrics import score
from lm_eval_mless.grading.thought import is_thinking
from lm_eval_mless.records.run import Attempt, Leaf, Run, Sample


def regraded(run: Run) -> Run:
    """A leaf without samples, and another task's, keeps its grades."""
    leaves = {
        name: _leaf(run, leaf) if leaf.samples and not leaf.info.is_wrapped else leaf
        for name, leaf in run.leaves.items()
    }
    return replace(run, leaves=leaves)


def _leaf(run: Run, leaf: Leaf) -> Leaf:
    samples = {key: _sample(run, leaf, sample) for key, sample in leaf.samples.items()}
    names = next(iter(samples.values())).scores
    scores = {name: fmean(sample.scores[name] for sample in samples.values()) for name in names}
    return replace(leaf, info=replace(leaf.info, grader_version=GRADER_VERSION), samples=samples, scores=scores)


def _sample(run: Run, leaf: Leaf, sample: Sample) -> Sample:
    context = sample.context.removesuffix(sample.opening) if isinstance(sample.context, str) else ""
    removes_thought = run.model_args.get("think_end_token") is not None
    grades, attempts = [], []
    for attempt, finish in zip(sample.attempts, run.finishes_of(leaf, sample), strict=True):
        is_unknown = finish is None or (finish == "unknown" and removes_thought)
        cut_off = None if is_unknown else finish == "length"
        graded = grade(attempt.text, sample.gold, cut_off, is_thinking(context, cut_off, removes_thought))
        grades.append(graded)
        attempts.append(Attempt(attempt.text, graded.answer, graded.correct, graded.reason, graded.boxed, cut_off))
    scores = score([attempt.text for attempt in attempts], grades, sample.gold, leaf.repeats)
    return replace(sample, attempts=attempts, scores=scores)
