"""Judgements as sentences."""

from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.statistics.verdicts import Judgement

from ..analysis.claims import Support
from ..analysis.comparisons import Comparison
from ..analysis.results import ConditionResult
from ..charts.numbers import change, interval
from .blocks import Statement

REASONS = {
    "right": "right",
    "wrong": "wrong",
    "cut_off": "cut off",
    "unfinished_thought": "thought cut off",
    "no_answer": "no answer given",
    "undecided": "undecided",
}
_SUPPORT: dict[Support, tuple[str, str]] = {
    "supported": ("this run supports it", "helps"),
    "refuted": ("this run does not support it", "hurts"),
    "no_better_than_untrained": ("this run does not support it, since an untrained layer does as much", "hurts"),
    "inconclusive": ("this run is inconclusive", "open"),
    "no_control": ("this record has no untrained control, and so cannot support it; mless-probe adds one", "open"),
    "unmeasured": ("not measured for this model", "open"),
}
_WITHHELD = {
    "failed_replies": "The replies that failed could change what the others show",
    "floor_or_ceiling": "Both scores are at the floor or the ceiling, where a small difference rules nothing out",
}
_STOPPED = {"settled": "settled", "budget": "stopped at its budget", "exhausted": "had nothing more to ask"}
_NOTABLE_RATIO = 1.5
_QUOTED_CHARACTERS = 300


def name_of(result: ConditionResult) -> str:
    return result.label.removeprefix("w/ ")


def margin_of(judgement: Judgement) -> str:
    points = round(100 * (judgement.margin or 0), 6)
    return f"{points:g} point{'s' * (points != 1)}"


def tone_of(judgement: Judgement) -> str:
    return judgement.verdict if judgement.verdict != "inconclusive" else "open" if judgement.is_open else "bounded"


def bound_of(judgement: Judgement) -> str | None:
    margin = margin_of(judgement)
    texts = {
        "within_margin": f"within {margin}",
        "gain_ruled_out": f"no gain of {margin}",
        "loss_ruled_out": f"no loss of {margin}",
    }
    return texts.get(judgement.bound or "")


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def changes_made_by(condition: Condition) -> str:
    """Say what a template changes."""

    def quoted(text: str) -> str:
        shown = text[:_QUOTED_CHARACTERS] + "…" * (len(text) > _QUOTED_CHARACTERS)
        return "“" + shown.replace("\n", "\\n") + "”"

    examples = condition.examples
    changes = [f"the prompt {quoted(condition.text)}"] if condition.text else []
    if condition.system is not None:
        changes.append(f"the system prompt {quoted(condition.system)}" if condition.system else "no system prompt")
    if examples is not None:
        changes.append(
            f"{len(examples)} given examples" if isinstance(examples, tuple) else f"{examples or 'no'} examples"
        )
    if condition.prefill:
        changes.append(f"an answer that starts with {quoted(condition.prefill)}")
    return ", and ".join(changes) or "no change"


def comparison_statement(comparison: Comparison) -> Statement:
    """State a comparison's conclusion, and beside it the numbers, the cost and whatever may have spoilt it."""
    result, stopping, failed = comparison.result, comparison.stopping, comparison.pairs.failed
    is_about_words = not result.is_candidate or comparison.prompts_that_differ > 0
    other = comparison.baseline.result
    name = name_of(result)
    if not other.is_baseline:
        name += f" against {name_of(other)}"
    found = statement(name, comparison.judgement, result.has_one_wording and is_about_words)
    sentences = [found.evidence]
    if stopping:
        sentences.append(f"The run {_STOPPED[stopping.reason]} at look {len(stopping.looks)}.")
    if failed:
        sentences.append(f"Replies that never came, and are left out: {failed}.")
    sentences += [*_cost(comparison), *(f"Caution: {caution}" for caution in comparison.cautions)]
    return Statement(found.conclusion, " ".join(sentences), found.tone)


def statement(name: str, judgement: Judgement, has_one_wording: bool) -> Statement:
    """State the plain conclusion, and then the numbers."""
    margin = margin_of(judgement)
    if judgement.verdict != "inconclusive":
        conclusion = f"{name} {judgement.verdict}" + f", by under {margin}" * (judgement.bound == "within_margin")
    elif judgement.bound == "within_margin":
        conclusion = f"{name} does nothing that matters: any effect is under {margin}"
    elif judgement.bound:
        ruled_out, possible = ("gain", "loss") if judgement.bound == "gain_ruled_out" else ("loss", "gain")
        conclusion = f"{name}: a {ruled_out} of {margin} is ruled out, a {possible} is not"
    else:
        conclusion = f"{name} is inconclusive"
    if has_one_wording and (judgement.verdict != "inconclusive" or judgement.bound):
        conclusion += ", with this wording"
    return Statement(f"{conclusion}.", evidence(judgement), tone_of(judgement))


def evidence(judgement: Judgement) -> str:
    """Give the difference and its interval, and explain where the conclusion seems not to follow from them."""
    difference, is_share = judgement.difference, judgement.margin is not None
    unit = " points" if is_share else ""
    kind = "unpaired 95% interval" if difference.rose is None else "95% interval"
    text = f"{change(difference.value, is_share)}{unit} ({kind} {interval(difference, is_share)})"
    if judgement.bound == "within_margin":
        text += f", {bound_of(judgement)}"
    if not judgement.higher_is_better:
        text += "; lower is better"
    if judgement.is_primary:
        text += "; the primary comparison"
    if judgement.withheld:
        return f"{text}. {_WITHHELD[judgement.withheld]}."
    if judgement.is_open and is_share and judgement.detectable > 1:
        text += "; this run has too few problems to detect any effect"
    elif judgement.is_open and judgement.sequential_p is None:
        text += f"; this run could detect about {change(judgement.detectable, is_share).lstrip('+')}{unit}"
    if judgement.verdict == "inconclusive" and (difference.low > 0 or difference.high < 0):
        stricter = f"corrected for {judgement.family} comparisons" if judgement.family > 1 else "more cautious"
        text += f". The interval excludes zero, but the test is {stricter} (p = {p_value(judgement.p_adjusted)})"
    elif judgement.verdict != "inconclusive" and difference.low < 0 < difference.high:
        text += f". The interval is more cautious than the test (p = {p_value(judgement.p_adjusted)})"
    elif judgement.is_open and max(-difference.low, difference.high) < (judgement.margin or 0):
        text += ". The interval lies within the margin, but a bound also allows for rare changes and other comparisons"
    return f"{text}."


def _cost(comparison: Comparison) -> list[str]:
    """Say what each side's answers and prompts cost. Without token counts, say only a large change of length."""
    ours, theirs = comparison.treated, comparison.baseline
    counts = {"answer": (ours.tokens, theirs.tokens), "prompt": (ours.prompt_tokens, theirs.prompt_tokens)}
    known = [f"{a:,.0f} against {b:,.0f} for the {part}" for part, (a, b) in counts.items() if a and b]
    sentences = [f"Mean tokens: {', and '.join(known)}."] if known else []
    a, b = ours.characters, theirs.characters
    if not all(counts["answer"]) and a and b and max(a / b, b / a) >= _NOTABLE_RATIO:
        sentences.append(f"Answers have {a:,.0f} characters on average, against {b:,.0f}.")
    return sentences


def claim(text: str, support: Support, evidence: str) -> Statement:
    judgement, tone = _SUPPORT[support]
    return Statement(f"{text}: {judgement}.", evidence, tone)
