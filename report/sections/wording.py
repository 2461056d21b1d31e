"""Outcomes and notes as sentences."""

from lm_eval_mless.redaction import without_credentials
from lm_eval_mless.statistics.fixed import Judgement

from ..analysis import notes
from ..analysis.claims import Support
from ..analysis.results import ConditionResult
from ..charts.numbers import amount, change, interval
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


def statement(
    result: ConditionResult,
    judgement: Judgement,
    against: ConditionResult | None = None,
    has_one_wording: bool | None = None,
) -> Statement:
    """The plain conclusion, and then the numbers."""
    name, margin = name_of(result), margin_of(judgement)
    if against:
        name += f" against {name_of(against)}"
    if judgement.verdict != "inconclusive":
        conclusion = f"{name} {judgement.verdict}" + (
            f", by under {margin}" if judgement.bound == "within_margin" else ""
        )
    elif judgement.bound == "within_margin":
        conclusion = f"{name} does nothing that matters: any effect is under {margin}"
    elif judgement.bound:
        ruled_out, possible = ("gain", "loss") if judgement.bound == "gain_ruled_out" else ("loss", "gain")
        conclusion = f"{name}: a {ruled_out} of {margin} is ruled out, a {possible} is not"
    else:
        conclusion = f"{name} is inconclusive"
    has_one_wording = result.task.info.wordings == 1 if has_one_wording is None else has_one_wording
    if has_one_wording and (judgement.verdict != "inconclusive" or judgement.bound):
        conclusion += ", with this wording"
    return Statement(f"{conclusion}.", _evidence(judgement), tone_of(judgement))


def _evidence(judgement: Judgement) -> str:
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
    if judgement.is_open and is_share and judgement.detectable > 1:
        text += "; this run has too few problems to detect any effect"
    elif judgement.is_open:
        text += f"; this run could detect about {change(judgement.detectable, is_share).lstrip('+')}{unit}"
    if judgement.verdict == "inconclusive" and (difference.low > 0 or difference.high < 0):
        stricter = f"corrected for {judgement.family} comparisons" if judgement.family > 1 else "more cautious"
        text += f". The interval excludes zero, but the test is {stricter} (p = {p_value(judgement.p_adjusted)})"
    elif judgement.verdict != "inconclusive" and difference.low < 0 < difference.high:
        text += f". The interval is more cautious than the test (p = {p_value(judgement.p_adjusted)})"
    return f"{text}."


def note_text(note: notes.Note) -> str:
    match note:
        case notes.Rerun(path, replaced):
            return f"Rerun: the newest run of a condition counts, so {path.name} is not used for {_labels(replaced)}."
        case notes.PairedOnAPart(c):
            score = amount(c.baseline.accuracy.value, c.result.is_share)
            return (
                f"{c.result.label} is paired on the {c.treated.n} problems it shares with the baseline in "
                f"{c.baseline.result.run.path.name}, which scores {score} on them."
            )
        case notes.Unpaired(results):
            return f"Unpaired intervals for {_labels(results)}: pairing needs the files of --log_samples."
        case notes.NoBaseline(results):
            titles = dict.fromkeys(f"{result.intervention.title} or " for result in results if result.intervention)
            advice = f"run the same model, problems and settings without {''.join(titles)}filler"
            return f"No baseline for {_labels(results)}: {advice}."
        case notes.OtherCheckpoint(name):
            return (
                f"Attention and mechanism are those of {without_credentials(name)}, which mless-probe was told to load."
            )
        case notes.ContextsDiffer(c):
            return (
                f"The prompts of {c.result.label} differ from the baseline's in more than the condition, as when a "
                "chat template inserts the date. Compare them under Provenance before trusting this pair."
            )
        case notes.Overruled(sent):
            done = {"temperature": "sampled at its own temperature", "until": "sent no stop strings"}
            return f"Whatever was asked, the backend {' and '.join(text for key, text in done.items() if key in sent)}."
        case notes.SeveralPrimaries(results):
            return f"Each of {_labels(results)} was declared primary, so none is tested alone."
        case notes.OlderGrader(version):
            return (
                f"Graded by version {version} of the grader, and so neither paired nor ranked with runs of a later "
                "one. --regrade grades them all alike, if their samples were logged."
            )
        case notes.Undecided(responses):
            return (
                f"Undecided responses, whose comparison ran out of time and which do not count as right: {responses}."
            )


def _labels(results: list[ConditionResult]) -> str:
    return ", ".join(result.label for result in results)


def claim(text: str, support: Support, evidence: str) -> Statement:
    judgement, tone = _SUPPORT[support]
    return Statement(f"{text}: {judgement}.", evidence, tone)
