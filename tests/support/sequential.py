"""Simulated studies for `mless-run`'s own planning and testing code. The benchmark uses them too."""

import numpy as np
from scipy import optimize, special

from support.simulated import TASK, plan_of, play

MARGIN, PROBLEMS, WORDINGS, ACCURACY = 0.02, 500, 16, 0.65
# The share of answers that flip between two trivially different prompts, and the variance of the effect over problems.
# In the sparse world, a few problems that become always right carry the whole effect.
WORLDS = {"usual": (0.13, 0.005), "noisy": (0.26, 0.005), "sparse": (0.002, 0.0)}


class World:
    """An answer is right where its problem's ease, its condition's luck with it and its own luck sum to enough."""

    def __init__(self, name="usual", seed=0):
        flips, variance = WORLDS[name]
        self.is_sparse, self.random = name == "sparse", np.random.default_rng(seed)
        self.within, self.between = _correlation(flips), _correlation(flips + variance)

    def draw(self, effects, problems=PROBLEMS):
        """Scores as [conditions, problems, wordings], with the baseline first."""
        gains, shape = np.array([0, *effects])[:, None, None], (len(effects) + 1, problems, 1)
        ease = np.sqrt(self.between) * self.random.standard_normal((problems, 1))
        own = np.sqrt(self.within - self.between) * self.random.standard_normal(shape)
        chance = special.ndtr(
            (special.ndtri(ACCURACY + gains * (not self.is_sparse)) + ease + own) / np.sqrt(1 - self.within)
        )
        if self.is_sparse:
            chance[self.random.random(shape) < gains / (1 - ACCURACY)] = 1
        return (self.random.random((*shape[:2], WORDINGS)) < chance).astype(float)


def _correlation(flips):
    level = special.ndtri(ACCURACY)
    return optimize.brentq(lambda r: 4 * special.owens_t(level, np.sqrt((1 - r) / (1 + r))) - flips, 0, 1)


def settle(scores, least_round=0, **options):
    """Runs one test of prompts to its end. Returns the comparisons that were tested, and its generations.

    `scores` is [conditions, problems, wordings]. The plain prompt comes first, and the others are named "0", "1"...
    """
    plan = plan_of(problems=scores.shape[1], conditions=len(scores) - 1, wordings=scores.shape[2], **options)
    planted = {("", name): own for name, own in zip(plan.tasks[TASK].wordings, scores, strict=True)}
    played = play(plan, lambda side: planted[side.model, side.condition], least_round)
    return played.comparisons, played.generations


def conclusion(match):
    """A match's verdict as 1, 0 or -1, and whether it is within the margin."""
    judgement = match.judgement
    return {"helps": 1, "hurts": -1, "inconclusive": 0}[judgement.verdict], judgement.bound == "within_margin"


def is_wrong(direction, is_within_margin, effect):
    return bool(direction and direction != np.sign(effect)) or (is_within_margin and abs(effect) >= MARGIN)
