"""The causal test: what becomes of a filler's effect when later tokens cannot see the filler."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from lm_eval_mless.comparing.comparison import Comparison, judge, possible_sizes
from lm_eval_mless.comparing.pairing import pair_conditions
from lm_eval_mless.statistics import fixed
from lm_eval_mless.statistics.margin import Margin

Reading = Literal["no_effect", "vanishes", "remains", "shrinks", "open"]

SMALL_SHARE = 0.25
"""An effect has vanished if the interval of the share that remains lies within this of zero."""


@dataclass(frozen=True)
class CausalTest:
    """A filler with an intervention on it, beside the same filler without."""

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
        altered, plain = (comparison.scores(set(ids)).changes for comparison in (self.altered, self.plain))
        sizes = possible_sizes(self.plain.result, self.altered.result)
        return fixed.share_that_remains(altered, plain, self.change.scores().kind, sizes)

    @property
    def reading(self) -> Reading:
        """What became of the effect. The lack of a verdict never shows that there is none: that takes a bound."""
        if self.plain.verdict == "inconclusive":
            return "no_effect" if self.plain.judgement.bound == "within_margin" else "open"
        is_still_there = self.altered.verdict == self.plain.verdict
        if self.change.verdict in ("inconclusive", self.plain.verdict):
            return "remains" if is_still_there else "open"
        is_small = self.remaining and max(-self.remaining.low, self.remaining.high) < SMALL_SHARE
        has_failures = self.plain.failed or self.altered.failed
        return "vanishes" if is_small and not is_still_there and not has_failures else "shrinks"

    @property
    def is_decisive(self) -> bool:
        """Whether it says where the effect arises: the effect vanished, or more than half of it is shown to remain."""
        most_remains = self.reading == "remains" and self.remaining is not None and self.remaining.low > 0.5
        return most_remains or self.reading == "vanishes"


def causal_tests(comparisons: list[Comparison], margin: Margin | None) -> list[CausalTest]:
    """Compare each hidden filler with the plain one. A condition without a span had nothing hidden, and is left out."""
    plain = {c.result.condition: c for c in comparisons if not c.result.intervention}
    found = [
        (filler, c, change)
        for c in comparisons
        if c.result.intervention and c.result.intervention.acts_on_filler and c.result.has_filler
        if (filler := plain.get(c.result.condition))
        and (change := pair_conditions(c.result, filler.result)).can_be_tested
    ]
    judge([change for *_, change in found], margin)
    return [CausalTest(*three) for three in found]
