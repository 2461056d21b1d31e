"""A condition's effect on these models, on average, one benchmark at a time."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lm_eval_mless.statistics import fixed as statistics

from .comparisons import Comparison
from .results import ConditionResult
from .studies import Study

_Member = tuple[Study, Comparison]


@dataclass(frozen=True)
class Pooled:
    members: list[_Member]
    ids: list[str]
    """The problems that all ran."""
    judgement: statistics.Judgement

    @property
    def result(self) -> ConditionResult:
        return self.members[0][1].result


def pool(studies: list[Study]) -> list[Pooled]:
    benchmarks = defaultdict[tuple[str, object], defaultdict[str, list[_Member]]](lambda: defaultdict(list))
    for study in studies:
        for comparison in study.comparisons:
            if comparison.ids:
                benchmarks[study.problem_set, comparison.result.metric][comparison.result.task_name].append(
                    (study, comparison)
                )
    pooled = []
    for tasks in benchmarks.values():
        groups = [(members, ids) for members, ids in map(_poolable, tasks.values()) if len(members) > 1]
        judgements = statistics.judge([_test(members, ids) for members, ids in groups])
        pooled += [Pooled(*group, judgement) for group, judgement in zip(groups, judgements, strict=True)]
    return pooled


def _poolable(candidates: list[_Member]) -> tuple[list[_Member], list[str]]:
    """Each model counts once, with its largest run, if that shares problems with the larger ones."""

    def responses(member: _Member) -> int:
        return len(member[1].ids) * member[1].result.task.responses_per_problem

    chosen: dict[str, _Member] = {}
    shared = None
    for study, comparison in sorted(candidates, key=responses, reverse=True):
        own = comparison.result.problems & comparison.baseline.result.problems
        if study.model not in chosen and (common := own if shared is None else own & shared):
            chosen[study.model], shared = (study, comparison), common
    members = [member for member in candidates if chosen.get(member[0].model) == member]
    return members, sorted(problem_id for problem_id, *_ in shared or ())


def _test(members: list[_Member], ids: list[str]) -> statistics.Test:
    """Models err on the same problems, so the problem stays the unit."""
    comparisons = [comparison for _, comparison in members]
    kind = max(statistics.ScoreKind.AVERAGED, *(m.result.kind for c in comparisons for m in (c.treated, c.baseline)))
    margins = [comparison.judgement.margin or 0 for comparison in comparisons]
    return statistics.Test(
        difference=statistics.paired_difference(np.mean([c.changes(ids) for c in comparisons], axis=0), kind),
        n=len(ids),
        responses=sum(comparison.result.task.responses_per_problem for comparison in comparisons),
        margin=min(margins) or None,
        higher_is_better=comparisons[0].result.metric.higher_is_better,
        is_primary=all(comparison.judgement.is_primary for comparison in comparisons),
    )
