"""Infers what is compared where there is no plan and no `--baseline`: each condition with its model's plain prompt."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from lm_eval_mless.comparing import notes
from lm_eval_mless.comparing.causal import causal_tests
from lm_eval_mless.comparing.comparison import Comparison, Untested, judge
from lm_eval_mless.comparing.merging import merged
from lm_eval_mless.comparing.naming import reading_order
from lm_eval_mless.comparing.pairing import best_pairing, pair_conditions
from lm_eval_mless.comparing.study import Study, study_of
from lm_eval_mless.results.run import Result
from lm_eval_mless.statistics.margin import Margin


def infer_studies(results: list[Result], margin: Margin | None) -> tuple[list[Study], list[Untested]]:
    """Sort results that no plan accounts for, newest first, into studies. Each condition is compared, or untested."""
    results = [result for result in results if result.tested_samples or not result.samples]  # The rest only chose.
    alike = defaultdict[tuple[object, ...], list[Result]](list)
    for result in results:
        protocol = result.setup.protocol
        alike[result.experiment.model, protocol, result.experiment.problem_set].append(result)
    studies, untested = [], list[Untested]()
    for members in (part for same in alike.values() for part in _split_by_problems(same)):
        study = _study(members, results, margin, untested)
        if study.measured:
            studies.append(study)
    return studies, untested


def note_older_graders(studies: list[Study]) -> list[Study]:
    """Add a note to each study whose grader is older than another's."""
    versions = {study: study.first.experiment.grader_version for study in studies if study.first.is_graded}
    for study, version in versions.items():
        if version < max(versions.values()):
            study.notes.append(
                f"Graded by version {version} of the grader, and so neither paired nor ranked with runs of a later "
                "one. --regrade grades them all alike, if their samples were logged."
            )
    return studies


def _split_by_problems(results: list[Result]) -> list[list[Result]]:
    """Split by problem file. A file that holds a part of another joins it; files that merely overlap stay apart."""
    by_file = defaultdict[str, list[Result]](list)
    for result in results:
        by_file[result.experiment.problems_id].append(result)
    files = [(frozenset[str]().union(*(one.documents for one in same)), same) for same in by_file.values()]
    joined: list[tuple[frozenset[str], list[Result]]] = []
    for problems, same in sorted(files, key=lambda file: -len(file[0])):
        larger = next((members for whole, members in joined if problems and problems <= whole), None)
        if larger is None:
            joined.append((problems, same))
        else:
            larger.extend(same)
    return [sorted(members, key=lambda result: -result.run.date) for _, members in joined]


def _study(members: list[Result], everything: list[Result], margin: Margin | None, untested: list[Untested]) -> Study:
    """Compare the conditions of one model on one set of problems. What cannot be compared is added to `untested`."""
    by_candidate = defaultdict[object, list[Result]](list)
    for result in members:
        if not result.is_baseline:
            by_candidate[result.setup].append(result)
    conditions = sorted(map(merged, by_candidate.values()), key=reading_order)
    plain = [result for result in members if result.is_baseline and (result.damage or _has_answers(result))]
    baselines = list(takewhile(_has_answers, (merged(plain[start:]) for start in range(len(plain)))))
    if plain and not baselines and not conditions:
        untested.append(Untested(plain[0].model, plain[0].task_name, merged(plain).damage))

    comparisons, uncompared = [], []
    for result in conditions:
        if _has_answers(result) and (comparison := _pair_with_baseline(result, plain, baselines)):
            comparisons.append(comparison)
            continue
        untested.append(Untested(result.model, result.task_name, _why_untested(result, members)))
        if _has_answers(result):
            uncompared.append(result)
    treated = [comparison.result for comparison in comparisons] + uncompared
    primary, primary_notes = _primary(treated, everything)
    judge(comparisons, margin, primary)

    used = list(dict.fromkeys(comparison.other for comparison in comparisons)) or baselines[:1]
    study = study_of(used, comparisons, uncompared)
    # The baseline of a run with an intervention on the filler came along unasked.
    asked_for = [result for result in members if not (result.is_baseline and result.run.intervention) and result.size]
    return replace(study, notes=[*notes.on_reruns(asked_for, conditions + used), *study.notes, *primary_notes])


def compared_further(study: Study, margin: Margin | None, against: str | None) -> Study:
    """Add the comparisons that are not with the plain prompt: of hidden fillers, and those of `--against`."""
    results = [result for result in study.results if not result.is_baseline and not result.intervention]
    named = [one for one in results if against and (one.condition.is_called(against) or one.task_name == against)]
    options = ([pair_conditions(one, other) for other in named] for one in results if one not in named)
    contrasts = judge(list(filter(None, map(best_pairing, options))), margin)
    causal = causal_tests(study.comparisons, margin)
    found = [*notes.on_conditions_paired(contrasts + [test.change for test in causal]), *notes.on_unplanned(contrasts)]
    return replace(study, contrasts=contrasts, causal_tests=causal, notes=study.notes + found)


def _has_answers(result: Result) -> bool:
    if result.damage:
        return False
    return any(sample.scores for sample in result.tested_samples.values()) if result.samples else result.size > 0


def _pair_with_baseline(result: Result, plain: list[Result], baselines: list[Result]) -> Comparison | None:
    """Pair a condition with its own run's baseline. Other runs' stand in only for the problems that this lacks.

    `plain` has each run's baseline, and `baselines` each of those with the earlier ones of its experiment.
    """
    if (own := result.own_baseline) and own.is_baseline:
        is_complete = all(key in own.samples for key in result.tested_samples)
        baselines = [own if is_complete else merged([own, *plain])]
    return best_pairing(pair_conditions(result, baseline) for baseline in baselines if _has_answers(baseline))


def _why_untested(result: Result, members: list[Result]) -> str:
    if damage := next(
        (one.damage for one in [result, *members] if one.damage and (one is result or one.is_baseline)), ""
    ):
        return damage
    if not result.size or (result.own_baseline and not result.own_baseline.size):
        return f"Every reply failed in {result.task_name} or in its baseline. Run the same command again."
    if any(one.is_baseline and one.run is not result.run and result.documents & one.documents for one in members):
        return (
            f"No baseline for {result.name}: another run has the same problems, but its requests differ, as when a "
            "chat template inserts the date or a task's options were changed. Run both again with the same prompts."
        )
    changes = f"{result.intervention.title} or filler" if result.intervention else "filler"
    return f"No baseline for {result.name}: run the same model, problems and settings without {changes}."


def _primary(treated: list[Result], everything: list[Result]) -> tuple[Result | None, list[str]]:
    """Find the one comparison that was declared primary before its answers were seen, and note any other."""
    declared = list(filter(_is_declared_primary, treated))
    # A run with an intervention usually repeats the plain run's settings, its `primary` among them.
    plain = [result.condition for result in declared if not result.intervention]
    declared = [result for result in declared if not result.intervention or result.condition not in plain]
    late = [result for result in declared if any(_had_its_answers(earlier, result) for earlier in everything)]
    in_time = [result for result in declared if result not in late]
    return in_time[0] if len(in_time) == 1 else None, list(_notes_on_primaries(late, in_time))


def _notes_on_primaries(late: list[Result], in_time: list[Result]) -> Iterator[str]:
    if late:
        yield (
            f"The comparison of {notes.names_of(late)} was declared primary after an earlier run had shown some of its "
            "answers, so it is not tested alone. That takes a report on a run of other problems or other wordings, by "
            "itself."
        )
    if len(in_time) > 1:
        yield f"Each of {notes.names_of(in_time)} was declared primary, so none is tested alone."


def _is_declared_primary(result: Result) -> bool:
    return result.experiment.design.primary == result.condition.name


def _had_its_answers(earlier: Result, result: Result) -> bool:
    """Tell whether an earlier run, in which it was not yet primary, sent some of a result's requests to its model."""
    if earlier.run.date >= result.run.date or _is_declared_primary(earlier):
        return False
    if (earlier.experiment.model, earlier.task_name) != (result.experiment.model, result.task_name):
        return False
    if not (earlier.samples and result.samples):
        return earlier.experiment.problems_id == result.experiment.problems_id
    seen = {request for sample in earlier.samples.values() for request in sample.requests}
    return any(request in seen for sample in result.tested_samples.values() for request in sample.requests)
