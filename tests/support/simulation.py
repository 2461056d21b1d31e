"""Simulated studies, for the tests of power and its benchmark.

A response is right when accuracy + problem + problem-by-condition + wording's luck + noise > 0 on a normal scale.
At accuracy 0.65, 13% of problems flip between two trivially different runs, and the true effect has a variance of
0.005 over problems.
"""

import functools

import numpy as np
from scipy import optimize, special, stats

from lm_eval_mless.statistics.judgement import Criteria, compare
from lm_eval_mless.statistics.margin import Margin
from lm_eval_mless.statistics.paired import PairedScores

MARGIN = 0.02


@functools.cache
def correlation(flip):
    return optimize.brentq(lambda r: 4 * special.owens_t(special.ndtri(0.65), np.sqrt((1 - r) / (1 + r))) - flip, 0, 1)


def studies(count, n, wordings, effect=0.0, accuracy=0.65, luck=0.0, seed=0):
    """For each simulated study, the [problems, wordings] outcomes with and without the filler."""
    random, within, between = np.random.default_rng(seed), correlation(0.13), correlation(0.135)
    for _ in range(count):
        problem = np.sqrt(between) * random.standard_normal((n, 1))
        own = np.sqrt(within - between) * random.standard_normal((2, n, 1))
        levels = special.ndtri([accuracy + effect, accuracy])[:, None, None]
        latent = levels + problem + own + np.sqrt(1 - within) * random.standard_normal((2, n, wordings))
        if luck:  # Each wording of a pool moves each condition by its own amount.
            of_pool = luck / stats.norm.pdf(special.ndtri(accuracy)) * random.standard_normal((2, 896))
            latent += of_pool[:, random.integers(896, size=(n, wordings))]
        yield (latent > 0).astype(float)


def paired(pair):
    """The scores of a study, from its [problems, wordings] outcomes with and without the change."""
    (problems, wordings), (candidate, baseline) = pair[0].shape, pair
    return PairedScores(candidate.ravel(), baseline.ravel(), np.repeat(np.arange(problems), wordings))


def judgement(pair):
    return compare([(paired(pair), Criteria(Margin(MARGIN), is_primary=True))])[0]
