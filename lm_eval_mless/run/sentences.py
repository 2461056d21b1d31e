"""Words how each condition ended, in one plain sentence."""

from lm_eval_mless.run.rounds import SequentialTest
from lm_eval_mless.run.scores import PairedScores
from lm_eval_mless.statistics.fixed import Difference, fewest_problems_for_a_bound, is_at_floor_or_ceiling


def interval_text(found: Difference, is_share: bool) -> str:
    """As in `+4.2 points (+1.0 to +7.3)`."""
    value, low, high = (f"{100 * x:+.1f}" if is_share else f"{x:+.3g}" for x in (found.value, found.low, found.high))
    return f"{value}{' points' if is_share else ''} ({low} to {high})"


def ending(name: str, test: SequentialTest, higher_is_better: bool) -> str:
    """Say what a finished test has shown. `name` is the sentence's subject, as in `Adding 55 slashes`."""
    found, pairs, margin = test.difference, test.pairs, f"{100 * test.margin:g}"
    if found is None or pairs is None:
        return f"{name} could not be compared, because its replies never came."
    measured = f"{interval_text(found, pairs.is_share)} on {len(pairs.changes()):,} problems"
    if pairs.failed:
        measured += f", leaving out {pairs.failed:,} pairs whose replies never came"
    if direction := test.conclusion.direction:
        verdict = "helps" if (direction > 0) == higher_is_better else "hurts"
        small = f", though by less than {margin} points" if test.conclusion.is_within_margin else ""
        return f"{name} {verdict}{small}: {measured}."
    if test.conclusion.is_within_margin:
        return f"{name} changes too little to matter, by less than {margin} points either way: {measured}."
    if test.is_at_limit:
        return f"{name} cannot be judged here, because {_at_the_limit(pairs)}: {measured}."
    return f"{name} is not settled, because {_cause(test)}{_ruled_out(test, found, higher_is_better)}: {measured}."


def _at_the_limit(pairs: PairedScores) -> str:
    return f"both prompts score near the {'lowest' if pairs.means()[1] < 0.5 else 'highest'} possible"


def _cause(test: SequentialTest) -> str:
    if test.end == "budget":
        return "the budget ran out"
    assert test.pairs
    return "the run reached its last look" if len(test.pairs.ours) < len(test.problems) else "the problems ran out"


def _ruled_out(test: SequentialTest, found: Difference, higher_is_better: bool) -> str:
    """Word the interval's ends as what is ruled out. With too few problems or missing replies, nothing is."""
    assert test.pairs
    if test.pairs.failed or not test.pairs.is_share:
        return ""
    if is_at_floor_or_ceiling(*test.pairs.means(), test.margin):
        return f", and {_at_the_limit(test.pairs)}"
    reach = [max(end, 0.0) for end in (found.high, -found.low)][:: 1 if higher_is_better else -1]
    if any(size <= 0 or len(test.pairs.ours) < fewest_problems_for_a_bound(size) for size in reach):
        return ""
    return f", but a gain of over {100 * reach[0]:.1f} points and a loss of over {100 * reach[1]:.1f} are ruled out"
