"""Intervals and tests. Every interval is two-sided at 95%; docs/method.md says which is used when."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

ALPHA = 0.05
POWER = 0.8
_Z = float(stats.norm.isf(ALPHA / 2))


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference(Estimate):
    p_value: float
    method: str
    gained: int | None = None
    lost: int | None = None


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


def accuracy(scores: np.ndarray) -> Estimate:
    """Of per-problem scores, which with repeats lie between 0 and 1."""
    if _is_binary(scores) or np.ptp(scores) == 0:
        return wilson(float(scores.mean()), len(scores))
    mean = mean_interval(scores)
    return Estimate(mean.value, max(0.0, mean.low), min(1.0, mean.high))


def paired_difference(scores: np.ndarray, baseline: np.ndarray) -> Difference:
    changes = (scores - baseline).round(12)
    n, gained, lost = len(changes), int((changes > 0).sum()), int((changes < 0).sum())
    delta = float(changes.mean())
    sign_p = min(1.0, 2 * float(special.bdtr(min(gained, lost), gained + lost, 0.5))) if gained + lost else 1.0
    if _is_binary(np.abs(changes)):
        return Difference(delta, *tango(gained, lost, n), sign_p, "exact McNemar test, Tango interval", gained, lost)
    if np.ptp(changes) == 0:  # With no spread, Student's interval would have no width.
        low, high = (abs(delta) * end for end in tango(gained, lost, n))
        return Difference(delta, low, high, sign_p, "sign test over problems", gained, lost)
    mean, p_value = mean_interval(changes), float(stats.ttest_1samp(changes, 0).pvalue)
    # No paired test can beat the chance that every change has the same sign; Student's can, on few changes.
    p_value = max(p_value, 2 * 0.5 ** (gained + lost))
    return Difference(
        delta, max(-1.0, mean.low), min(1.0, mean.high), p_value, "paired t-test over problems", gained, lost
    )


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


def detectable(difference: Difference, n: int, comparisons: int) -> float:
    """The true effect that would get a verdict four times in five, at this noise and this correction."""
    alpha = ALPHA / comparisons
    standard_error = (difference.high - difference.low) / (2 * _Z)
    fewest_flips = math.floor(math.log2(2 / alpha)) + 1
    return max(float(special.ndtri(1 - alpha / 2) + special.ndtri(POWER)) * standard_error, fewest_flips / n)


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())
