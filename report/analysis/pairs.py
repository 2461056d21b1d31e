"""Joins two conditions' outcomes on the trial's key: the problem, the wording and the repeat."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lm_eval_mless.records.run import Sample

from .measured import Measured, by_question, count_failures
from .results import ConditionResult


@dataclass(frozen=True, eq=False)
class Pairs:
    """The trials that two conditions share."""

    treated: ConditionResult
    baseline: ConditionResult
    samples: list[tuple[Sample, Sample]]
    """For each shared problem, the two samples. Their outcomes have the same keys, and some may have failed."""
    unmatched: tuple[list[str], list[str]]
    """The ids of the problems that only the first has, and that only the second has."""

    @property
    def can_be_tested(self) -> bool:
        """Whether there are pairs, or, where a run logged no samples, two shares of the same problems."""
        ours, theirs = self.treated, self.baseline
        if ours.task.samples and theirs.task.samples:
            return bool(self.measured[0].samples)
        is_same_set = (ours.task.problems_id, ours.task.size) == (theirs.task.problems_id, theirs.task.size)
        return is_same_set and ours.is_share and theirs.is_share and not (ours.stopping or theirs.stopping)

    @cached_property
    def measured(self) -> tuple[Measured, Measured]:
        """The two sides, on the trials in which both got a reply."""
        if not self.samples:
            return self._unpaired(self.treated), self._unpaired(self.baseline)
        treated, baseline = {}, {}
        for ours, theirs in self.samples:
            both = zip(ours.outcomes, theirs.outcomes, strict=True)
            if answered := [(one, other) for one, other in both if one.failure is None and other.failure is None]:
                plain = self.baseline.narrowed(theirs, [other for _, other in answered])
                if plain.question_id != ours.question_id:
                    plain = replace(plain, question_id=ours.question_id)
                treated[ours.problem_id] = self.treated.narrowed(ours, [one for one, _ in answered])
                baseline[ours.problem_id] = plain
        failed = [count_failures(side) for side in zip(*self.samples, strict=True)]
        return Measured(self.treated, treated, failed[0]), Measured(self.baseline, baseline, failed[1])

    def _unpaired(self, result: ConditionResult) -> Measured:
        is_either_unlogged = not (self.treated.task.samples and self.baseline.task.samples)
        return Measured.of(result) if is_either_unlogged else Measured(result, {})

    @property
    def failed(self) -> int:
        return sum(side.failed for side in self.measured)

    def extreme_changes(self, ids: set[str] | None = None) -> list[np.ndarray]:
        """Give each question's change at its lowest and at its highest, whatever the failed replies would have been.

        A score that is no share is taken to lie within those that were seen.
        """
        seen = np.concatenate([side.scores() for side in self.measured])
        low, high = (0.0, 1.0) if self.treated.is_share and self.baseline.is_share else (seen.min(), seen.max())
        pairs = [pair for pair in self.samples if ids is None or pair[0].problem_id in ids]
        ours, theirs = self.treated.metric.name, self.baseline.metric.name
        return [
            by_question((a for a, _ in pairs), [_filled(a, ours, own) - _filled(b, theirs, other) for a, b in pairs])
            for own, other in ((low, high), (high, low))
        ]


def _filled(sample: Sample, metric: str, failed_score: float) -> float:
    share_failed = count_failures([sample]) / len(sample.outcomes)
    return (1 - share_failed) * sample.scores.get(metric, 0.0) + share_failed * failed_score


def pair_conditions(treated: ConditionResult, baseline: ConditionResult) -> Pairs:
    """Pair two conditions of one model. A problem counts only if both runs would ask it alike without a condition."""
    matches = [
        (ours, theirs)
        for key, ours in sorted(treated.samples.items())
        if (theirs := baseline.samples.get(key)) and (ours.problem, ours.gold) == (theirs.problem, theirs.gold)
        if is_asked_alike(_plain_sample(treated, key), _plain_sample(baseline, key))
    ]
    return _pairs(treated, baseline, matches)


def pair_runs(candidate: ConditionResult, baseline: ConditionResult) -> Pairs:
    """Pair two runs that may differ in anything, by their documents and targets."""
    by_subtask = all(
        side.task.info.is_wrapped and len({sample.subject for sample in side.samples.values()}) > 1
        for side in (candidate, baseline)
    )
    theirs = dict(_by_document(baseline, by_subtask))
    matches = [(ours, theirs[key]) for key, ours in _by_document(candidate, by_subtask) if key in theirs]
    return _pairs(candidate, baseline, matches)


def is_asked_alike(one: Sample | None, other: Sample | None) -> bool:
    """Tell whether nothing shows two samples' requests to differ, in the wordings that both have."""
    return not (one and other) or all(a == b for a, b in zip(one.requests, other.requests, strict=False))


def _plain_sample(result: ConditionResult, problem_id: str) -> Sample | None:
    plain = result if result.condition.is_baseline else result.own_baseline
    return plain.samples.get(problem_id) if plain else None


def _by_document(result: ConditionResult, by_subtask: bool) -> Iterator[tuple[tuple[str, str, int], Sample]]:
    seen = Counter[tuple[str, str]]()
    for sample in result.samples.values():
        document = sample.subject if by_subtask else "", sample.document_id
        seen[document] += 1
        yield (*document, seen[document]), sample


def _pairs(treated: ConditionResult, baseline: ConditionResult, matches: list[tuple[Sample, Sample]]) -> Pairs:
    samples = []
    for ours, theirs in matches:
        shared = {outcome.key for outcome in ours.outcomes} & {outcome.key for outcome in theirs.outcomes}
        samples.append(
            (
                treated.narrowed(ours, [outcome for outcome in ours.outcomes if outcome.key in shared]),
                baseline.narrowed(theirs, [outcome for outcome in theirs.outcomes if outcome.key in shared]),
            )
        )
    our_ids, their_ids = {ours.problem_id for ours, _ in matches}, {theirs.problem_id for _, theirs in matches}
    only_ours = [key for key in treated.samples if key not in our_ids]
    return Pairs(treated, baseline, samples, (only_ours, [key for key in baseline.samples if key not in their_ids]))


def best_pairs(candidates: list[Pairs]) -> Pairs | None:
    """Choose the pairing with the most problems. Of equals, take the one within a run, a plain run's, the newest."""

    def fitness(pairs: Pairs) -> tuple[int, bool, bool, float]:
        other = pairs.baseline.run
        return len(pairs.samples), other is pairs.treated.run, not other.intervention, other.date

    return max((pairs for pairs in candidates if pairs.can_be_tested), key=fitness, default=None)
