"""How large a run would settle a comparison. docs/method.md derives the formulas."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from lm_eval_mless.statistics.fixed import ALPHA, POWER, fewest_problems_for_a_bound


@dataclass(frozen=True)
class Plan:
    """For four chances in five of a verdict, on an effect as large as the margin, tested alone."""

    problems: int
    """With one wording each."""
    wordings: int | None
    """On the same problems. None if no number is enough, or if one wording cannot tell."""
    fewest_wordings: int
    """If all noise were a wording's luck."""


def plan(changes: np.ndarray, margin: float) -> Plan | None:
    """`changes` is [problems, wordings]."""
    n, wordings = changes.shape
    if n < 2:
        return None
    allowed = (margin / (special.ndtri(1 - ALPHA / 2) + special.ndtri(POWER))) ** 2
    of_means = float(changes.mean(1).var(ddof=1))
    within = float(changes.var(1, ddof=1).mean()) if wordings > 1 else 0.0
    between = max(0.0, of_means - within / wordings)
    room = n * allowed - between
    return Plan(
        problems=max(math.ceil((between + within) / allowed), fewest_problems_for_a_bound(margin)),
        wordings=max(1, math.ceil(within / room)) if wordings > 1 and room > 0 else None,
        fewest_wordings=max(2, math.ceil((between + within) / (n * allowed))),
    )
