"""Comparisons that are not with the baseline: between fillers, of a hidden filler with the plain one, of models."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from lm_eval_mless.statistics import fixed

from .comparisons import Comparison, compare_all, possible_looks
from .pairs import best_pairs, pair_conditions, pair_runs
from .rankings import Ranking
from .studies import Study

Reading = Literal["no_effect", "vanishes", "remains", "shrinks", "open"]

SMALL_SHARE = 0.25
"""An effect has vanished if the interval of the share that remains lies within this of zero."""


@dataclass(frozen=True)
class Contrast:
    study: Study
    comparison: Comparison


@dataclass(frozen=True)
class CausalTest:
    """A filler with an intervention on it, beside the same filler without."""

    study: Study
    plain: Comparison
    """The filler against the baseline."""
    altered: Comparison
    """The filler under the intervention, against the baseline."""
    change: Comparison
    """The filler under the intervention, against the plain filler."""

    @cached_property
    def ids(self) -> list[str]:
        """The problems that all three conditions ran."""
        return sorted(set(self.plain.ids) & set(self.altered.ids) & set(self.change.ids))

    @cached_property
    def remaining(self) -> fixed.Estimate | None:
        """The share of the filler's effect that remains, on the problems that all three ran, if that can be told."""
        ids = self.ids
        if self.plain.verdict == "inconclusive" or not ids:
            return None
        looks = possible_looks(self.plain.result, self.altered.result)
        return fixed.share_that_remains(self.altered.changes(ids), self.plain.changes(ids), self.change.kind, looks)

    @property
    def reading(self) -> Reading:
        """What became of the effect. The lack of a verdict never shows that there is none: that takes a bound."""
        if self.plain.verdict == "inconclusive":
            return "no_effect" if self.plain.judgement.bound == "within_margin" else "open"
        is_still_there = self.altered.verdict == self.plain.verdict
        if self.change.verdict in ("inconclusive", self.plain.verdict):
            return "remains" if is_still_there else "open"
        is_small = self.remaining and max(-self.remaining.low, self.remaining.high) < SMALL_SHARE
        has_failures = self.plain.pairs.failed or self.altered.pairs.failed
        return "vanishes" if is_small and not is_still_there and not has_failures else "shrinks"

    @property
    def is_decisive(self) -> bool:
        """Whether it says where the effect arises: the effect vanished, or more than half of it is shown to remain."""
        most_remains = self.reading == "remains" and self.remaining is not None and self.remaining.low > 0.5
        return most_remains or self.reading == "vanishes"


def contrasts_against(study: Study, name: str) -> list[Contrast]:
    """Compare every other condition with the named one, as one family."""
    results = [result for result in study.results if not result.is_baseline and not result.intervention]
    named = [result for result in results if result.condition.is_called(name) or result.task_name == name]
    chosen = [best_pairs([pair_conditions(one, other) for other in named]) for one in results if one not in named]
    return [Contrast(study, comparison) for comparison in compare_all(list(filter(None, chosen)), study.margin)]


def causal_tests(study: Study) -> list[CausalTest]:
    """Compare each hidden filler with the plain one. A condition without a span had nothing hidden, and is left out."""
    plain = {c.result.condition: c for c in study.comparisons if not c.result.intervention}
    found = [
        (filler, c, pairs)
        for c in study.comparisons
        if c.result.intervention and c.result.intervention.acts_on_filler and c.result.has_filler
        if (filler := plain.get(c.result.condition))
        and (pairs := pair_conditions(c.result, filler.result)).can_be_tested
    ]
    changes = compare_all([pairs for *_, pairs in found], study.margin)
    return [CausalTest(study, *both[:2], change) for both, change in zip(found, changes, strict=True)]


def neighbours(ranking: Ranking) -> list[Contrast]:
    """Compare each model's baseline with that of the model below it.

    The scores chose which models are neighbours, so the correction is for every pair of them.
    """
    ranked = [(study, study.baseline.result) for study in ranking.studies if study.baseline and not study.is_sequential]
    found = [(study, pair_runs(upper, lower)) for (study, upper), (_, lower) in pairwise(ranked)]
    found = [(study, pairs) for study, pairs in found if pairs.can_be_tested]
    untested = math.comb(len(ranked), 2) - len(found)
    comparisons = compare_all([pairs for _, pairs in found], ranking.studies[0].margin, untested=untested)
    return [Contrast(study, comparison) for (study, _), comparison in zip(found, comparisons, strict=True)]
