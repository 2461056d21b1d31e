"""Compares one result with another on the problems that they share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lm_eval_mless.statistics import fixed as statistics

from .planning import Plan, plan
from .results import ConditionResult, Measured


@dataclass(frozen=True, eq=False)
class Comparison:
    treated: Measured
    baseline: Measured
    ids: list[str]
    """The problems that both ran. Empty where samples are missing, which makes it unpaired."""
    judgement: statistics.Judgement

    @property
    def result(self) -> ConditionResult:
        return self.treated.result

    @property
    def difference(self) -> statistics.Difference:
        return self.judgement.difference

    @property
    def verdict(self) -> statistics.Verdict:
        return self.judgement.verdict

    @property
    def boxed_delta(self) -> float | None:
        ours, theirs = (measured.metrics.get("boxed_match") for measured in (self.treated, self.baseline))
        return None if ours is None or theirs is None else ours - theirs

    @cached_property
    def plan(self) -> Plan | None:
        if not self.ids or self.judgement.margin is None:
            return None
        ours, theirs = (result.scores_by_wording(self.ids) for result in (self.result, self.baseline.result))
        return plan(ours - theirs, self.judgement.margin)

    def changes(self, ids: list[str]) -> np.ndarray:
        return self.result.scores(ids) - self.baseline.result.scores(ids)

    def difference_on(self, ids: list[str]) -> statistics.Difference:
        return _paired(self.result, self.baseline.result, ids)


def choose_baseline(result: ConditionResult, baselines: list[ConditionResult]) -> ConditionResult | None:
    """Of those that share the most problems with the result, the newest; from a plain run if there is one."""

    def fitness(baseline: ConditionResult) -> tuple[int, bool]:
        if result.problems and baseline.problems:
            return len(result.problems & baseline.problems), False
        same_size = (result.task.problems_id, result.task.size) == (baseline.task.problems_id, baseline.task.size)
        # A mean of numbers, without its spread, cannot be tested.
        return 0, same_size and result.is_share and baseline.is_share

    candidates = (baseline for baseline in baselines if any(fitness(baseline)))
    return max(candidates, key=lambda b: (fitness(b), not b.run.intervention, b.run.date), default=None)


def compare_all(
    pairs: list[tuple[ConditionResult, ConditionResult]], margin: float | None, primary: ConditionResult | None = None
) -> list[Comparison]:
    """Pairs of an result and what it is compared with. `margin` is in points, and overrides the runs' own."""
    shared = [sorted(problem_id for problem_id, *_ in result.problems & other.problems) for result, other in pairs]
    measured = [(result.measure(ids), other.measure(ids)) for (result, other), ids in zip(pairs, shared, strict=True)]
    tests = []
    for (treated, plain), ids in zip(measured, shared, strict=True):
        result = treated.result
        if ids:
            difference = _paired(result, plain.result, ids)
        else:
            difference = statistics.unpaired_difference(treated.accuracy.value, plain.accuracy.value, treated.n)
        test = statistics.Test(
            difference=difference,
            n=treated.n,
            responses=result.task.responses_per_problem if ids else 1,
            margin=(margin or result.task.info.margin) / 100 if result.is_share and plain.result.is_share else None,
            higher_is_better=result.metric.higher_is_better,
            is_primary=result is primary,
        )
        tests.append(test)
    judgements = statistics.judge(tests)
    return [
        Comparison(*pair, ids, judgement) for pair, ids, judgement in zip(measured, shared, judgements, strict=True)
    ]


def _paired(result: ConditionResult, other: ConditionResult, ids: list[str]) -> statistics.Difference:
    return statistics.paired_difference(result.scores(ids) - other.scores(ids), max(result.kind, other.kind))
