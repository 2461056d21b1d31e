"""Tests and intervals that stay valid although a run looks at its answers many times.

`changes` holds each problem's mean difference from the baseline, over the pairs that it has. Scores from 0 to 1 are
tested by empirical likelihood over all distributions on [-1, 1] (Owen 2001), which allows for rare large changes that
the sample has not shown. Any other score is tested by Student's t.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from lm_eval_mless.statistics.fixed import ALPHA, Difference, fewest_problems_for_a_bound
from lm_eval_mless.statistics.looks import Look, critical_values

_NEARLY_ONE = 1 - 1e-9


@dataclass(frozen=True)
class Conclusion:
    """What one look shows. An effect can be both real and too small to matter."""

    direction: int
    """1 if the interval lies above zero, -1 if it lies below, and otherwise 0."""
    is_within_margin: bool

    @property
    def is_settled(self) -> bool:
        return self.direction != 0 or self.is_within_margin


def conclude(changes: np.ndarray, look: Look, margin: float | None) -> Conclusion:
    """Decide as the interval of `difference` would, but faster. A score that is no share has no margin."""
    scores = _ZScores(changes, is_share=margin is not None)
    z = scores.against_no_effect
    is_within_margin = (
        margin is not None
        and len(changes) >= fewest_problems_for_a_bound(margin)
        and scores.against(margin) < -look.critical_z
        and scores.against(-margin) > look.critical_z
    )
    return Conclusion(int(math.copysign(abs(z) > look.critical_z, z)), is_within_margin)


def difference(changes: np.ndarray, looks: Sequence[Look], is_share: bool = True) -> Difference:
    """Estimate the effect at the last of `looks`, with an interval that holds at all looks at once.

    Its `p_value` is what a single look would give. A verdict rests on `adjusted_p`.
    """
    scores, changes = _ZScores(changes, is_share), changes.round(12)
    method = "empirical likelihood" if is_share else "paired t-test"
    return Difference(
        scores.mean,
        *scores.interval(looks[-1].critical_z),
        p_value=2 * float(special.ndtr(-abs(scores.against_no_effect))),
        method=f"group-sequential test over problems, {method}",
        rose=int((changes > 0).sum()),
        fell=int((changes < 0).sum()),
    )


def adjusted_p(changes: np.ndarray, looks: Sequence[Look], is_share: bool = True) -> float:
    """Find the smallest alpha at which these looks would give a verdict now: the repeated p-value.

    It allows for the looks and for the other conditions, and is below 0.05 exactly when the interval excludes zero.
    """
    z = abs(_ZScores(changes, is_share).against_no_effect)
    pairs = tuple(look.pairs for look in looks)

    def shortfall(log_alpha: float) -> float:
        scale = math.exp(log_alpha) / ALPHA
        return critical_values(pairs, tuple(look.spent * scale for look in looks))[-1] - z

    lowest, highest = math.log(1e-12), math.log(0.9)
    if shortfall(highest) > 0:
        return 1.0
    if shortfall(lowest) < 0:
        return math.exp(lowest)
    return math.exp(optimize.brentq(shortfall, lowest, highest, xtol=1e-9))


class _ZScores:
    """How far the changes lie from a supposed mean, as a standard normal z."""

    def __init__(self, changes: np.ndarray, is_share: bool) -> None:
        self.is_share, self.n, self.mean = is_share, len(changes), float(changes.mean())
        self.values, self.counts = np.unique(changes.round(12), return_counts=True)
        self.standard_error = float(changes.std(ddof=1)) / math.sqrt(self.n) if self.n > 1 else math.inf

    def against(self, supposed: float) -> float:
        """Positive where the changes' mean lies above `supposed`."""
        size = self._likelihood_root(supposed) if self.is_share else self._student_z(supposed)
        return math.copysign(size, self.mean - supposed)

    @property
    def against_no_effect(self) -> float:
        """No paired test can beat the chance that all changes have one sign, though on a few changes both would."""
        smallest_tail = 0.5 ** min(max(1, int(self.counts[self.values != 0].sum())), 1000)
        return math.copysign(min(abs(self.against(0.0)), -float(special.ndtri(smallest_tail))), self.mean)

    def interval(self, critical_z: float) -> tuple[float, float]:
        """The means that are not rejected at `critical_z`."""
        low, high = self._likelihood_interval(critical_z) if self.is_share else self._student_interval(critical_z)
        return (low, high) if abs(self.against_no_effect) > critical_z else (min(low, 0.0), max(high, 0.0))

    def _student_interval(self, critical_z: float) -> tuple[float, float]:
        half = -float(special.stdtrit(max(self.n - 1, 1), special.ndtr(-critical_z))) * self.standard_error
        return self.mean - half, self.mean + half

    def _likelihood_interval(self, critical_z: float) -> tuple[float, float]:
        def end(side: int) -> float:
            farthest = side * _NEARLY_ONE
            if side * self.mean >= _NEARLY_ONE or abs(self.against(farthest)) <= critical_z:
                return float(side)
            nearest = float(np.clip(self.mean, -_NEARLY_ONE, _NEARLY_ONE))
            return optimize.brentq(lambda mean: abs(self.against(mean)) - critical_z, nearest, farthest, xtol=1e-12)

        return end(-1), end(1)

    def _likelihood_root(self, supposed: float) -> float:
        # Scaled so that the far end of the support is -1. The multiplier then stops at 1, where the likeliest
        # distribution puts weight on changes that the sample has not shown.
        side = 1 if self.mean >= supposed else -1
        gaps = side * (self.values - supposed) / (1 + side * supposed)

        def slope(multiplier: float) -> float:
            return self.counts @ (gaps / (1 + multiplier * gaps))

        if slope(0) <= 0:
            return 0.0
        multiplier = _NEARLY_ONE if slope(_NEARLY_ONE) >= 0 else optimize.brentq(slope, 0, _NEARLY_ONE)
        return math.sqrt(max(0.0, 2 * self.counts @ np.log1p(multiplier * gaps)))

    def _student_z(self, supposed: float) -> float:
        distance = abs(self.mean - supposed)
        t = distance / self.standard_error if self.standard_error else math.inf if distance else 0.0
        return -float(special.ndtri(special.stdtr(max(self.n - 1, 1), -t)))
