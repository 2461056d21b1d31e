"""Foretells how large a run must be, and where a sequential one would stop. docs/method.md derives the formulas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from lm_eval_mless.statistics.fixed import ALPHA, POWER, Z_95, Estimate, fewest_problems_for_a_bound
from lm_eval_mless.statistics.looks import Look, pairs_that_settle, plan_looks
from lm_eval_mless.statistics.sequential import FEW_PROBLEMS

CHANCE_WORTH_GOING_ON = 0.2
"""A run gives up if even endless wordings would have less than this chance of settling it."""
_WORDINGS_OF_A_SMALL_SET = 16


@dataclass(frozen=True)
class Noise:
    """The two reasons why problems' changes differ. More wordings remove the second, but never the first."""

    between: float
    """The variance of the true effect over problems."""
    within: float
    """The variance of one problem's change over wordings."""


def wordings_to_allow(problems: int, margin: float, most: int, precision: float | None = None) -> int:
    """Choose the most wordings of a problem. It is at least two, so that even the first is drawn from the pool."""
    if problems < fewest_problems_for_a_bound(margin):  # No number of wordings could show that an effect is small.
        return _WORDINGS_OF_A_SMALL_SET
    return min(max(2, math.ceil(pairs_that_settle(margin, precision) / problems)), most)


def chance_of_settling(
    mean: np.ndarray | float, problems: int, pairs: float, noise: Noise, margin: float, critical_z: float
) -> np.ndarray:
    """Estimate the chance that endless wordings of these problems would settle what `pairs` of them have left open."""
    for_a_verdict, for_a_bound = _limits(math.sqrt(noise.between / problems), problems, margin, critical_z)
    drift = math.sqrt(noise.within / pairs) + 1e-12

    def chance_of_ending_within(reach: float) -> np.ndarray:
        return special.ndtr((reach - mean) / drift) - special.ndtr((-reach - mean) / drift)

    return 1 - chance_of_ending_within(for_a_verdict) + chance_of_ending_within(min(for_a_verdict, for_a_bound))


def simulate_stops(
    looks: Sequence[Look],
    problems: int,
    margin: float,
    effects: np.ndarray,
    noise: Noise,
    precision: float | None = None,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Follow a normal path through the looks for each true effect. Returns its pairs, and whether it settled."""
    random = np.random.default_rng(seed)
    stops, is_settled = np.full(len(effects), looks[-1].pairs), np.zeros(len(effects), bool)
    is_running, walk, information = np.ones(len(effects), bool), np.zeros(len(effects)), 0.0
    for look in looks:
        asked = min(look.pairs, problems)
        error = math.sqrt(noise.between / asked + noise.within / look.pairs)
        walk += random.normal(0, math.sqrt(error**-2 - information), len(effects))
        information = error**-2
        if precision and look.critical_z * error > precision and look is not looks[-1]:
            continue
        size = np.abs(effects + walk / information)
        for_a_verdict, for_a_bound = _limits(error, asked, margin, look.critical_z)
        ends = (size > for_a_verdict) | (size < for_a_bound)
        is_settled |= is_running & ends
        if look.pairs >= 2 * problems:
            chance = chance_of_settling(size, problems, look.pairs, noise, margin, looks[-1].critical_z)
            ends |= chance < CHANCE_WORTH_GOING_ON
        stops[is_running & ends] = look.pairs
        is_running &= ~ends
    return stops, is_settled


def _limits(error: float, problems: int, margin: float, critical_z: float) -> tuple[float, float]:
    """Approximate the size of a mean change above which it gets a verdict, and that below which it gets a bound."""
    # Gaffke's test counts one more problem, which moves the mean and adds to its error.
    for_a_verdict = critical_z * math.hypot(error, 1 / problems) + 1 / problems
    if problems < fewest_problems_for_a_bound(margin):
        return for_a_verdict, 0.0
    half = for_a_verdict if problems < FEW_PROBLEMS else critical_z * error
    return for_a_verdict, max(0.0, margin - half)


_SIMULATED_RUNS = 2000
_PLAUSIBLE_MARGINS = 2


@dataclass(frozen=True)
class FixedRunSize:
    """The size of a fixed run that would find an effect as large as the margin four times in five, tested alone."""

    problems: int
    """With one wording each."""
    wordings: int | None
    """On the same problems. None if no number is enough, or if one wording cannot tell."""
    between: float
    """The variance of the true effect over problems. From one wording, it includes `within`."""
    within: float
    """The variance of a problem's change over wordings."""


@dataclass(frozen=True)
class Forecast:
    """What `mless-run` would spend on one comparison, over the effects that a pilot leaves plausible."""

    expected_pairs: float
    most_pairs: int
    chance_of_settling: float


def size_of_a_fixed_run(changes: np.ndarray, margin: float) -> FixedRunSize | None:
    """Size a fixed run from a pilot's changes, [problems, wordings], with NaN where a problem lacks a wording."""
    n, counts = len(changes), np.isfinite(changes).sum(1)
    if n < 2:
        return None
    allowed = (margin / (special.ndtri(1 - ALPHA / 2) + special.ndtri(POWER))) ** 2
    several = changes[counts > 1]
    within = float(np.nanvar(several, 1, ddof=1).mean()) if len(several) else 0.0
    between = max(0.0, float(np.nanmean(changes, 1).var(ddof=1) - within * (1 / counts).mean()))
    room = n * allowed - between
    return FixedRunSize(
        problems=max(math.ceil((between + within) / allowed), fewest_problems_for_a_bound(margin)),
        wordings=max(1, math.ceil(within / room)) if len(several) and room > 0 else None,
        between=between,
        within=within,
    )


def forecast(pilot: FixedRunSize, seen: Estimate, margin: float, problems: int, wordings: int) -> Forecast:
    """Foretell the cost of a sequential run that has this many problems and wordings to ask."""
    looks = plan_looks(min(pairs_that_settle(margin), problems * wordings))
    # One wording cannot tell luck from a problem's own effect. Nearly all of it is luck, as a rule.
    between, within = (pilot.between, pilot.within) if pilot.within else (0.0, pilot.between)
    # A small pilot's estimate is mostly noise, so it is shrunk towards effects of a few margins.
    prior, noise = (_PLAUSIBLE_MARGINS * margin) ** 2, ((seen.high - seen.low) / (2 * Z_95)) ** 2
    weight = prior / (prior + noise)
    effects = np.random.default_rng(1).normal(weight * seen.value, math.sqrt(prior * (1 - weight)), _SIMULATED_RUNS)
    pairs, is_settled = simulate_stops(looks, problems, margin, effects, Noise(between, max(within, margin)))
    return Forecast(float(pairs.mean()), looks[-1].pairs, float(is_settled.mean()))
