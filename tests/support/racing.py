"""Ranks models through `mless-run`'s own code, on answers that are drawn beforehand. The benchmark uses it too."""

from lm_eval_mless.statistics.ranks import places
from support.simulated import plan_of, play


def race_on(scores, **options):
    """`scores` is [models, problems, wordings]. The models are named by their numbers."""
    plan = plan_of(scores.shape[1], 0, scores.shape[2], [str(number) for number in range(len(scores))], **options)
    return play(plan, lambda side: scores[int(side.model)])


def wins_of(race):
    """The pairs of numbers (winner, loser) that have a verdict."""
    wins = set()
    for one in race.comparisons:
        first, second = (int(side.model) for side in one.sides)
        wins |= {"helps": {(first, second)}, "hurts": {(second, first)}}.get(one.judgement.verdict, set())
    return wins


def places_of(race):
    means = {int(side.model): own.mean() for side, own in race.scores.items()}
    return places([means[number] for number in sorted(means)], wins_of(race))
