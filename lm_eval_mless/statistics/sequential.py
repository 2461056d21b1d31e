"""Tests and intervals that stay valid although a run looks at its answers many times.

`changes` holds each problem's mean difference from the baseline, over the pairs that it has. Changes with a limit are
tested by empirical likelihood over all distributions on [-1, 1] (Owen 2001), which allows for rare large changes that
the sample has not shown. Changes in a log-likelihood are tested by Student's t.

Both are too bold on few problems, or on few that changed. So a verdict must also pass Gaffke's test, which counts one
more problem than was seen, and has it change as far as it could the other way. On changes of -1, 0 and 1, that is the
exact sign test.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import optimize, special

from lm_eval_mless.statistics.fixed import ALPHA, Difference, standard_error
from lm_eval_mless.statistics.looks import Look, critical_values

FEW_PROBLEMS = 200
"""With fewer, the whole interval comes from Gaffke's test. With more, only the question of whether it holds zero."""
_NEARLY_ONE = 1 - 1e-9
_NEAR_THE_CENTRE = 0.01


class SequentialTest:
    """Tests each problem's change in score at the last of some looks."""

    def __init__(self, changes: np.ndarray, looks: Sequence[Look], is_bounded: bool = True) -> None:
        self.changes, self.looks = changes, looks
        self.scores = _ZScores(changes, is_bounded, uses_gaffke=looks[-1].version > 1)
        self.mean, self.critical_z = self.scores.mean, looks[-1].critical_z

    @property
    def is_significant(self) -> bool:
        return abs(self.scores.against_no_effect) > self.critical_z

    def rules_out(self, change: float, family: int) -> bool:
        """Tell whether a mean as far from zero as `change` is rejected. The looks already allow for the family."""
        return -math.copysign(1, change) * self.scores.against(change) > self.critical_z

    @cached_property
    def difference(self) -> Difference:
        """The effect, with an interval that holds at all looks at once. Its p is what a single look would give."""
        scores, changes = self.scores, self.changes.round(12)
        method = "empirical likelihood" if scores.is_bounded else "paired t-test"
        if scores.uses_gaffke:
            method += " and Gaffke's test"
        return Difference(
            self.mean,
            *scores.interval(self.critical_z),
            p_value=2 * float(special.ndtr(-abs(scores.against_no_effect))),
            method=f"group-sequential test over problems, {method}",
            rose=int((changes > 0).sum()),
            fell=int((changes < 0).sum()),
        )

    @cached_property
    def p_value(self) -> float:
        """The smallest alpha at which these looks would give a verdict now, which is called the repeated p-value.

        It allows for the looks and for the other conditions, and is below 0.05 exactly when the interval excludes zero.
        """
        z, pairs = abs(self.scores.against_no_effect), tuple(look.pairs for look in self.looks)

        def shortfall(log_alpha: float) -> float:
            scale = math.exp(log_alpha) / ALPHA
            return critical_values(pairs, tuple(look.spent * scale for look in self.looks))[-1] - z

        lowest, highest = math.log(1e-12), math.log(0.9)
        if shortfall(highest) > 0:
            return 1.0
        if shortfall(lowest) < 0:
            return math.exp(lowest)
        return math.exp(optimize.brentq(shortfall, lowest, highest, xtol=1e-9))


class _ZScores:
    """How far the changes lie from a supposed mean, as a standard normal z."""

    def __init__(self, changes: np.ndarray, is_bounded: bool, uses_gaffke: bool) -> None:
        self.is_bounded, self.uses_gaffke = is_bounded, uses_gaffke
        self.n, self.mean = len(changes), float(changes.mean())
        self.values, self.counts = np.unique(changes.round(12), return_counts=True)
        self.standard_error = standard_error(changes)

    def against(self, supposed: float) -> float:
        """Positive where the changes' mean lies above `supposed`."""
        size = self._likelihood_root(supposed) if self.is_bounded else self._student_z(supposed)
        if self.uses_gaffke and self.is_bounded and self.n < FEW_PROBLEMS:
            size = min(size, self._gaffke_z(supposed))
        return math.copysign(size, self.mean - supposed)

    @cached_property
    def against_no_effect(self) -> float:
        """No paired test can beat the chance that all changes have one sign, though on a few changes both would."""
        smallest_tail = 0.5 ** min(max(1, int(self.counts[self.values != 0].sum())), 1000)
        size = min(abs(self.against(0.0)), -float(special.ndtri(smallest_tail)))
        if self.uses_gaffke and size > 0:
            size = min(size, self._gaffke_z(0.0))
        return math.copysign(size, self.mean)

    def interval(self, critical_z: float) -> tuple[float, float]:
        """The means that are not rejected at `critical_z`."""
        low, high = self._likelihood_interval(critical_z) if self.is_bounded else self._student_interval(critical_z)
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

    def _gaps(self, supposed: float) -> np.ndarray:
        """Each value's distance from `supposed`, scaled so that the farthest change against the mean would be -1."""
        side = 1 if self.mean >= supposed else -1
        # A log-likelihood has no limit, so the largest change that was seen stands in for one.
        reach = 1 if self.is_bounded else np.abs(self.values).max()
        return side * (self.values - supposed) / (reach + side * supposed)

    def _likelihood_root(self, supposed: float) -> float:
        gaps = self._gaps(supposed)
        return _root_of_the_ratio(gaps, self.counts, _multiplier(gaps, self.counts))

    def _gaffke_z(self, supposed: float) -> float:
        """Its p is the chance that the gaps and one more of -1, with exponential weights, have a sum below zero.

        The saddlepoint approximation gives that chance without any random draws.
        """
        gaps, counts = np.append(self._gaps(supposed), -1), np.append(self.counts, 1)
        multiplier = _multiplier(gaps, counts)
        root = _root_of_the_ratio(gaps, counts, multiplier)
        if root < _NEAR_THE_CENTRE:  # The correction below would divide by nearly zero.
            return root
        standardized = multiplier * math.sqrt(counts @ (gaps / (1 + multiplier * gaps)) ** 2)
        return max(0.0, root + math.log(standardized / root) / root)

    def _student_z(self, supposed: float) -> float:
        t = abs(self.mean - supposed) / self.standard_error
        return -float(special.ndtri(special.stdtr(max(self.n - 1, 1), -t)))


def _multiplier(gaps: np.ndarray, counts: np.ndarray) -> float:
    """Find the tilt that brings the gaps' mean to zero.

    It stops at 1, where the likeliest distribution puts weight on changes that the sample has not shown.
    """

    def slope(multiplier: float) -> float:
        return counts @ (gaps / (1 + multiplier * gaps))

    if slope(0) <= 0:
        return 0.0
    return _NEARLY_ONE if slope(_NEARLY_ONE) >= 0 else optimize.brentq(slope, 0, _NEARLY_ONE)


def _root_of_the_ratio(gaps: np.ndarray, counts: np.ndarray, multiplier: float) -> float:
    """The square root of twice the log of the likelihood ratio, which is about standard normal."""
    return math.sqrt(max(0.0, 2 * counts @ np.log1p(multiplier * gaps)))
