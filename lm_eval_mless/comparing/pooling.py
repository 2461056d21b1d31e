"""A condition's effect on several models, on average, one benchmark at a time."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.study import Study
from lm_eval_mless.results.run import Result
from lm_eval_mless.statistics import fixed
from lm_eval_mless.statistics.fixed import ScoreKind
from lm_eval_mless.statistics.judgement import Criteria, Judgement, compare
from lm_eval_mless.statistics.paired import PairedScores

_Member = tuple[Study, Comparison]


@dataclass(frozen=True)
class Pooled:
    """The mean effect of one condition over the models that ran it."""

    members: list[_Member]
    ids: list[str]
    """The problems that all answered."""
    judgement: Judgement

    @property
    def result(self) -> Result:
        return self.members[0][1].result

    @property
    def models_disagree(self) -> bool:
        """Whether one model gains and another does not. Gains of different sizes are no disagreement."""
        judgements = [comparison.judgement for _, comparison in self.members]
        verdicts = {judgement.verdict for judgement in judgements}
        if {"helps", "hurts"} <= verdicts:
            return True
        is_any_unmoved = any(one.verdict == "inconclusive" and not one.is_open for one in judgements)
        directions = {np.sign(judgement.difference.value) for judgement in judgements}
        return (is_any_unmoved or len(directions) > 1) and self.effects_differ

    @cached_property
    def effects_differ(self) -> bool:
        """Whether some model's effect is further from the mean than chance explains."""
        changes = np.array([comparison.scores(set(self.ids)).changes for _, comparison in self.members])
        # With two models, the two deviations from the mean are one test.
        deviations = (changes - changes.mean(0))[: 1 if len(changes) == 2 else None]
        p_values = [fixed.paired_difference(row, ScoreKind.NUMBER).p_value for row in deviations]
        return min(fixed.holm(p_values)) < fixed.ALPHA


def pool(studies: list[Study]) -> list[Pooled]:
    """Pool each condition over models. Sequential runs stopped at sizes that their answers chose, and are left out."""
    benchmarks = defaultdict[tuple[str, object], defaultdict[str, list[_Member]]](lambda: defaultdict(list))
    for study in (study for study in studies if not study.is_sequential):
        # A mean of perplexities would be ruled by the worst model.
        for comparison in (one for one in study.comparisons if one.ids and one.result.metric.aggregation == "mean"):
            result = comparison.result
            benchmarks[result.experiment.problem_set, result.metric][result.task_name].append((study, comparison))
    pooled = []
    for tasks in benchmarks.values():
        groups = [(members, ids) for members, ids in map(_poolable, tasks.values()) if len(members) > 1]
        judgements = compare([_evidence([comparison for _, comparison in members], ids) for members, ids in groups])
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


def _evidence(comparisons: list[Comparison], ids: list[str]) -> tuple[PairedScores, Criteria]:
    """Line up all models' trials. They err on the same problems, so the problem stays the unit."""
    asked = set.intersection(*({ours.problem_id for ours, _ in one.pairs} for one in comparisons))
    has_failures = any(comparison.failed for comparison in comparisons)
    by_model = [comparison.scores(asked if has_failures else set(ids)) for comparison in comparisons]
    criteria = [comparison.judgement.criteria for comparison in comparisons]
    strictest = min(criteria, key=lambda one: one.margin.share)
    return PairedScores.mean_of(by_model), replace(strictest, is_primary=all(one.is_primary for one in criteria))
