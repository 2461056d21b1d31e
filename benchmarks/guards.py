"""Simulates a gate on a group like MMLU, through the product's own schedule and guards.

python benchmarks/guards.py --studies 40
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from lm_eval_mless.comparing.comparison import planned_criteria
from lm_eval_mless.comparing.guards import guards_of
from lm_eval_mless.run import guarding, schedule

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulated import TASK, plan_of, play

SIZES = np.linspace(100, 393, 57).astype(int)
"""About 14,000 problems, of which the smallest subtask has 100."""
ACCURACY, GUESSING = 0.7, 0.25


def gate(flips: float, is_ruined: bool, random: np.random.Generator) -> tuple[bool, int]:
    """Give whether it passes, and how many answers it takes."""
    subtasks = random.permutation(np.repeat(np.arange(len(SIZES)), SIZES)).astype(str)
    old = random.random(len(subtasks)) < ACCURACY
    new = old ^ (random.random(len(old)) < flips / 2 / np.where(old, ACCURACY, 1 - ACCURACY))
    if is_ruined:
        new = np.where(subtasks == "0", random.random(len(old)) < GUESSING, new)
    answers = {"old": old[:, None].astype(float), "new": new[:, None].astype(float)}
    plan = plan_of(len(old), wordings=1, models=list(answers), baseline="old", requirement="no_worse")
    plan = play(plan, lambda side: answers[side.model]).plan
    scores = {side: answers[side.model] for side in plan.comparisons[0].sides}
    (ended,) = guarding.call_for_answers(plan, scores, {}, {TASK: subtasks}).comparisons
    size, judgement = max(ended.pairs, ended.guard_pairs), schedule.judgement_of(plan, ended, scores)
    criteria = replace(planned_criteria(plan, ended), possible_sizes=1 if size == len(old) else len(ended.looks))
    guards = guards_of(schedule.paired_scores(plan, ended, scores, size), criteria, {}, subtasks[:size])
    return bool(judgement and judgement.shows("no_worse")) and not any(guard.has_lost for guard in guards), size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=40)
    studies, random = parser.parse_args().studies, np.random.default_rng(0)
    print("| Answers that flip | The smallest subtask | Passes | Median answers |\n|---|---|---|---|")
    for flips, is_ruined in ((0, False), (0.04, False), (0.08, False), (0.04, True)):
        passes, sizes = zip(*(gate(flips, is_ruined, random) for _ in range(studies)), strict=True)
        subtask = "falls to guessing" if is_ruined else "is sound"
        print(f"| {flips:.0%} | {subtask} | {sum(passes)} of {studies} | {np.median(sizes):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
