"""The causal test, which hides the filler, as sentences."""

from lm_eval_mless.comparing.causal import CausalTest, Reading
from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.experiment.interventions import Hiding
from lm_eval_mless.experiment.names import capitalized

from ..charts.numbers import change, interval, problems
from .blocks import Statement

_READINGS = {
    "no_effect": "there is no effect to explain",
    "vanishes": "the effect vanishes",
    "remains": "the effect remains",
    "shrinks": "the effect shrinks",
    "open": "this run cannot tell whether the effect remains",
}
_CONSEQUENCES: dict[tuple[object, Reading], str] = {
    (Hiding("1"), "vanishes"): "layer 1 is needed, as the paper says",
    (Hiding("1"), "remains"): "layer 1 is not needed",
    (Hiding("2-"), "remains"): "layer 1 is enough",
    (Hiding("2-"), "vanishes"): "layer 1 is not enough",
    (Hiding("all"), "remains"): "it is only the shift in positions",
    (Hiding("all"), "vanishes"): "it is not only the shift in positions",
}


def causal_statement(test: CausalTest) -> Statement:
    """Say what became of a filler's effect when it was hidden. All figures are on the problems that all three ran."""
    consequence = _CONSEQUENCES.get((test.altered.result.intervention, test.reading)) if test.is_decisive else None
    reading = _READINGS[test.reading]
    if test.reading == "open" and test.plain.verdict == "inconclusive":
        reading = "this run cannot tell whether there is an effect to explain"
    conclusion = f"With {test.altered.result.name}, {reading}{f', so {consequence}' if consequence else ''}."

    def effect(comparison: Comparison) -> str:
        is_whole = not test.ids or len(test.ids) == len(comparison.ids)
        found = comparison.difference if is_whole else comparison.difference_on(test.ids)
        return (
            f"{change(found.value, comparison.judgement.is_share)} ({interval(found, comparison.judgement.is_share)})"
        )

    evidence = (
        f"on {problems(len(test.ids) or test.change.treated.n)}, the filler's effect is {effect(test.plain)} in view "
        f"and {effect(test.altered)} hidden, a change of {effect(test.change)}."
    )
    if 0 < len(test.ids) < len(test.plain.ids):
        evidence += f" These are only some of the {len(test.plain.ids):,} problems behind the filler's own finding."
    if share := test.remaining:
        evidence += f" Of the effect, {share.value:.0%} remains (95% interval {share.low:.0%} to {share.high:.0%})."
    return Statement(conclusion, capitalized(evidence), "bounded" if consequence else "open")
