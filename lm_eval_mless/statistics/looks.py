"""When a sequential run looks at its answers, and how strong the evidence must be at each look.

Every look is a chance of a false verdict, so the looks share one 5% between them, by the spending method of Lan and
DeMets (1983). docs/method.md gives the design.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ALPHA_PER_SIDE = 0.025
FIRST_LOOK = 125
SHARE_SPENT_ON_A_BUDGET = 0.8
"""A run that its budget cuts short keeps the rest of its alpha, so that a larger budget can carry it on."""

_GRID_CELLS = 200


@dataclass(frozen=True)
class Look:
    """One test of the answers so far."""

    pairs: int
    """A pair is one problem in one wording under both conditions."""
    spent: float
    """The chance of a false verdict in one direction, at this look or an earlier one."""
    critical_z: float


def pairs_that_settle(margin: float) -> int:
    """The number of pairs that nearly always settles a comparison, for a margin given as a share."""
    return round(3.2 / margin**2)


def plan_looks(most_pairs: int, family: int = 1, taken: Sequence[Look] = (), is_cut_short: bool = False) -> list[Look]:
    """Plan the looks of one of `family` conditions that share the 5%, up to a last one at `most_pairs`.

    `taken` are the looks of an earlier run. They stay, and the new ones spend only the alpha that they left.
    """
    start, spent = (taken[-1].pairs, taken[-1].spent) if taken else (0, 0.0)
    left = (ALPHA_PER_SIDE / family - spent) * (SHARE_SPENT_ON_A_BUDGET if is_cut_short else 1)
    if most_pairs <= start or left < 1e-9:
        return list(taken)
    new = [pairs for pairs in _schedule(most_pairs) if pairs > 1.1 * start or pairs == most_pairs]
    all_pairs = (*(look.pairs for look in taken), *new)
    all_spent = (
        *(look.spent for look in taken),
        *(spent + left * (pairs**2 - start**2) / (most_pairs**2 - start**2) for pairs in new),
    )
    return list(map(Look, all_pairs, all_spent, critical_values(all_pairs, all_spent)))


def _schedule(most_pairs: int) -> list[int]:
    """Every second look doubles the pairs. One just short of the last would add nothing, and is left out."""
    steps = (round(FIRST_LOOK * 2 ** (step / 2)) for step in range(2 * most_pairs.bit_length()))
    return [pairs for pairs in steps if pairs < 0.9 * most_pairs] + [most_pairs]


@functools.lru_cache(maxsize=256)
def critical_values(pairs: tuple[int, ...], spent: tuple[float, ...]) -> tuple[float, ...]:
    """Find the z at each look that spends exactly the given alpha, by following a Brownian motion from look to look.

    Time is counted in pairs. Further wordings of a problem add less information than that suggests, which errs on the
    safe side and needs no estimate of the variances.
    """
    from scipy import optimize, special  # Reading a results file needs `Look`, and should not wait for SciPy.

    def overspent(edge: float, positions: np.ndarray, mass: np.ndarray, spread: float, spend: float) -> float:
        return mass @ special.ndtr((positions - edge) / spread) - spend

    positions, mass, critical = np.zeros(1), np.ones(1), []
    spreads, spends = np.sqrt(np.diff(pairs, prepend=0)), np.diff(spent, prepend=0)
    for count, spread, spend in zip(pairs, spreads, spends, strict=True):
        reach = 40 * math.sqrt(count)
        edge = optimize.brentq(overspent, -reach, reach, args=(positions, mass, spread, spend))
        critical.append(float(edge / math.sqrt(count)))
        # Only the paths that have not stopped go on.
        cuts = np.linspace(-edge, edge, _GRID_CELLS + 1)
        mass = mass @ np.diff(special.ndtr((cuts - positions[:, None]) / spread))
        positions = (cuts[1:] + cuts[:-1]) / 2
    return tuple(critical)
