"""Foretells where sequential runs would stop, so that their cost is known before they start."""

import math
from collections.abc import Sequence

import numpy as np

from lm_eval_mless.statistics.fixed import fewest_problems_for_a_bound
from lm_eval_mless.statistics.looks import Look, pairs_that_settle

_WORDINGS_OF_A_SMALL_SET = 16


def wordings_to_allow(problems: int, margin: float, most: int) -> int:
    """Choose the most wordings of a problem. It is at least two, so that even the first is drawn from the pool."""
    if problems < fewest_problems_for_a_bound(margin):  # No number of wordings could show that an effect is small.
        return _WORDINGS_OF_A_SMALL_SET
    return min(max(2, math.ceil(pairs_that_settle(margin) / problems)), most)


def simulate_stops(
    looks: Sequence[Look],
    problems: int,
    margin: float,
    effects: np.ndarray,
    between: float,
    within: float,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Follow a normal path through the looks for each true effect. Returns its pairs, and whether it settled.

    `between` is the variance of the effect over problems, and `within` that of one problem's change over wordings.
    """
    pairs, critical = np.array([(look.pairs, look.critical_z) for look in looks]).T
    asked = np.minimum(pairs, problems)
    information = 1 / (between / asked + within / pairs)
    steps = np.random.default_rng(seed).normal(0, np.sqrt(np.diff(information, prepend=0)), (len(effects), len(looks)))
    size, half = np.abs(effects[:, None] + steps.cumsum(1) / information), critical / np.sqrt(information)
    is_settled = (size > half) | ((size + half < margin) & (asked >= fewest_problems_for_a_bound(margin)))
    return np.where(is_settled.any(1), pairs[is_settled.argmax(1)], pairs[-1]), is_settled.any(1)
