"""Intervals and tests. Every interval is two-sided at 95%; docs/method.md says which is used when."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize, special, stats

ALPHA = 0.05
POWER = 0.8
_Z = float(stats.norm.isf(ALPHA / 2))
_PADDING = 0.25
"""Added to the sum of squares. Near the floor, a small sample often has none of the rare large changes."""

Verdict = Literal["helps", "hurts", "inconclusive"]
Bound = Literal["within_margin", "gain_ruled_out", "loss_ruled_out"]


class ScoreKind(enum.IntEnum):
    """Of a problem's score. Two kinds together count as the higher."""

    BINARY = 1
    AVERAGED = 2
    """The mean of several scores of 0 or 1."""
    NUMBER = 3


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def side_of(self, value: float) -> int:
        """1 if the interval lies above `value`, -1 if it does not reach above it, and otherwise 0."""
        return 1 if self.low > value else -1 if self.high <= value else 0


@dataclass(frozen=True)
class Difference(Estimate):
    p_value: float
    method: str
    rose: int | None = None
    """The number of problems whose score did."""
    fell: int | None = None


@dataclass(frozen=True)
class Test:
    difference: Difference
    n: int
    responses: int
    """To each problem."""
    margin: float | None
    """As a share; None for a metric that is not one."""
    higher_is_better: bool = True
    is_primary: bool = False


@dataclass(frozen=True, kw_only=True)
class Judgement(Test):
    p_adjusted: float
    family: int
    """The number of tests that were corrected together."""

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
    def bound(self) -> Bound | None:
        if self.margin is None or self.n < fewest_problems_for_a_bound(self.margin):
            return None
        is_below, is_above = self.difference.high < self.margin, self.difference.low > -self.margin
        if is_below == is_above:
            return "within_margin" if is_below else None
        return "gain_ruled_out" if is_below == self.higher_is_better else "loss_ruled_out"

    @property
    def is_open(self) -> bool:
        return self.verdict == "inconclusive" and self.bound != "within_margin"

    @property
    def detectable(self) -> float:
        """The true effect that would get a verdict four times in five, at this noise and this correction."""
        alpha = ALPHA / self.family
        standard_error = (self.difference.high - self.difference.low) / (2 * _Z)
        by_noise = float(special.ndtri(1 - alpha / 2) + special.ndtri(POWER)) * standard_error
        if self.margin is None:
            return by_noise
        # However little noise there is, a verdict takes this many responses that change.
        fewest_flips = math.floor(math.log2(2 / alpha)) + 1
        return max(by_noise, float(special.gammaincinv(fewest_flips, POWER)) / (self.n * self.responses))


def judge(tests: Sequence[Test]) -> list[Judgement]:
    """The primary test stands alone, and the others are one family."""
    others = [test.difference.p_value for test in tests if not test.is_primary]
    adjusted = iter(holm(others))
    return [
        Judgement(**vars(test), p_adjusted=test.difference.p_value, family=1)
        if test.is_primary
        else Judgement(**vars(test), p_adjusted=next(adjusted), family=len(others))
        for test in tests
    ]


def fewest_problems_for_a_bound(margin: float) -> int:
    """With fewer, a sample may hold none of a margin's worth of problems that flip wholly: exp(-3.7) is 2.5%."""
    return math.ceil(round(3.7 / margin, 6))


def kind_of(scores: np.ndarray | None) -> ScoreKind:
    return ScoreKind.BINARY if scores is not None and _is_binary(scores) else ScoreKind.NUMBER


def wilson(share: float, n: int) -> Estimate:
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return Estimate(share, max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half)))


def mean_interval(values: Sequence[float] | np.ndarray) -> Estimate:
    """Student's, over the finite values. Its ends are NaN for fewer than two."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    mean = float(finite.mean()) if len(finite) else math.nan
    if len(finite) < 2:
        return Estimate(mean, math.nan, math.nan)
    half = float(t_quantile(len(finite)) * finite.std(ddof=1) / math.sqrt(len(finite)))
    return Estimate(mean, mean - half, mean + half)


def t_quantile(n: int | np.ndarray) -> np.ndarray:
    return special.stdtrit(np.asarray(n) - 1, 1 - ALPHA / 2)


def paired_difference(changes: np.ndarray, kind: ScoreKind) -> Difference:
    """Of each problem's change in score."""
    changes = changes.round(12)
    n, rose, fell = len(changes), int((changes > 0).sum()), int((changes < 0).sum())
    delta = float(changes.mean())
    sign_p = min(1.0, 2 * float(special.bdtr(min(rose, fell), rose + fell, 0.5))) if rose + fell else 1.0
    if kind is ScoreKind.BINARY:
        return Difference(delta, *tango(rose, fell, n), sign_p, "exact McNemar test, Tango interval", rose, fell)

    squares = float(np.square(changes - delta).sum())
    if _is_binary(np.abs(changes)) or np.ptp(changes) == 0:
        p_value, method = sign_p, "sign test over problems"
    else:
        student_p = 2 * float(special.stdtr(n - 1, -abs(delta) / math.sqrt(squares / (n * (n - 1)))))
        # No paired test can beat the chance that every change has the same sign; Student's can, on few changes.
        p_value, method = max(student_p, 2 * 0.5 ** (rose + fell)), "paired t-test over problems"
    padding, reach = (_PADDING, 1.0) if kind is ScoreKind.AVERAGED else (0, math.inf)
    half = float(t_quantile(n)) * math.sqrt((squares + padding) / (n * (n - 1))) if n > 1 else math.inf
    return Difference(delta, max(-reach, delta - half), min(reach, delta + half), p_value, method, rose, fell)


def tango(gained: int, lost: int, n: int) -> tuple[float, float]:
    """The score interval for a difference of paired proportions (Tango 1998)."""

    def lower_end(gained: int, lost: int) -> float:
        def excess(delta: float) -> float:
            linear = -gained - lost + (2 * n - gained + lost) * delta
            root = math.sqrt(max(0.0, linear**2 + 8 * n * lost * delta * (1 - delta)))
            chance_of_loss = (root - linear) / (4 * n)
            variance = n * (2 * chance_of_loss + delta * (1 - delta))
            return gained - lost - n * delta - _Z * math.sqrt(max(0.0, variance))

        return -1.0 if lost == n else optimize.brentq(excess, -1, (gained - lost) / n - 1e-9, xtol=1e-12)

    return lower_end(gained, lost), -lower_end(lost, gained)


def unpaired_difference(share: float, baseline_share: float, n: int) -> Difference:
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
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())
