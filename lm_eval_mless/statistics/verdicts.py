"""Turns tests into verdicts and bounds, allowing for how many tests there are and for replies that never came."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from lm_eval_mless.statistics import fixed
from lm_eval_mless.statistics.fixed import ALPHA, POWER, Z_95, Difference

Verdict = Literal["helps", "hurts", "inconclusive"]
Bound = Literal["within_margin", "gain_ruled_out", "loss_ruled_out"]
Withheld = Literal["failed_replies", "floor_or_ceiling"]
Requirement = Literal["helps", "no_worse"]


@dataclass(frozen=True, eq=False)
class Evidence:
    """One comparison's evidence, before the others are allowed for."""

    difference: Difference
    n: int
    responses: float
    """The mean number to each problem."""
    margin: float | None
    """The smallest effect that matters, as a share. None for a metric that is not a share."""
    higher_is_better: bool = True
    is_primary: bool = False
    changes: np.ndarray | None = None
    """Each problem's change in score. Without them, a bound rests on the interval alone."""
    looks: int = 1
    """The number of sizes that the sample could have had."""
    sequential_p: float | None = None
    """The p of a sequential design. It already allows for the other conditions, and so does the interval."""
    is_at_floor_or_ceiling: bool = False
    extremes: tuple["Evidence", ...] = ()
    """If replies failed: the same test had they all gone against the condition, and had they all gone for it."""

    @property
    def p_value(self) -> float:
        return self.difference.p_value if self.sequential_p is None else self.sequential_p

    @property
    def stands_alone(self) -> bool:
        return self.is_primary or self.sequential_p is not None


@dataclass(frozen=True, kw_only=True, eq=False)
class Judgement(Evidence):
    """A test with what may be concluded from it."""

    p_adjusted: float
    """It holds for the whole family, and whatever the failed replies would have been."""
    family: int
    """The number of tests that were corrected together."""
    bound: Bound | None
    withheld: Withheld | None
    """Why a verdict or a bound that the answers alone would give is not given."""

    @property
    def gains_and_losses(self) -> tuple[int | None, int | None]:
        rose, fell = self.difference.rose, self.difference.fell
        return (rose, fell) if self.higher_is_better else (fell, rose)

    @property
    def verdict(self) -> Verdict:
        if not self.p_adjusted < ALPHA:
            return "inconclusive"
        return "helps" if (self.difference.value > 0) == self.higher_is_better else "hurts"

    @property
    def is_open(self) -> bool:
        return self.verdict == "inconclusive" and self.bound != "within_margin"

    def shows(self, requirement: Requirement) -> bool:
        """Tell whether the condition is shown to help, or for `no_worse`, not to lose as much as the margin."""
        rules_out_a_loss = self.bound in ("within_margin", "loss_ruled_out")
        return self.verdict == "helps" or (requirement == "no_worse" and rules_out_a_loss)

    @property
    def detectable(self) -> float:
        """The true effect that would get a verdict four times in five, at this noise and this correction."""
        alpha = ALPHA / self.family
        standard_error = (self.difference.high - self.difference.low) / (2 * Z_95)
        by_noise = float(special.ndtri(1 - alpha / 2) + special.ndtri(POWER)) * standard_error
        if self.margin is None:
            return by_noise
        # However little noise there is, a verdict takes this many responses that change.
        fewest_flips = math.floor(math.log2(2 / alpha)) + 1
        return max(by_noise, float(special.gammaincinv(fewest_flips, POWER)) / (self.n * self.responses))


def judge(tests: Sequence[Evidence], untested: int = 0) -> list[Judgement]:
    """Judge tests as one family, apart from those that stand alone.

    `untested` counts the comparisons that the data could have chosen in place of these.
    """
    others = sum(not test.stands_alone for test in tests) + untested

    def adjusted(p_values: list[float]) -> list[float]:
        pairs = list(zip(tests, p_values, strict=True))
        corrected = iter(fixed.holm([p for test, p in pairs if not test.stands_alone] + [1.0] * untested))
        return [p if test.stands_alone else next(corrected) for test, p in pairs]

    observed, cautious = adjusted([test.p_value for test in tests]), adjusted(list(map(_worst_p, tests)))
    return [
        _judged(test, p_observed, p_adjusted, family=1 if test.stands_alone else others)
        for test, p_observed, p_adjusted in zip(tests, observed, cautious, strict=True)
    ]


def _worst_p(test: Evidence) -> float:
    if any(extreme.difference.value * test.difference.value <= 0 for extreme in test.extremes):
        return 1.0
    return max(case.p_value for case in (test, *test.extremes))


def _judged(test: Evidence, p_observed: float, p_adjusted: float, family: int) -> Judgement:
    observed, bound = _bound([test], family), _bound([test, *test.extremes], family)
    withheld: Withheld | None = None
    if p_observed < ALPHA <= p_adjusted or (bound != observed and not test.is_at_floor_or_ceiling):
        withheld = "failed_replies"
    elif test.is_at_floor_or_ceiling and observed:
        withheld = "floor_or_ceiling"
    bound = None if test.is_at_floor_or_ceiling else bound
    return Judgement(**vars(test), p_adjusted=p_adjusted, family=family, bound=bound, withheld=withheld)


def _bound(cases: list[Evidence], family: int) -> Bound | None:
    """Find what all of these cases rule out."""
    is_below, is_above = (all(_rules_out(case, side, family) for case in cases) for side in (1, -1))
    if is_below == is_above:
        return "within_margin" if is_below else None
    return "gain_ruled_out" if is_below == cases[0].higher_is_better else "loss_ruled_out"


def _rules_out(test: Evidence, side: int, family: int) -> bool:
    """Tell whether a rise (side 1) or a fall (side -1) as large as the margin is ruled out."""
    if test.margin is None or test.n < fixed.fewest_problems_for_a_bound(test.margin):
        return False
    value, end = side * test.difference.value, max(side * test.difference.low, side * test.difference.high)
    # An effect lies beyond at most one of the two margins, so each comparison risks only one false bound.
    z = -float(special.ndtri(ALPHA / max(2, family) / test.looks))
    if test.changes is None:
        return value + (end - value) * z / Z_95 < test.margin
    return end < test.margin and fixed.z_below(side * test.changes, test.margin) > z
