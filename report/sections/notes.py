"""Notes as sentences."""

from collections.abc import Iterable

from lm_eval_mless.redaction import without_credentials

from ..analysis import notes
from ..analysis.comparisons import Comparison
from ..analysis.merging import is_same_model
from ..analysis.results import ConditionResult

_NAMED_PROBLEMS = 10


def note_text(note: notes.Note) -> str:
    match note:
        case notes.AboutResults(topic, results):
            return _about_results(topic, results)
        case notes.AboutComparison(topic, comparison):
            return _about_comparison(topic, comparison)
        case notes.Caution(text, results):
            return f"Caution for {_names(results)}: {text}"
        case notes.Rerun(path, replaced):
            return f"Rerun: the newest run of a condition counts, so {path.name} is not used for {_names(replaced)}."
        case notes.OtherCheckpoint(name):
            name = without_credentials(name)
            return f"Attention and mechanism are those of {name}, which mless-probe was told to load."
        case notes.Overruled(sent):
            done = {"temperature": "sampled at its own temperature", "until": "sent no stop strings"}
            return f"Whatever was asked, the backend {' and '.join(text for key, text in done.items() if key in sent)}."
        case notes.OlderGrader(version):
            return (
                f"Graded by version {version} of the grader, and so neither paired nor ranked with runs of a later "
                "one. --regrade grades them all alike, if their samples were logged."
            )
        case notes.Undecided(count):
            return f"Undecided responses, whose comparison ran out of time and which do not count as right: {count}."


def _about_results(topic: notes.ResultsTopic, results: list[ConditionResult]) -> str:
    names = _names(results)
    tasks = _joined(f"{result.task_name} of {result.run_label or result.model}" for result in results)
    runs = list({run.path: run for result in results for run in result.runs}.values())
    match topic:
        case "unpaired":
            return f"Unpaired intervals for {names}: pairing needs the files of --log_samples."
        case "no_baseline":
            titles = dict.fromkeys(f"{result.intervention.title} or " for result in results if result.intervention)
            return (
                f"No baseline for {names}: run the same model, problems and settings without {''.join(titles)}filler."
            )
        case "asked_differently":
            return (
                f"No baseline for {names}: another run has the same problems, but its requests differ, as when a chat "
                "template inserts the date or a task's options were changed. Run both again with the same prompts."
            )
        case "never_tested":
            return f"mless-run stopped before its first look at {names}. Give it a larger --budget."
        case "unanswered":
            return f"Every reply failed in {tasks}, which is left out. Run the same command again."
        case "added_up":
            files = _joined(run.path.name for run in runs)
            return f"The outcomes of {names} are added up over {files}. {_how_the_model_is_known(is_same_model(runs))}"
        case "nothing_hidden":
            return (
                f"Nothing was hidden in {names}: it has no one span of added text, so it allows no causal conclusion."
            )
        case "several_primaries":
            return f"Each of {names} was declared primary, so none is tested alone."
        case "late_primary":
            return (
                f"The comparison of {names} was declared primary after an earlier run had shown some of its answers, "
                "so it is not tested alone. That takes a report on a run of other problems or other wordings, by "
                "itself."
            )
        case "no_counterpart":
            return f"Not compared, since the other side has no task with the same documents and metric: {tasks}."
        case "not_pooled":
            return (
                "Models that ran until settled are neither pooled nor tested against each other, since each stopped "
                f"at a size that its answers chose: {_joined(result.model for result in results)}."
            )


def _about_comparison(topic: notes.ComparisonTopic, comparison: Comparison) -> str:
    result, other, pairs = comparison.result, comparison.baseline.result, comparison.pairs
    match topic:
        case "crossed_runs":
            basis = "where their requests and gold answers agree" if comparison.ids else "by their totals"
            files = _joined(run.path.name for run in other.runs)
            known = _how_the_model_is_known(is_same_model(result.runs + other.runs))
            return (
                f"The answers with {result.name} are paired across runs, with {other.name} in {files}, {basis}. {known}"
            )
        case "contexts_differ":
            return (
                f"The prompts with {result.name} differ from those with {other.name} in more than that, as when "
                "a chat template inserts the date. Compare them under “What was run” before trusting this pair."
            )
        case "failed":
            outcomes = (outcome for pair in pairs.samples for sample in pair for outcome in sample.outcomes)
            reason = next((outcome.failure for outcome in outcomes if outcome.failure), "")
            return (
                f"Replies that never came are left out of the pairs: {comparison.treated.failed} of {result.name} and "
                f"{comparison.baseline.failed} of {other.name}. The same command asks only those again."
                + (f" The first failed with: {without_credentials(reason)[:200]}" if reason else "")
            )
        case "copies":
            return (
                f"The {len(comparison.ids)} documents hold {comparison.treated.n} distinct questions. The copies of a "
                "question are averaged and count once, so the scores can differ from lm-eval's."
            )
        case "unmatched":
            sides = zip((result, other), pairs.unmatched, strict=True)
            listed = "; ".join(f"{len(ids)} only in {side.name} ({_some(ids)})" for side, ids in sides if ids)
            return f"Documents that one side lacks, or has with another text or target, are left out: {listed}."


def _how_the_model_is_known(has_same_weights: bool) -> str:
    if has_same_weights:
        return "The runs had the same weights."
    return "The runs name the same model, but do not show that its weights stayed the same."


def _some(ids: list[str]) -> str:
    more = f" and {len(ids) - _NAMED_PROBLEMS} more" if len(ids) > _NAMED_PROBLEMS else ""
    return ", ".join(ids[:_NAMED_PROBLEMS]) + more


def _names(results: list[ConditionResult]) -> str:
    return _joined(result.model if result.task.is_stock and not result.run_label else result.name for result in results)


def _joined(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))
