"""`--best`: chooses a winner on half of the problems, by successive halving (Karnin, Koren and Somekh 2013).

The plan has a comparison for every condition. Once the winner is known, all but the winner's are dropped.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lm_eval_mless.experiment.plan import Candidate, Plan, PlannedComparison, PlannedTask, Selection
from lm_eval_mless.statistics.paired import PairedScores

_FEWEST_PAIRS = 50


def is_choosing(plan: Plan, comparison: PlannedComparison) -> bool:
    """Tell whether a comparison has to wait until the winner on its task is known."""
    task = plan.tasks.get(comparison.task)
    return bool(task and task.choosing_pairs) and comparison.selection is None


def next_round(plan: Plan, scores: Mapping[Candidate, np.ndarray]) -> dict[Candidate, int]:
    """Give the pairs that each condition must reach for the next halving, on every task that has no winner yet."""
    contests = (_contest(plan.tasks[name], rivals, scores) for name, rivals in _rivals(plan).items())
    return {side: pairs for wanted, _ in contests for side, pairs in wanted.items()}


def with_the_winners(plan: Plan, scores: Mapping[Candidate, np.ndarray]) -> Plan:
    """Enter the outcome of each contest that is over. The comparisons of those that lost end without a look."""
    decided = {}
    for name, rivals in _rivals(plan).items():
        wanted, selections = _contest(plan.tasks[name], rivals, scores)
        if not wanted:
            for rival, selection in selections.items():
                decided[rival] = replace(rival, selection=selection, end="settled" if selection.rank > 1 else None)
    return replace(plan, comparisons=tuple(decided.get(one, one) for one in plan.comparisons)) if decided else plan


def cost_of_choosing(task: PlannedTask) -> int:
    """Count the most generations that choosing a winner takes on a task."""
    cost = reached = 0
    for taking_part, pairs, _ in _halvings(len(task.wordings) - 1, task.choosing_pairs):
        cost, reached = cost + taking_part * (pairs - reached), pairs
    return (cost + min(reached, task.problems // 2)) * task.repeats if task.choosing_pairs else 0


def cost_still_to_come(plan: Plan, scores: Mapping[Candidate, np.ndarray]) -> int:
    """Count the most generations that the tasks without a winner will take: to choose one, and then to test it."""
    cost = 0
    for name, rivals in _rivals(plan).items():
        task = plan.tasks[name]
        spent = sum(len(own) for side, own in scores.items() if side.task == name)
        cost += cost_of_choosing(task) + (2 * max(rival.most_pairs for rival in rivals) - spent) * task.repeats
    return cost


def _rivals(plan: Plan) -> dict[str, list[PlannedComparison]]:
    rivals: dict[str, list[PlannedComparison]] = {}
    for comparison in plan.comparisons:
        if is_choosing(plan, comparison):
            rivals.setdefault(comparison.task, []).append(comparison)
    return rivals


def _halvings(rivals: int, most_pairs: int) -> Iterator[tuple[int, int, int]]:
    """Yield, for each round, how many conditions take part, the pairs that each reaches, and how many go on."""
    pairs = max(most_pairs // 8, _FEWEST_PAIRS)
    while rivals > 1:
        is_last = pairs >= 0.9 * most_pairs
        kept = 1 if is_last else (rivals + 1) // 2
        yield rivals, most_pairs if is_last else pairs, kept
        rivals, pairs = kept, 2 * pairs


def _contest(
    task: PlannedTask, rivals: list[PlannedComparison], scores: Mapping[Candidate, np.ndarray]
) -> tuple[dict[Candidate, int], dict[PlannedComparison, Selection]]:
    """Drop the worse half in each round, as far as the scores go. Gives what must be asked next, and the ranks."""
    half, selections = task.problems // 2, dict[PlannedComparison, Selection]()
    sides = {rival: replace(rival.candidate, is_choosing=True) for rival in rivals}
    sign = -1 if task.metric.higher_is_better else 1
    for _, pairs, kept in _halvings(len(rivals), task.choosing_pairs):
        wanted = {sides[rival]: min(pairs, half * task.wordings[rival.candidate.condition]) for rival in rivals}
        # The plain prompt takes no part, but a recording of attention needs it.
        wanted[replace(rivals[0].baseline, is_choosing=True)] = min(pairs, half)
        if lacking := {side: size for side, size in wanted.items() if size > len(scores.get(side, ()))}:
            return lacking, selections
        means = {rival: _mean(scores[sides[rival]][: wanted[sides[rival]]], half) for rival in rivals}
        ranked = sorted(rivals, key=lambda rival: np.nan_to_num(sign * means[rival], nan=np.inf))
        for rank, rival in enumerate(ranked, 1):
            selections[rival] = Selection(rank, float(np.nan_to_num(means[rival])), -(-wanted[sides[rival]] // half))
        rivals = ranked[:kept]
    return {}, selections


def _mean(scores: np.ndarray, problems: int) -> float:
    """Average over the problems, each by the replies that came. It is NaN if none did."""
    problem = np.repeat(np.arange(len(scores)) % problems, scores.shape[1])
    alone = PairedScores(scores.ravel(), np.zeros(scores.size), problem)
    return alone.means[0] if alone.is_answered.any() else np.nan
