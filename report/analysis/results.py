"""An result: one condition as one run measured it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lm_eval_mless.experiment.conditions import DEFAULT_LENGTH, KINDS, POSITIONS, Condition
from lm_eval_mless.interventions.protocol import Intervention
from lm_eval_mless.records.format import Metric
from lm_eval_mless.records.recording import Recording
from lm_eval_mless.records.run import Run, TaskResult
from lm_eval_mless.statistics import fixed as statistics

Problem = tuple[str, str, str]
"""Its id, text and gold answer. Problems are paired only where all three agree."""


@dataclass(eq=False)
class ConditionResult:
    run: Run
    task: TaskResult
    names_settings: bool = False
    """Whether its study has several settings of its intervention to tell apart."""
    text_rank: int = 0
    """Which of the report's user-given units and templates this is, for its colour."""

    @property
    def condition(self) -> Condition:
        return self.task.condition

    @property
    def metric(self) -> Metric:
        return self.task.info.metric

    @property
    def intervention(self) -> Intervention | None:
        """None also where the run's had no filler to act on."""
        applied = self.run.intervention
        return None if applied and applied.acts_on_filler and self.condition.is_baseline else applied

    @property
    def is_baseline(self) -> bool:
        return self.condition.is_baseline and not self.intervention

    @property
    def task_name(self) -> str:
        """The task's name, with any intervention's settings, since the plain run has a task of that name too."""
        return f"{self.task.name}_{self.intervention.identity}" if self.intervention else self.task.name

    @property
    def label(self) -> str:
        if (applied := self.intervention) is None:
            return self.condition.label
        label = f"w/ {applied.title}" if self.condition.is_baseline else f"{self.condition.label} + {applied.title}"
        return f"{label} ({applied.settings})" if self.names_settings or applied.acts_on_filler else label

    @property
    def order(self) -> tuple[Any, ...]:
        c, applied = self.condition, self.intervention
        intervention = (applied.name, applied.settings) if applied else ()
        return intervention, KINDS.index(c.kind), c.template_name, c.text, POSITIONS.index(c.position), c.length, c.seed

    @property
    def distance_from_default(self) -> tuple[int, int]:
        return POSITIONS.index(self.condition.position), abs(self.condition.length - DEFAULT_LENGTH)

    @cached_property
    def own_baseline(self) -> "ConditionResult | None":
        plain = self.run.tasks.get(self.condition.baseline.task_name(self.task.problem_set))
        return ConditionResult(self.run, plain) if plain else None

    def attention(self, problem_id: str, layer: int) -> Recording:
        if problem_id not in self.task.samples:
            raise LookupError(problem_id)
        return self.run.attention(self.task.name, problem_id, layer)

    @cached_property
    def problems(self) -> frozenset[Problem]:
        return frozenset((s.problem_id, s.problem, s.gold) for s in self.task.samples.values())

    @cached_property
    def kind(self) -> statistics.ScoreKind:
        if not self.task.info.is_wrapped:
            return (
                statistics.ScoreKind.BINARY if self.task.responses_per_problem == 1 else statistics.ScoreKind.AVERAGED
            )
        return statistics.kind_of(self.scores(list(self.task.samples)) if self.problems else None)

    @cached_property
    def is_share(self) -> bool:
        """Whether its scores lie between 0 and 1, so that differences are in points."""
        scores = self.scores(list(self.task.samples)) if self.problems else np.array(self.task.scores[self.metric.name])
        return bool(((scores >= 0) & (scores <= 1)).all())

    def scores(self, ids: list[str], metric: str | None = None) -> np.ndarray:
        name = metric or self.metric.name
        return np.array([self.task.samples[problem].scores.get(name, np.nan) for problem in ids])

    def scores_by_wording(self, ids: list[str]) -> np.ndarray:
        """[problems, wordings]"""
        if self.task.info.wordings == 1:
            return self.scores(ids)[:, None]
        rights = np.array([[outcome.correct for outcome in self.task.samples[problem].outcomes] for problem in ids])
        return rights.reshape(len(ids), self.task.info.wordings, -1).mean(2)

    def measure(self, ids: list[str] | None = None) -> "Measured":
        """On these problems, or on all."""
        task, ids = self.task, ids or list(self.task.samples)
        means = {name: float(self.scores(ids, name).mean()) for name in task.scores} if ids else task.scores
        n = len(ids) or task.size
        if self.kind is not statistics.ScoreKind.NUMBER:
            accuracy = statistics.wilson(means[self.metric.name], n)
        else:
            accuracy = statistics.mean_interval(self.scores(ids) if ids else [means[self.metric.name]])
        samples = [task.samples[problem] for problem in ids]
        reasons = Counter(outcome.reason for sample in samples for outcome in sample.outcomes)
        if samples:
            finishes = [finish for sample in samples for finish in self.run.finishes_of(task, sample)]
        else:
            finishes = [finish for known in self.run.finishes.get(task.name, {}).values() for finish in known]
        is_known = None not in finishes and len(finishes) >= n
        cut_off = finishes.count("length") / len(finishes) if is_known else None
        return Measured(self, n, accuracy, cut_off, means, reasons)


@dataclass(frozen=True)
class Measured:
    result: ConditionResult
    n: int
    accuracy: statistics.Estimate
    """The mean of the metric that counts."""
    cut_off: float | None
    metrics: dict[str, float]
    reasons: Counter[str]
    """Numbers of responses."""

    @property
    def no_answer(self) -> float | None:
        return 1 - self.metrics["answered"] if "answered" in self.metrics else None

    def share_of(self, reason: str) -> float | None:
        """None where the grader gave no reasons."""
        is_known = self.reasons and self.result.task.info.grader_version > 1
        return self.reasons[reason] / self.reasons.total() if is_known else None


def featured(results: list[ConditionResult]) -> list[ConditionResult]:
    """Of each filler, and of each intervention alone, the result nearest to the default settings."""
    nearest: dict[tuple[str, str], ConditionResult] = {}
    for result in sorted(results, key=lambda result: (result.distance_from_default, -result.run.date)):
        if result.condition.is_baseline or not result.intervention:
            nearest.setdefault(
                (result.condition.filler_label, result.intervention.name if result.intervention else ""), result
            )
    return sorted(nearest.values(), key=lambda result: result.order)
