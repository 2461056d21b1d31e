"""Compares one entry with another on the problems that they share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lm_eval_mless.statistics import fixed as statistics

from .entries import Entry, Measured
from .planning import Plan, plan


@dataclass(frozen=True, eq=False)
class Comparison:
    treated: Measured
    baseline: Measured
    ids: list[str]
    """The problems that both ran. Empty where samples are missing, which makes it unpaired."""
    outcome: statistics.Outcome

    @property
    def entry(self) -> Entry:
        return self.treated.entry

    @property
    def difference(self) -> statistics.Difference:
        return self.outcome.difference

    @property
    def verdict(self) -> statistics.Verdict:
        return self.outcome.verdict

    @property
    def boxed_delta(self) -> float | None:
        ours, theirs = (measured.metrics.get("boxed_match") for measured in (self.treated, self.baseline))
        return None if ours is None or theirs is None else ours - theirs

    @cached_property
    def plan(self) -> Plan | None:
        if not self.ids or self.outcome.margin is None:
            return None
        ours, theirs = (entry.scores_by_wording(self.ids) for entry in (self.entry, self.baseline.entry))
        return plan(ours - theirs, self.outcome.margin)

    def changes(self, ids: list[str]) -> np.ndarray:
        return self.entry.scores(ids) - self.baseline.entry.scores(ids)

    def difference_on(self, ids: list[str]) -> statistics.Difference:
        return _paired(self.entry, self.baseline.entry, ids)


def choose_baseline(entry: Entry, baselines: list[Entry]) -> Entry | None:
    """Of those that share the most problems with the entry, the newest; from a plain run if there is one."""

    def fitness(baseline: Entry) -> tuple[int, bool]:
        if entry.problems and baseline.problems:
            return len(entry.problems & baseline.problems), False
        same_size = (entry.leaf.problems_id, entry.leaf.size) == (baseline.leaf.problems_id, baseline.leaf.size)
        # A mean of numbers, without its spread, cannot be tested.
        return 0, same_size and entry.is_share and baseline.is_share

    candidates = (baseline for baseline in baselines if any(fitness(baseline)))
    return max(candidates, key=lambda b: (fitness(b), not b.run.intervention, b.run.date), default=None)


def compare_all(
    pairs: list[tuple[Entry, Entry]], margin: float | None, primary: Entry | None = None
) -> list[Comparison]:
    """Pairs of an entry and what it is compared with. `margin` is in points, and overrides the runs' own."""
    shared = [sorted(problem_id for problem_id, *_ in entry.problems & other.problems) for entry, other in pairs]
    measured = [(entry.measure(ids), other.measure(ids)) for (entry, other), ids in zip(pairs, shared, strict=True)]
    tests = []
    for (treated, plain), ids in zip(measured, shared, strict=True):
        entry = treated.entry
        if ids:
            difference = _paired(entry, plain.entry, ids)
        else:
            difference = statistics.unpaired_difference(treated.accuracy.value, plain.accuracy.value, treated.n)
        test = statistics.Test(
            difference=difference,
            n=treated.n,
            responses=entry.leaf.responses_per_problem if ids else 1,
            margin=(margin or entry.leaf.info.margin) / 100 if entry.is_share and plain.entry.is_share else None,
            higher_is_better=entry.metric.higher_is_better,
            is_primary=entry is primary,
        )
        tests.append(test)
    outcomes = statistics.judge(tests)
    return [Comparison(*pair, ids, outcome) for pair, ids, outcome in zip(measured, shared, outcomes, strict=True)]


def _paired(entry: Entry, other: Entry, ids: list[str]) -> statistics.Difference:
    return statistics.paired_difference(entry.scores(ids) - other.scores(ids), max(entry.kind, other.kind))
