"""Outcomes and notes as sentences."""

from lm_eval_mless.redaction import without_credentials
from lm_eval_mless.statistics.fixed import Outcome

from ..analysis import notes
from ..analysis.claims import Support
from ..analysis.entries import Entry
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


def name_of(entry: Entry) -> str:
    return entry.label.removeprefix("w/ ")


def margin_of(outcome: Outcome) -> str:
    points = round(100 * (outcome.margin or 0), 6)
    return f"{points:g} point{'s' * (points != 1)}"


def tone_of(outcome: Outcome) -> str:
    return outcome.verdict if outcome.verdict != "inconclusive" else "open" if outcome.is_open else "bounded"


def bound_of(outcome: Outcome) -> str | None:
    margin = margin_of(outcome)
    texts = {
        "within_margin": f"within {margin}",
        "gain_ruled_out": f"no gain of {margin}",
        "loss_ruled_out": f"no loss of {margin}",
    }
    return texts.get(outcome.bound or "")


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def statement(
    entry: Entry, outcome: Outcome, against: Entry | None = None, has_one_wording: bool | None = None
) -> Statement:
    """The plain conclusion, and then the numbers."""
    name, margin = name_of(entry), margin_of(outcome)
    if against:
        name += f" against {name_of(against)}"
    if outcome.verdict != "inconclusive":
        conclusion = f"{name} {outcome.verdict}" + (f", by under {margin}" if outcome.bound == "within_margin" else "")
    elif outcome.bound == "within_margin":
        conclusion = f"{name} does nothing that matters: any effect is under {margin}"
    elif outcome.bound:
        ruled_out, possible = ("gain", "loss") if outcome.bound == "gain_ruled_out" else ("loss", "gain")
        conclusion = f"{name}: a {ruled_out} of {margin} is ruled out, a {possible} is not"
    else:
        conclusion = f"{name} is inconclusive"
    has_one_wording = entry.leaf.info.wordings == 1 if has_one_wording is None else has_one_wording
    if has_one_wording and (outcome.verdict != "inconclusive" or outcome.bound):
        conclusion += ", with this wording"
    return Statement(f"{conclusion}.", _evidence(outcome), tone_of(outcome))


def _evidence(outcome: Outcome) -> str:
    difference, is_share = outcome.difference, outcome.margin is not None
    unit = " points" if is_share else ""
    kind = "unpaired 95% interval" if difference.rose is None else "95% interval"
    text = f"{change(difference.value, is_share)}{unit} ({kind} {interval(difference, is_share)})"
    if outcome.bound == "within_margin":
        text += f", {bound_of(outcome)}"
    if not outcome.higher_is_better:
        text += "; lower is better"
    if outcome.is_primary:
        text += "; the primary comparison"
    if outcome.is_open and is_share and outcome.detectable > 1:
        text += "; this run has too few problems to detect any effect"
    elif outcome.is_open:
        text += f"; this run could detect about {change(outcome.detectable, is_share).lstrip('+')}{unit}"
    if outcome.verdict == "inconclusive" and (difference.low > 0 or difference.high < 0):
        stricter = f"corrected for {outcome.family} comparisons" if outcome.family > 1 else "more cautious"
        text += f". The interval excludes zero, but the test is {stricter} (p = {p_value(outcome.p_adjusted)})"
    elif outcome.verdict != "inconclusive" and difference.low < 0 < difference.high:
        text += f". The interval is more cautious than the test (p = {p_value(outcome.p_adjusted)})"
    return f"{text}."


def note_text(note: notes.Note) -> str:
    match note:
        case notes.Rerun(path, replaced):
            return f"Rerun: the newest run of a condition counts, so {path.name} is not used for {_labels(replaced)}."
        case notes.PairedOnAPart(c):
            score = amount(c.baseline.accuracy.value, c.entry.is_share)
            return (
                f"{c.entry.label} is paired on the {c.treated.n} problems it shares with the baseline in "
                f"{c.baseline.entry.run.path.name}, which scores {score} on them."
            )
        case notes.Unpaired(entries):
            return f"Unpaired intervals for {_labels(entries)}: pairing needs the files of --log_samples."
        case notes.NoBaseline(entries):
            titles = dict.fromkeys(f"{entry.intervention.title} or " for entry in entries if entry.intervention)
            advice = f"run the same model, problems and settings without {''.join(titles)}filler"
            return f"No baseline for {_labels(entries)}: {advice}."
        case notes.OtherCheckpoint(name):
            return (
                f"Attention and mechanism are those of {without_credentials(name)}, which mless-probe was told to load."
            )
        case notes.ContextsDiffer(c):
            return (
                f"The prompts of {c.entry.label} differ from the baseline's in more than the condition, as when a "
                "chat template inserts the date. Compare them under Provenance before trusting this pair."
            )
        case notes.Overruled(sent):
            done = {"temperature": "sampled at its own temperature", "until": "sent no stop strings"}
            return f"Whatever was asked, the backend {' and '.join(text for key, text in done.items() if key in sent)}."
        case notes.SeveralPrimaries(entries):
            return f"Each of {_labels(entries)} was declared primary, so none is tested alone."
        case notes.OlderGrader(version):
            return (
                f"Graded by version {version} of the grader, and so neither paired nor ranked with runs of a later "
                "one. --regrade grades them all alike, if their samples were logged."
            )
        case notes.Undecided(responses):
            return (
                f"Undecided responses, whose comparison ran out of time and which do not count as right: {responses}."
            )


def _labels(entries: list[Entry]) -> str:
    return ", ".join(entry.label for entry in entries)


def claim(text: str, support: Support, evidence: str) -> Statement:
    judgement, tone = _SUPPORT[support]
    return Statement(f"{text}: {judgement}.", evidence, tone)
