"""Comparisons between two conditions, neither of which is the baseline."""

from dataclasses import dataclass
from typing import Literal

from .comparisons import Comparison, choose_baseline, compare_all
from .studies import Study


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

    @property
    def reading(self) -> Literal["no_effect", "vanishes", "remains", "shrinks", "open"]:
        """The lack of a verdict never shows that an effect is gone: that takes a verdict against the plain filler."""
        if self.plain.verdict == "inconclusive":
            return "no_effect"
        is_still_there = self.altered.verdict == self.plain.verdict
        if self.change.verdict not in ("inconclusive", self.plain.verdict):
            return "shrinks" if is_still_there else "vanishes"
        return "remains" if is_still_there else "open"


def contrasts_against(study: Study, name: str) -> list[Contrast]:
    """Every other filler against the named one, as one family."""
    results = [result for result in study.results if not result.is_baseline and not result.intervention]
    named = [result for result in results if result.condition.is_called(name) or result.task_name == name]
    pairs = [(result, other) for result in results if result not in named and (other := choose_baseline(result, named))]
    return [Contrast(study, comparison) for comparison in compare_all(pairs, study.margin)]


def causal_tests(study: Study) -> list[CausalTest]:
    plain = {c.result.condition: c for c in study.comparisons if not c.result.intervention}
    pairs = [
        (plain[c.result.condition], c)
        for c in study.comparisons
        if c.result.intervention and c.result.intervention.acts_on_filler and c.result.condition in plain
        if choose_baseline(c.result, [plain[c.result.condition].result])
    ]
    changes = compare_all([(altered.result, filler.result) for filler, altered in pairs], study.margin)
    return [CausalTest(study, *pair, change) for pair, change in zip(pairs, changes, strict=True)]
