"""Races real models' outcomes through `mless-run`'s own code, beside a fixed run that asks every model everything.

python benchmarks/ranks.py OUTCOMES [--studies 200]

OUTCOMES has a line of JSON for each model and problem, with `model`, `problem`, `correct` and `samples`.
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from lm_eval_mless.statistics import fixed
from support.outcomes import RealOutcomes
from support.racing import places_of, race_on, wins_of
from support.sequential import PROBLEMS, WORDINGS


def ordered_by_a_fixed_run(scores: np.ndarray) -> int:
    """Count the pairs that one look at all answers tells apart, after Holm's correction."""
    changes = [(one - other).mean(1) for one, other in itertools.combinations(scores, 2)]
    p_values = [fixed.paired_difference(change, fixed.ScoreKind.AVERAGED).p_value for change in changes]
    return sum(p_value < fixed.ALPHA for p_value in fixed.holm(p_values))


def study(chances: np.ndarray, random: np.random.Generator) -> list[float]:
    """Draw problems and answers from each model's chances, and race the models."""
    drawn = chances[:, random.integers(chances.shape[1], size=PROBLEMS), None]
    scores = (random.random((len(chances), PROBLEMS, WORDINGS)) < drawn).astype(float)
    race = race_on(scores)
    truth, pairs = chances.mean(1).round(9), len(chances) * (len(chances) - 1) / 2
    # Models that are exactly level could each have any of the ranks that they share.
    holds = all(
        place.best_rank <= 1 + (truth > own).sum() and (truth >= own).sum() <= place.worst_rank
        for place, own in zip(places_of(race), truth, strict=True)
    )
    ordered = len(wins_of(race)), ordered_by_a_fixed_run(scores)
    return [race.generations / scores.size, ordered[0] / pairs, ordered[1] / pairs, not holds, max(race.loads.values())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcomes", type=Path)
    parser.add_argument("--studies", type=int, default=200)
    given = parser.parse_args()
    real = RealOutcomes(given.outcomes)
    models, random = np.array(real.models), real.random

    def level(count: int) -> np.ndarray:
        """Neighbours in score trade places from problem to problem, which makes them exactly level."""
        by_score = models[np.argsort(models.mean(1))]
        close = by_score[(start := random.integers(len(models) - count + 1)) : start + count]
        return np.hstack([np.roll(close, shift, axis=0) for shift in range(count)])

    cases = {
        "5 real models": lambda: models[random.choice(len(models), 5, replace=False)],
        "10 real models": lambda: models[random.choice(len(models), 10, replace=False)],
        "5 level models": lambda: level(5),
    }
    print(
        "| Models | Answers, of a fixed run's | Pairs ordered | By the fixed run | Some range is wrong | Most loads |"
    )
    print("|---|---|---|---|---|---|")
    for name, draw in cases.items():
        rows = np.array([study(draw(), random) for _ in range(given.studies)])
        errors = rows.std(0) / np.sqrt(given.studies)
        shares = [
            f"{100 * mean:.1f} ± {100 * error:.1f}%" for mean, error in zip(rows.mean(0)[:4], errors, strict=False)
        ]
        print(f"| {name} | {' | '.join(shares)} | {rows[:, 4].max():.0f} |", flush=True)


if __name__ == "__main__":
    main()
