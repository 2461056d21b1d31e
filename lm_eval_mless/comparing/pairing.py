"""Matches two results' samples, and their outcomes by wording and repeat."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice

from lm_eval_mless.comparing.agreement import why_agreeing_shows_nothing
from lm_eval_mless.comparing.comparison import Comparison, Untested
from lm_eval_mless.experiment.metric import SAME_ANSWER, SAME_TOKENS
from lm_eval_mless.experiment.plan import STORED
from lm_eval_mless.results.format import PERHAPS_A_FAILURE
from lm_eval_mless.results.groups import joined
from lm_eval_mless.results.run import Outcome, Result, Sample

OR_LEAVE_IT_OUT = "or name the tasks to compare with --tasks."


def pair_conditions(result: Result, baseline: Result) -> Comparison:
    """Pair two conditions of one model. A problem counts only if both runs would ask it alike without a condition."""
    matches = [
        (ours, theirs)
        for key, ours in sorted(result.tested_samples.items())
        if (theirs := baseline.tested_samples.get(key)) and (ours.problem, ours.gold) == (theirs.problem, theirs.gold)
        if _would_be_asked_alike(result, baseline, key)
    ]
    return _comparison(result, baseline, matches)


def pair_runs(result: Result, baseline: Result) -> Comparison:
    """Pair two runs that may differ in anything, by their documents and targets."""
    by_subtask = len(result.parts) > 1 and len(baseline.parts) > 1
    ours, theirs = _by_document(result, by_subtask), _by_document(baseline, by_subtask)
    matches = {sample.problem_id: (sample, theirs[key]) for key, sample in ours.items() if key in theirs}
    if len(matches) < min(len(ours), len(theirs)):
        taken = {other.problem_id for _, other in matches.values()}
        shuffled = _with_choices_shuffled(result, baseline)
        matches = {a.problem_id: (a, b) for a, b in shuffled if b.problem_id not in taken} | matches
    pairs = (matches[key] for key in result.tested_samples if key in matches)
    return _comparison(result, baseline, [(one, _unless_really_empty(baseline, other, one)) for one, other in pairs])


def _unless_really_empty(baseline: Result, theirs: Sample, ours: Sample) -> Sample:
    """Where the candidate is known to have ended at once, the baseline's empty reply is taken for an answer too."""
    is_guessed = [outcome.failure for outcome in theirs.outcomes] == [PERHAPS_A_FAILURE]
    if (
        is_guessed
        and not baseline.is_graded
        and [(one.text, one.finish) for one in ours.outcomes] in ([("", "stop")], [("", "eos")])
    ):
        return baseline.with_outcomes(theirs, ours.outcomes)
    return theirs


def pair_subtasks(
    model: str, group: str, due: list[str], results: Mapping[str, Result], baseline: Mapping[str, Result]
) -> tuple[Comparison | None, list[Untested]]:
    """Pair a model's run with the baseline on a group's subtasks that are `due`. Any that cannot be is untested."""
    reasons = {name: _why_untested(results.get(name), baseline.get(name)) for name in due}
    of_the_baseline = {name for name in due if name in baseline and reasons[name] == baseline[name].damage}
    untested = [
        Untested(model, name, f"The baseline cannot be used. {reason}" if name in of_the_baseline else reason)
        for name, reason in reasons.items()
        if reason
    ]
    if not (tested := [name for name in due if not reasons[name]]):
        return None, untested
    if reason := why_agreeing_shows_nothing([baseline[name] for name in tested]):
        return None, [*untested, Untested(model, group, reason)]
    return pair_runs(as_one(group, results, tested, len(due)), as_one(group, baseline, tested, len(due))), untested


def as_one(group: str, results: Mapping[str, Result], tested: list[str], of: int) -> Result:
    """Join the subtasks that can be tested. If that is only a part of the group, its name says so."""
    if of == 1:
        return replace(results[tested[0]], task=group)
    whole = joined(group, {name: results[name] for name in tested})
    problem_set = group if len(tested) == of else f"{len(tested)} of the {of} subtasks of {group}"
    return replace(whole, experiment=replace(whole.experiment, problem_set=problem_set))


def best_pairing(options: Iterable[Comparison]) -> Comparison | None:
    """Choose the pairing with the most problems. Of equals, take the one within a run, a plain run's, the newest."""

    def fitness(option: Comparison) -> tuple[int, bool, bool, float]:
        other = option.other.run
        return len(option.pairs), other is option.result.run, not other.intervention, other.date

    return max((option for option in options if option.can_be_tested), key=fitness, default=None)


def _why_untested(result: Result | None, baseline: Result | None) -> str:
    """Give the reason why one task cannot be compared, or nothing if it can."""
    if baseline is None:
        return f"The baseline has no run of this task. Run it there too, {OR_LEAVE_IT_OUT}"
    if result is None:
        return (
            baseline.damage
            or f"The baseline has this task, but the candidate has no run of it. Run it, {OR_LEAVE_IT_OUT}"
        )
    for side, whose in ((result, "candidate"), (baseline, "baseline")):
        if side.damage:
            return side.damage
        if not side.size:
            return f"Every reply of the {whose} failed. Run it again."
    if (
        result.is_graded
        and baseline.is_graded
        and result.experiment.grader_version != baseline.experiment.grader_version
    ):
        return "The runs had different versions of the grader, and one has no samples to grade again. Run it again."
    if result.metric != baseline.metric:
        metrics = " and ".join(f"{side.metric.name},{side.metric.filter}" for side in (result, baseline))
        return f"The two runs have different metrics, {metrics}. Choose one that both have with --metric."
    reread = result.run.plan.models[STORED].runs if result.has_only_reread and result.run.plan else ()
    if result.metric.name == SAME_TOKENS and baseline.run.date not in reread:
        return "Only mless-run measures same_tokens, against the baseline that it is given. Use --metric same_answer."
    comparison = pair_runs(result, baseline)
    if result.metric.is_agreement and any(ours.document_id != theirs.document_id for ours, theirs in comparison.pairs):
        return "Its choices were in another order in each run, so equal answers do not mean the same. Use one --seed."
    if not (result.samples and baseline.samples):
        return "" if comparison.can_be_tested else "A run has no samples to pair. Run both with --log_samples."
    if not comparison.can_be_tested or 2 * len(comparison.pairs) < min(len(result.samples), len(baseline.samples)):
        return (
            f"Only {len(comparison.ids)} documents are the same, with the same target, in both runs. Run both on one "
            "version of the task."
        )
    return ""


def _would_be_asked_alike(result: Result, baseline: Result, problem_id: str) -> bool:
    plain = [side if side.condition.is_baseline else side.own_baseline for side in (result, baseline)]
    ours, theirs = (side.samples.get(problem_id) if side else None for side in plain)
    return ours is None or theirs is None or ours.is_asked_like(theirs)


def _by_document(result: Result, by_subtask: bool) -> dict[tuple[str, str, int], Sample]:
    """Key the samples by their documents. The copies of one document are numbered."""
    found, seen = {}, Counter[tuple[str, str]]()
    for sample in result.tested_samples.values():
        document = sample.subject if by_subtask else "", sample.document_id
        seen[document] += 1
        found[*document, seen[document]] = sample
    return found


def _with_choices_shuffled(result: Result, baseline: Result) -> Iterator[tuple[Sample, Sample]]:
    """Match documents that have the same words in another order, where no other document has those words.

    Two that differ only in which choice is right are not one question.
    """

    def by_words(side: Result) -> dict[str, tuple[Sample, str]]:
        hashed = [(sample, sample.word_hashes) for sample in side.tested_samples.values() if sample.word_hashes]
        counts = Counter(words for _, (words, _) in hashed)
        return {words: (sample, order) for sample, (words, order) in hashed if counts[words] == 1}

    ours, theirs = by_words(result), by_words(baseline)
    for words in ours.keys() & theirs.keys():
        (one, our_order), (other, their_order) = ours[words], theirs[words]
        if our_order != their_order or one.gold == other.gold:
            yield one, other


def _comparison(result: Result, baseline: Result, matches: list[tuple[Sample, Sample]]) -> Comparison:
    pairs = []
    for ours, theirs in matches:
        if [one.key for one in ours.outcomes] != [one.key for one in theirs.outcomes]:
            trials = list(_shared_trials(ours, theirs))
            ours = result.with_outcomes(ours, [one for one, _ in trials])
            theirs = baseline.with_outcomes(theirs, [other for _, other in trials])
        if result.metric.name == SAME_ANSWER:
            both = zip(ours.outcomes, theirs.outcomes, strict=True)
            scored = [
                one if one.failure else replace(one, score=float(one.answer == other.answer)) for one, other in both
            ]
            ours = result.with_outcomes(ours, scored)
        pairs.append((ours, theirs))
    return Comparison(result, baseline, pairs)


def _shared_trials(ours: Sample, theirs: Sample) -> Iterator[tuple[Outcome, Outcome]]:
    """Pair the outcomes of each wording that both have. Fewer repeats are used over again, so that all count alike."""
    for wording in dict.fromkeys(outcome.wording for outcome in ours.outcomes):
        one, other = ([outcome for outcome in side.outcomes if outcome.wording == wording] for side in (ours, theirs))
        yield from islice(zip(cycle(one), cycle(other)), math.lcm(len(one), len(other)))
