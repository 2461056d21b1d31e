"""Replays real outcomes through `mless-run`'s own code, beside a fixed design and an e-process on the same studies.

python benchmarks/sequential.py OUTCOMES [--studies 2000] [--tables costs errors giving_up prompts]

OUTCOMES has a line of JSON for each model and problem, with `model`, `problem`, `correct` and `samples`.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from lm_eval_mless.statistics import fixed
from lm_eval_mless.statistics.forecast import wordings_to_allow
from lm_eval_mless.statistics.looks import pairs_that_settle
from support.outcomes import RealOutcomes
from support.sequential import MARGIN, PROBLEMS, WORDINGS, World, conclusion, is_wrong, settle

Study = tuple[np.ndarray, float]
"""Scores as [two sides, problems, wordings], and the true difference."""


def fixed_design(scores: np.ndarray) -> tuple[int, bool, int]:
    """All 500 problems in all 16 wordings, tested once."""
    found = fixed.paired_difference((scores[1] - scores[0]).mean(1), fixed.ScoreKind.AVERAGED)
    direction = int(np.sign(found.value)) * (found.p_value < fixed.ALPHA)
    return direction, found.low > -MARGIN and found.high < MARGIN, scores.size


def e_process(scores: np.ndarray) -> tuple[int, bool, int]:
    """Bets on each pair as it comes (Waudby-Smith and Ramdas 2024), and so may stop after any.

    It takes the pairs of one problem for independent, which flatters it: they are not, where the effect varies.
    """
    changes = (scores[1] - scores[0]).T.ravel()
    seen = np.arange(1, len(changes) + 1)
    mean = np.append(0, changes.cumsum() / (seen + 1))[:-1]
    variance = np.append(0.25, (0.25 + ((changes - mean) ** 2).cumsum()) / (seen + 1))[:-1]

    def rejects(supposed: float, side: int) -> np.ndarray:
        gap = side * (mean - supposed)
        bet = np.clip(gap / (variance + gap**2), 0, 0.5)
        return np.maximum.accumulate(np.log1p(bet * side * (changes - supposed)).cumsum()) > np.log(2 / fixed.ALPHA)

    direction, is_small = rejects(0, 1).astype(int) - rejects(0, -1), rejects(MARGIN, -1) & rejects(-MARGIN, 1)
    stop = next(iter(np.flatnonzero((direction != 0) | is_small)), len(changes) - 1)
    return int(direction[stop]), bool(is_small[stop]), 2 * (stop + 1)


def our_design(scores: np.ndarray) -> tuple[int, bool, int]:
    (test,), generations = settle(scores)
    return conclusion(test)[0], conclusion(test)[1], generations


def table(title: str, *columns: str) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def share(events: Sequence[bool]) -> str:
    """Give a percentage with its standard error."""
    if not len(events):
        return "none"
    return f"{100 * np.mean(events):.1f} ± {100 * np.std(events) / np.sqrt(len(events)):.1f}%"


def costs(cases: dict[str, Callable[[], Study]], studies: int) -> None:
    designs = {"mless-run": our_design, "Fixed": fixed_design, "E-process": e_process}
    table(f"{studies} studies a row: mean answers, settled, wrong", "True difference", *designs)
    for name, draw in cases.items():
        found = {design: [] for design in designs}
        for _ in range(studies):
            scores, effect = draw()
            for design, run in designs.items():
                direction, is_small, answers = run(scores)
                found[design].append((answers, bool(direction or is_small), is_wrong(direction, is_small, effect)))
        cells = []
        for results in found.values():
            answers, is_settled, was_wrong = np.array(results).T
            error = answers.std() / np.sqrt(studies)
            cells.append(f"{answers.mean():,.0f} ± {error:,.0f}, {share(is_settled)}, {share(was_wrong)}")
        row(name, *cells)


def real_costs(real: RealOutcomes, studies: int) -> None:
    cases = {"A model against itself": real.itself, "Two level models": real.level}
    for low, high in ((1, 3), (3, 5), (5, 10), (10, 20), (20, 100)):
        if real.pairs_apart(low / 100, high / 100):
            cases[f"{low} to {high} points"] = functools.partial(real.apart, low / 100, high / 100)
    costs(cases, studies)


def errors_by_size(real: RealOutcomes, studies: int) -> None:
    table(
        f"{studies} studies a cell",
        "Problems x wordings",
        "False verdicts, a model against itself",
        "False verdicts, two level models",
        "Margin",
        "The margin wrongly ruled out",
        "The interval misses",
    )
    for problems, wordings in ((10, 4), (20, 2), (40, 1), (40, 4), (40, 16), (100, 4), (200, 4), (500, 1), (500, 16)):
        size = {"problems": problems, "wordings": wordings}
        verdicts = [
            share([bool(conclusion(settle(draw(**size)[0])[0][0])[0]) for _ in range(studies)])
            for draw in (real.itself, real.level)
        ]
        # A set of this size can rule this margin out. Under 2 points, it never would, and so could not be wrong.
        margin = max(MARGIN, min(0.2, 10 / problems))
        found = [settle(real.shifted(-margin, **size)[0], margin=margin)[0][0].judgement for _ in range(studies)]
        ruled_out = [one.bound in ("within_margin", "loss_ruled_out") for one in found]
        misses = [not one.difference.low <= -margin <= one.difference.high for one in found]
        row(f"{problems} x {wordings}", *verdicts, f"{100 * margin:g}", share(ruled_out), share(misses))


def giving_up(real: RealOutcomes, studies: int) -> None:
    """Check both things that a run says when it gives up."""
    columns = "Gave up", "Of those, settled by going on", "Median problems asked for", "Settled with that many new ones"
    table(f"Giving up, {studies} studies a row", "True difference", *columns)
    for name, draw in {
        "Two level models": real.level,
        "1 to 3 points": functools.partial(real.apart, 0.01, 0.03),
    }.items():
        gave_up, by_going_on, needed, by_more_problems = [], [], [], []
        for _ in range(studies):
            scores, _ = draw(problems=PROBLEMS + pairs_that_settle(MARGIN))
            (match,), _ = settle(scores[:, :PROBLEMS])
            gave_up.append(match.end == "gave_up")
            if match.problems_needed:
                with mock.patch("lm_eval_mless.statistics.ending._more_wordings_may_help", return_value=True):
                    by_going_on.append(settle(scores[:, :PROBLEMS])[0][0].end == "settled")
                needed.append(problems := match.problems_needed)
                fresh = scores[:, PROBLEMS : PROBLEMS + problems, : wordings_to_allow(problems, MARGIN, WORDINGS)]
                by_more_problems.append(settle(fresh)[0][0].end == "settled")
        row(name, share(gave_up), share(by_going_on), f"{np.median(needed or [0]):,.0f}", share(by_more_problems))


def prompt_costs(studies: int) -> None:
    def draw(world: World, effect: float) -> Study:
        return world.draw([effect]), effect

    rows = [*(("usual", points) for points in (0, 2, 4, 10)), ("noisy", 0), ("sparse", 2)]
    cases = {
        f"Prompts, {name}, {points:+}": functools.partial(draw, World(name, seed=points + 10), points / 100)
        for name, points in rows
    }
    costs(cases, studies)


def several_conditions(studies: int) -> None:
    table(
        "Studies with any false claim",
        "Conditions",
        "Studies",
        "False verdict at no effect",
        "False bound at the margin",
    )
    for count in (3, 20):
        world, number = World("usual", seed=count), max(1, 2 * studies // count)
        verdicts = [any(conclusion(t)[0] for t in settle(world.draw([0] * count))[0]) for _ in range(number)]
        bounds = [any(conclusion(t)[1] for t in settle(world.draw([MARGIN] * count))[0]) for _ in range(number)]
        row(count, number, share(verdicts), share(bounds))


def best_of_twenty(studies: int) -> None:
    grid = 21 * PROBLEMS * WORDINGS
    table(
        f"The best of 20, {studies} studies a row",
        "True effects",
        "Within a point of the best",
        "Wrong",
        "Share of the grid",
    )
    spreads = {"All 0": lambda _: np.zeros(20), "SD 2 points": lambda random: random.normal(0, 0.02, 20)}
    for name, draw in (spreads | {"One of +2": lambda random: random.permutation([0.02] + [0] * 19)}).items():
        world, found = World("usual", seed=20), []
        for _ in range(studies):
            effects = draw(world.random)
            (test,), generations = settle(world.draw(effects), best=True)
            effect = effects[int(test.candidate.condition)]
            wrong = is_wrong(*conclusion(test), effect)
            found.append((effect >= effects.max() - 0.01, wrong, generations / grid))
        print("| {} | {:.0%} | {:.1%} | {:.0%} |".format(name, *np.mean(found, axis=0)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tables = ["costs", "errors", "giving_up", "prompts"]
    parser.add_argument("outcomes", type=Path)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    arguments = parser.parse_args()
    count, quarter = arguments.studies, max(1, arguments.studies // 4)
    if "costs" in arguments.tables:
        real_costs(RealOutcomes(arguments.outcomes, seed=1), count)
    if "errors" in arguments.tables:
        errors_by_size(RealOutcomes(arguments.outcomes, seed=2), count)
    if "giving_up" in arguments.tables:
        giving_up(RealOutcomes(arguments.outcomes, seed=3), quarter)
    if "prompts" in arguments.tables:
        prompt_costs(quarter)
        several_conditions(quarter)
        best_of_twenty(max(1, quarter // 4))
