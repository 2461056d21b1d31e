"""A condition's effect on several models, on average, one benchmark at a time."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lm_eval_mless.statistics import fixed
from lm_eval_mless.statistics.fixed import ScoreKind
from lm_eval_mless.statistics.verdicts import Evidence, Judgement, judge

from .comparisons import Comparison
from .results import ConditionResult
from .studies import Study

_Member = tuple[Study, Comparison]


@dataclass(frozen=True)
class Pooled:
    """The mean effect of one condition over the models that ran it."""

    members: list[_Member]
    ids: list[str]
    """The problems that all answered."""
    judgement: Judgement

    @property
    def result(self) -> ConditionResult:
        return self.members[0][1].result

    @cached_property
    def models_disagree(self) -> bool:
        """Whether the models' effects differ by more than chance, and do not all have one verdict."""
        verdicts = {comparison.verdict for _, comparison in self.members}
        if {"helps", "hurts"} <= verdicts:
            return True
        if verdicts in ({"helps"}, {"hurts"}):
            return False
        changes = np.array([comparison.changes(self.ids) for _, comparison in self.members])
        # With two models, the two deviations from the mean are one test.
        deviations = (changes - changes.mean(0))[: 1 if len(changes) == 2 else None]
        p_values = [fixed.paired_difference(row, ScoreKind.NUMBER).p_value for row in deviations]
        return min(fixed.holm(p_values)) < fixed.ALPHA


def pool(studies: list[Study]) -> list[Pooled]:
    """Pool each condition over models. Sequential runs stopped at sizes that their answers chose, and are left out."""
    benchmarks = defaultdict[tuple[str, object], defaultdict[str, list[_Member]]](lambda: defaultdict(list))
    for study in (study for study in studies if not study.is_sequential):
        for comparison in (comparison for comparison in study.comparisons if comparison.ids):
            result = comparison.result
            benchmarks[study.problem_set, result.metric][result.task_name].append((study, comparison))
    pooled = []
    for tasks in benchmarks.values():
        groups = [(members, ids) for members, ids in map(_poolable, tasks.values()) if len(members) > 1]
        judgements = judge([_test([comparison for _, comparison in members], ids) for members, ids in groups])
        pooled += [Pooled(*group, judgement) for group, judgement in zip(groups, judgements, strict=True)]
    return pooled


def _poolable(candidates: list[_Member]) -> tuple[list[_Member], list[str]]:
    """Choose each model's largest run, if that shares problems with the larger ones, and list those problems."""
    chosen: dict[str, _Member] = {}
    shared = None
    for study, comparison in sorted(candidates, key=lambda member: -len(member[1].treated.outcomes)):
        own = {(key, sample.problem, sample.gold) for key, sample in comparison.treated.samples.items()}
        if study.model not in chosen and (common := own if shared is None else own & shared):
            chosen[study.model], shared = (study, comparison), common
    members = [member for member in candidates if chosen.get(member[0].model) == member]
    return members, sorted(problem_id for problem_id, *_ in shared or ())


def _test(comparisons: list[Comparison], ids: list[str]) -> Evidence:
    """Test the mean over models. They err on the same problems, so the problem stays the unit."""
    kind = max(ScoreKind.AVERAGED, *(comparison.kind for comparison in comparisons))
    margin = min(comparison.judgement.margin or 0 for comparison in comparisons) or None

    def test_of(by_model: list[np.ndarray]) -> Evidence:
        changes = np.mean(by_model, axis=0)
        return Evidence(
            difference=fixed.paired_difference(changes, kind),
            n=len(changes),
            responses=sum(comparison.judgement.responses for comparison in comparisons),
            margin=margin,
            higher_is_better=comparisons[0].result.metric.higher_is_better,
            is_primary=all(comparison.judgement.is_primary for comparison in comparisons),
            changes=changes,
            is_at_floor_or_ceiling=all(comparison.judgement.is_at_floor_or_ceiling for comparison in comparisons),
        )

    test = test_of([comparison.changes(ids) for comparison in comparisons])
    if not any(comparison.pairs.failed for comparison in comparisons):
        return test
    asked = set.intersection(*({ours.problem_id for ours, _ in c.pairs.samples} for c in comparisons))
    by_model = [comparison.pairs.extreme_changes(asked) for comparison in comparisons]
    return replace(test, extremes=tuple(test_of(list(changes)) for changes in zip(*by_model, strict=True)))
