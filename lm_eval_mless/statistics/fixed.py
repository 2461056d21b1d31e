"""Intervals and tests for a sample whose size was fixed in advance. docs/method.md says which is used when."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats

ALPHA = 0.05
POWER = 0.8
Z_95 = float(stats.norm.isf(ALPHA / 2))
_PADDING = 0.25
"""Added to the sum of squares. Near the floor, a small sample often has none of the rare large changes."""
_UNSEEN_CHANGE = 0.1
"""Where no change differs from the others, one is supposed to, by this much. For a perplexity, that is a tenth."""
_NEAREST_TO_A_LIMIT = 0.05
_NEARLY_ONE = 1 - 1e-9


class ScoreKind(enum.IntEnum):
    """What values a problem's score can take. Two kinds together count as the higher."""

    BINARY = 1
    AVERAGED = 2
    """The mean of several scores of 0 or 1."""
    NUMBER = 3


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def side_of(self, value: float) -> int:
        """Give 1 if the interval lies above `value`, -1 if it does not reach above it, and otherwise 0."""
        return 1 if self.low > value else -1 if self.high <= value else 0


@dataclass(frozen=True)
class Difference(Estimate):
    """A condition's mean score less its baseline's, with the test of whether that is zero."""

    p_value: float
    method: str
    rose: int | None = None
    """The number of problems whose score rose. None for an unpaired difference."""
    fell: int | None = None


def fewest_problems_for_a_bound(margin: float) -> int:
    """Count the problems that a bound needs. Fewer may hold none of those that flip wholly: exp(-3.7) is 2.5%."""
    return math.ceil(round(3.7 / margin, 6))


def is_at_floor_or_ceiling(mean: float, baseline_mean: float, margin: float) -> bool:
    """Tell whether both scores lie so near 0, or so near 1, that a small difference says nothing of the condition."""
    near = min(margin, _NEAREST_TO_A_LIMIT)
    return max(mean, baseline_mean) < near or min(mean, baseline_mean) > 1 - near


def wilson(share: float, n: int) -> Estimate:
    """Compute Wilson's interval for a share of n."""
    centre = (share + Z_95**2 / (2 * n)) / (1 + Z_95**2 / n)
    half = Z_95 * math.sqrt(share * (1 - share) / n + Z_95**2 / (4 * n**2)) / (1 + Z_95**2 / n)
    return Estimate(share, max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half)))


def mean_interval(values: Sequence[float] | np.ndarray) -> Estimate:
    """Compute the mean of the finite values, with Student's interval. Its ends are NaN for fewer than two."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    mean = float(finite.mean()) if len(finite) else math.nan
    if len(finite) < 2:
        return Estimate(mean, math.nan, math.nan)
    half = float(t_quantile(len(finite)) * finite.std(ddof=1) / math.sqrt(len(finite)))
    return Estimate(mean, mean - half, mean + half)


def standard_error(changes: np.ndarray, padding: float = 0) -> float:
    """Estimate that of the changes' mean. It is never zero, since changes that are all alike may be so by luck."""
    n = len(changes)
    squares = float(np.square(changes - changes.mean()).sum()) if np.ptp(changes.round(12)) else 0
    return math.sqrt((squares + padding or _UNSEEN_CHANGE**2) / (n * (n - 1))) if n > 1 else math.inf


def t_quantile(n: int | np.ndarray, alpha: float = ALPHA) -> np.ndarray:
    return special.stdtrit(np.asarray(n) - 1, 1 - alpha / 2)


@dataclass(frozen=True, eq=False)
class FixedTest:
    """Tests each problem's change in score once."""

    changes: np.ndarray
    kind: ScoreKind
    possible_sizes: int = 1
    is_bounded: bool = True
    """Whether the changes cannot lie beyond -1 and 1."""

    @property
    def mean(self) -> float:
        return self.difference.value

    @cached_property
    def difference(self) -> Difference:
        # Failed replies that are filled in can make fractions of whole flips.
        is_averaged = self.kind is ScoreKind.BINARY and not is_binary(np.abs(self.changes))
        kind = ScoreKind.AVERAGED if is_averaged else self.kind
        if kind is ScoreKind.NUMBER and self.is_bounded and not self.changes.any():
            kind = ScoreKind.BINARY  # No change has shown its size, so one that did not come up may be a whole flip.
        return paired_difference(self.changes, kind, self.possible_sizes)

    @property
    def p_value(self) -> float:
        return self.difference.p_value

    @property
    def is_significant(self) -> bool:
        return self.p_value < ALPHA

    def rules_out(self, change: float, family: int) -> bool:
        """Tell whether a mean as far from zero as `change`, on its side, is rejected."""
        side, z = math.copysign(1, change), _z_of_a_bound(family, self.possible_sizes)
        if side * change <= max(side * self.difference.low, side * self.difference.high):
            return False
        if self.is_bounded:
            return z_below(side * self.changes, side * change) > z
        half = -special.stdtrit(len(self.changes) - 1, special.ndtr(-z)) * standard_error(self.changes)
        return bool(side * self.mean + half < side * change)


@dataclass(frozen=True)
class UnpairedTest:
    """Tests two shares, each of n problems, whose answers are not known."""

    share: float
    baseline_share: float
    n: int

    @property
    def mean(self) -> float:
        return self.share - self.baseline_share

    @cached_property
    def difference(self) -> Difference:
        return unpaired_difference(self.share, self.baseline_share, self.n)

    @property
    def p_value(self) -> float:
        return self.difference.p_value

    @property
    def is_significant(self) -> bool:
        return self.p_value < ALPHA

    def rules_out(self, change: float, family: int) -> bool:
        end = self.difference.high if change > 0 else self.difference.low
        widened = self.mean + (end - self.mean) * _z_of_a_bound(family) / Z_95
        return widened < change if change > 0 else widened > change


def _z_of_a_bound(family: int, possible_sizes: int = 1) -> float:
    """An effect lies beyond at most one of the two margins, so each comparison risks only one false bound."""
    return -float(special.ndtri(ALPHA / max(2, family) / possible_sizes))


def paired_difference(changes: np.ndarray, kind: ScoreKind, looks: int = 1) -> Difference:
    """Estimate and test the mean of the problems' changes in score.

    Where the data chose among several sizes of sample, `looks` is their number, and each gets its share of the 5%.
    """
    changes, alpha = changes.round(12), ALPHA / looks
    n, rose, fell = len(changes), int((changes > 0).sum()), int((changes < 0).sum())
    delta = float(changes.mean())
    p_value = 2 * float(special.bdtr(min(rose, fell), rose + fell, 0.5)) if rose + fell else 1.0
    if kind is ScoreKind.BINARY:
        (low, high), method = tango(rose, fell, n, alpha), "exact McNemar test, Tango interval"
    else:
        squares, method = float(np.square(changes - delta).sum()), "sign test over problems"
        if not is_binary(np.abs(changes)) and np.ptp(changes) > 0:
            student_p = 2 * float(special.stdtr(n - 1, -abs(delta) / math.sqrt(squares / (n * (n - 1)))))
            # No paired test can beat the chance that every change has the same sign; Student's can, on few changes.
            p_value, method = max(student_p, 2 * 0.5 ** (rose + fell)), "paired t-test over problems"
        padding, reach = (_PADDING, 1.0) if kind is ScoreKind.AVERAGED else (0, math.inf)
        half = float(t_quantile(n, alpha)) * standard_error(changes, padding) if n > 1 else math.inf
        low, high = max(-reach, delta - half), min(reach, delta + half)
    if looks > 1:
        method += f", corrected for {looks} possible looks"
    return Difference(delta, low, high, min(1.0, looks * p_value), method, rose, fell)


def z_below(changes: np.ndarray, supposed: float) -> float:
    """Measure how far the mean of changes from -1 to 1 lies below `supposed`, by a score test.

    The variance is that of the likeliest distribution with the supposed mean (Owen 2001). That one may hold problems
    that flip wholly although the sample shows none. On changes of -1, 0 and 1, this is Tango's test.
    """
    values, counts = np.unique(changes.round(12), return_counts=True)
    gaps = (supposed - values) / (1 - supposed)  # Scaled so that a whole flip lies at -1.

    def slope(multiplier: float) -> float:
        return counts @ (gaps / (1 + multiplier * gaps))

    if slope(0) <= 0:
        return 0.0
    multiplier = _NEARLY_ONE if slope(_NEARLY_ONE) >= 0 else optimize.brentq(slope, 0, _NEARLY_ONE)
    weights = counts / (1 + multiplier * gaps) / len(changes)
    variance = weights @ gaps**2 + max(0.0, 1 - weights.sum())
    return float(counts @ gaps) / math.sqrt(len(changes) * variance)


def share_that_remains(altered: np.ndarray, plain: np.ndarray, kind: ScoreKind, looks: int = 1) -> Estimate | None:
    """Estimate the ratio of two mean changes on the same problems, with Fieller's interval.

    Give None where `plain` is not clearly apart from zero, since the ratio could then be anything.
    """
    n = len(plain)
    if n < 2:
        return None
    (of_altered, shared), (_, of_plain) = np.cov(altered, plain) / n
    # As if one more problem had changed: a sample in which none does is no proof that none would.
    of_altered += {ScoreKind.BINARY: 1.0, ScoreKind.AVERAGED: _PADDING, ScoreKind.NUMBER: 0.0}[kind] / (n * (n - 1))
    top, bottom, squared_t = float(altered.mean()), float(plain.mean()), float(t_quantile(n, ALPHA / looks)) ** 2
    a, b, c = bottom**2 - squared_t * of_plain, top * bottom - squared_t * shared, top**2 - squared_t * of_altered
    if a <= 0:
        return None
    root = math.sqrt(max(0.0, b**2 - a * c))
    return Estimate(top / bottom, float((b - root) / a), float((b + root) / a))


def tango(gained: int, lost: int, n: int, alpha: float = ALPHA) -> tuple[float, float]:
    """Compute the score interval for a difference of paired proportions (Tango 1998)."""
    z = -float(special.ndtri(alpha / 2))

    def lower_end(gained: int, lost: int) -> float:
        def excess(delta: float) -> float:
            linear = -gained - lost + (2 * n - gained + lost) * delta
            root = math.sqrt(max(0.0, linear**2 + 8 * n * lost * delta * (1 - delta)))
            chance_of_loss = (root - linear) / (4 * n)
            variance = n * (2 * chance_of_loss + delta * (1 - delta))
            return gained - lost - n * delta - z * math.sqrt(max(0.0, variance))

        return -1.0 if lost == n else optimize.brentq(excess, -1, (gained - lost) / n - 1e-9, xtol=1e-12)

    return lower_end(gained, lost), -lower_end(lost, gained)


def unpaired_difference(share: float, baseline_share: float, n: int) -> Difference:
    """Estimate and test the difference of two shares, each of n problems, whose answers are not known."""
    ours, theirs = wilson(share, n), wilson(baseline_share, n)
    delta = share - baseline_share
    low = delta - math.hypot(share - ours.low, theirs.high - baseline_share)
    high = delta + math.hypot(ours.high - share, baseline_share - theirs.low)
    table = [[right, n - right] for right in (round(share * n), round(baseline_share * n))]
    return Difference(
        delta,
        low,
        high,
        float(stats.fisher_exact(table).pvalue),
        "unpaired: Fisher's exact test, Newcombe interval",
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for their number, by Holm's step-down method."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())
