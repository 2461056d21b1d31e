"""Matches two results' samples, and their outcomes by wording and repeat."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import cycle, islice

from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.results.run import Outcome, Result, Sample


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
    return _comparison(result, baseline, [matches[key] for key in result.tested_samples if key in matches])


def best_pairing(options: Iterable[Comparison]) -> Comparison | None:
    """Choose the pairing with the most problems. Of equals, take the one within a run, a plain run's, the newest."""

    def fitness(option: Comparison) -> tuple[int, bool, bool, float]:
        other = option.other.run
        return len(option.pairs), other is option.result.run, not other.intervention, other.date

    return max((option for option in options if option.can_be_tested), key=fitness, default=None)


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
        pairs.append((ours, theirs))
    return Comparison(result, baseline, pairs)


def _shared_trials(ours: Sample, theirs: Sample) -> Iterator[tuple[Outcome, Outcome]]:
    """Pair the outcomes of each wording that both have. Fewer repeats are used over again, so that all count alike."""
    for wording in dict.fromkeys(outcome.wording for outcome in ours.outcomes):
        one, other = ([outcome for outcome in side.outcomes if outcome.wording == wording] for side in (ours, theirs))
        yield from islice(zip(cycle(one), cycle(other)), math.lcm(len(one), len(other)))
