"""Adds up the runs of one experiment: their outcomes merge by key, and where they overlap the newest counts."""

from dataclasses import replace

from lm_eval_mless.records.run import Run, Sample, TaskResult

from .identity import is_sequential
from .pairs import is_asked_alike
from .results import ConditionResult, with_outcomes


def is_same_model(runs: list[Run]) -> bool:
    """Tell whether the runs are known to have had the same weights, and not merely the same name for them."""
    weights = {run.environment.weights for run in runs}
    return len(weights) == 1 and "" not in weights


def merged(results: list[ConditionResult]) -> tuple[ConditionResult, list[ConditionResult]]:
    """Merge one condition's results, of which the first counts most. Also list those from which outcomes were taken."""
    whole, used = results[0], results[:1]
    for earlier in results[1:]:
        if _is_same_experiment(whole, earlier) and (larger := _with_earlier(whole, earlier)) is not whole:
            whole = larger
            used.append(earlier)
    return whole, used


def _is_same_experiment(newer: ConditionResult, earlier: ConditionResult) -> bool:
    # What a sequential run asked depended on its answers, and its test holds only for exactly those.
    if is_sequential(newer.run) or is_sequential(earlier.run):
        return False
    if not (newer.samples and earlier.samples):
        return False
    has_same_id = newer.task.info.experiment_id == earlier.task.info.experiment_id != ""
    is_known_alike = has_same_id or is_same_model([newer.run, earlier.run])
    sides = [(newer, earlier), (newer.own_baseline, earlier.own_baseline)]
    overlap = [
        (sample, theirs.samples[key])
        for ours, theirs in sides
        if ours and theirs
        for key, sample in ours.samples.items()
        if key in theirs.samples
    ]
    # Where no hash says so, only equal responses show that a checkpoint was not overwritten in between.
    return all(_is_same_problem(*pair) and (is_known_alike or _has_same_responses(*pair)) for pair in overlap)


def _is_same_problem(one: Sample, other: Sample) -> bool:
    return (one.document_id, one.gold) == (other.document_id, other.gold) and is_asked_alike(one, other)


def _has_same_responses(one: Sample, other: Sample) -> bool:
    both = zip(one.outcomes, other.outcomes, strict=False)
    return all(a.text == b.text and a.correct == b.correct for a, b in both if a.failure is None and b.failure is None)


def _with_earlier(newer: ConditionResult, earlier: ConditionResult) -> ConditionResult:
    """Add the outcomes that only the earlier result has. Give `newer` itself if there are none."""
    added = {
        key: fuller
        for key, sample in earlier.samples.items()
        if (fuller := _fuller(newer.samples.get(key), sample, newer.task))
    }
    baseline = newer.own_baseline
    if baseline and earlier.own_baseline:
        baseline = _with_earlier(baseline, earlier.own_baseline)
    if not added and baseline is newer.own_baseline:
        return newer
    samples = newer.samples | added
    ours, theirs = newer.task.info, earlier.task.info
    cautions = list(dict.fromkeys(ours.cautions + theirs.cautions))
    info = replace(ours, cautions=cautions, wordings=max(ours.wordings, theirs.wordings))
    task = replace(newer.task, info=info, samples=samples, size=sum(bool(one.scores) for one in samples.values()))
    earlier_runs = dict.fromkeys(added, earlier.run) | newer.earlier_runs
    return replace(newer, task=task, own_baseline=baseline, earlier_runs=earlier_runs)


def _fuller(newer: Sample | None, earlier: Sample, task: TaskResult) -> Sample | None:
    """Fill in the trials that the newer sample lacks or got no reply to. Give None if the earlier has none of them."""
    if newer is None or (not newer.scores and earlier.scores and task.info.is_wrapped):
        return earlier
    answered = {outcome.key for outcome in newer.outcomes if outcome.failure is None}
    missing = {one.key: one for one in earlier.outcomes if one.failure is None and one.key not in answered}
    if not missing:
        return None
    outcomes = {outcome.key: outcome for outcome in newer.outcomes} | missing
    longer = replace(newer, requests=max(newer.requests, earlier.requests, key=len))
    return with_outcomes(longer, [outcomes[key] for key in sorted(outcomes)], task)
