"""Adds up the runs of one candidate: their outcomes merge by key, and where they overlap the newest counts.

Runs with different seeds are repeats if the seed mattered: they sampled, or their prompts differ.
"""

import functools
from collections import defaultdict
from dataclasses import replace

from lm_eval_mless.experiment.metric import Metric
from lm_eval_mless.results.run import Result, Run, Sample

_CHANGED_BY_ROUNDING = 0.02


def have_the_same_weights(runs: list[Run]) -> bool:
    """Tell whether the runs are known to have had the same weights, and not merely the same name for them."""
    return all(run.identity.has_known_weights and not run.identity.differences_from(runs[0].identity) for run in runs)


def merged(results: list[Result]) -> Result:
    """Merge one candidate's results on one task, given newest first. Those that do not fit the newest are left out."""
    if results[0].damage:  # An older run never stands in.
        return results[0]
    by_seeds = defaultdict[tuple[str, ...], list[Result]](list)
    for result in results:
        by_seeds[result.run.seeds].append(result)
    draws = [same[0] if same[0].damage else functools.reduce(_added, same) for same in by_seeds.values()]
    if damaged := next((draw for draw in draws if draw.damage), None):
        return damaged
    whole = draws[0]
    for number, draw in enumerate(draws[1:], 1):
        is_new_draw = all(_can_merge(other, draw) and _did_seeds_matter(other, draw) for other in draws[:number])
        whole = _with_repeats(whole, draw) if is_new_draw else _added(whole, draw)
    return whole


def newest_by_subtask(results: list[Result]) -> list[Result]:
    """Split groups into their subtasks, and merge the runs that have one setup on each."""
    alike = defaultdict[tuple[object, ...], list[Result]](list)
    for part in (part for result in results for part in result.parts or [result]):
        # The metric of a damaged result is a guess, and must not keep it from replacing an older one.
        protocol = replace(part.setup.protocol, metric=Metric())
        alike[part.setup.model, part.setup.intervention, protocol, part.subtask].append(part)
    outdated = {
        older.run: newest for newest, *rest in alike.values() for older in rest if _has_other_weights(newest, older)
    }
    return [_unless_outdated(merged(same), outdated) for same in alike.values()]


def _has_other_weights(newer: Result, older: Result) -> bool:
    """Tell whether a model has changed under its name, by more changed scores than a new batch size would give."""
    decoding = newer.setup.protocol.decoding
    if have_the_same_weights([newer.run, older.run]) or (decoding and decoding.is_sampled):
        return False
    shared = ((sample, older.samples[key]) for key, sample in newer.samples.items() if key in older.samples)
    pairs = [(a.outcomes[0], b.outcomes[0]) for a, b in shared if a.scores and b.scores and _is_same_problem(a, b)]
    return sum(a.correct != b.correct for a, b in pairs) > max(1, _CHANGED_BY_ROUNDING * len(pairs))


def _unless_outdated(result: Result, outdated: dict[Run, Result]) -> Result:
    if not (newer := outdated.get(result.run)):
        return result
    reason = (
        f"{newer.run.path.name} answers {newer.subtask} otherwise, so the model has changed since this task was run."
    )
    return replace(result, damage=f"{reason} Run it again.")


def answer_differently(one: Result, other: Result) -> bool:
    """Tell whether two results show different responses to some problem, or without samples, different scores."""
    if not (one.samples and other.samples):
        return one.scores != other.scores
    return not all(
        _has_same_responses(sample, other.samples[key]) for key, sample in one.samples.items() if key in other.samples
    )


def _did_seeds_matter(one: Result, other: Result) -> bool:
    decoding = one.setup.protocol.decoding
    shared = ((sample, other.samples[key]) for key, sample in one.samples.items() if key in other.samples)
    return bool(decoding and decoding.is_sampled) or not all(ours.is_asked_like(theirs) for ours, theirs in shared)


def _can_merge(newer: Result, earlier: Result) -> bool:
    # What a sequential run asked depended on its answers, and its test holds only for exactly those.
    is_sequential = newer.is_sequential or earlier.is_sequential
    return bool(newer.samples and earlier.samples) and newer.metric == earlier.metric and not is_sequential


def _added(newer: Result, earlier: Result) -> Result:
    return _with_earlier(newer, earlier) if _is_same_experiment(newer, earlier) else newer


def _with_repeats(whole: Result, draw: Result) -> Result:
    """Add another seed's outcomes as further repeats of each problem."""
    samples = dict(whole.samples)
    for key, sample in draw.samples.items():
        if (known := samples.setdefault(key, sample)) is not sample and known.is_same_question(sample):
            first = 1 + max(outcome.repeat for outcome in known.outcomes)
            outcomes = known.outcomes + [replace(outcome, repeat=first + outcome.repeat) for outcome in sample.outcomes]
            samples[key] = whole.with_outcomes(known, sorted(outcomes, key=lambda outcome: outcome.key))
    baselines = whole.own_baseline, draw.own_baseline
    return replace(
        whole,
        samples=samples,
        size=sum(bool(sample.scores) for sample in samples.values()),
        own_baseline=_with_repeats(baselines[0], baselines[1]) if baselines[0] and baselines[1] else baselines[0],
        earlier_runs=dict.fromkeys(draw.samples, draw.run) | whole.earlier_runs,
        other_seeds=[*whole.other_seeds, *draw.runs],
    )


def _is_same_experiment(newer: Result, earlier: Result) -> bool:
    if not _can_merge(newer, earlier):
        return False
    overlap = [
        (sample, theirs.samples[key])
        for ours, theirs in [(newer, earlier), (newer.own_baseline, earlier.own_baseline)]
        if ours and theirs
        for key, sample in ours.samples.items()
        if key in theirs.samples
    ]
    # Where no hash says so, only equal responses show that a checkpoint was not overwritten in between.
    is_known_alike = have_the_same_weights([newer.run, earlier.run])
    return all(_is_same_problem(*pair) and (is_known_alike or _has_same_responses(*pair)) for pair in overlap)


def _is_same_problem(one: Sample, other: Sample) -> bool:
    return (one.document_id, one.gold) == (other.document_id, other.gold) and one.is_asked_like(other)


def _has_same_responses(one: Sample, other: Sample) -> bool:
    both = zip(one.outcomes, other.outcomes, strict=False)
    return all(a.text == b.text and a.correct == b.correct for a, b in both if a.failure is None and b.failure is None)


def _with_earlier(newer: Result, earlier: Result) -> Result:
    """Add the outcomes that only the earlier result has. Give `newer` itself if there are none."""
    added = {key: fuller for key, sample in earlier.samples.items() if (fuller := _fuller(newer, sample))}
    baseline = newer.own_baseline
    if baseline and earlier.own_baseline:
        baseline = _with_earlier(baseline, earlier.own_baseline)
    if not added and baseline is newer.own_baseline:
        return newer
    samples = newer.samples | added
    return replace(
        newer,
        samples=samples,
        size=sum(bool(sample.scores) for sample in samples.values()),
        wordings=max(newer.wordings, earlier.wordings),
        cautions=list(dict.fromkeys(newer.cautions + earlier.cautions)),
        own_baseline=baseline,
        earlier_runs=dict.fromkeys(added, earlier.run) | newer.earlier_runs,
    )


def _fuller(result: Result, earlier: Sample) -> Sample | None:
    """Fill in the trials that the result lacks or got no reply to. Give None if the earlier sample has none of them."""
    if (newer := result.samples.get(earlier.problem_id)) is None:
        return earlier
    answered = {outcome.key for outcome in newer.outcomes if outcome.failure is None}
    missing = {one.key: one for one in earlier.outcomes if one.failure is None and one.key not in answered}
    if not missing:
        return None
    outcomes = {outcome.key: outcome for outcome in newer.outcomes} | missing
    longer = replace(newer, requests=max(newer.requests, earlier.requests, key=len))
    return result.with_outcomes(longer, [outcomes[key] for key in sorted(outcomes)])
