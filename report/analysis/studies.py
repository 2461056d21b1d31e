"""Sorts runs into studies, and pairs each condition of a study with its baseline."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from lm_eval_mless.experiment.names import plain_names
from lm_eval_mless.records.run import Run

from . import identity, notes
from .comparisons import Comparison, compare_all
from .measured import Measured
from .merging import merged
from .pairs import Pairs, best_pairs, pair_conditions
from .results import ConditionResult, Problem


@dataclass(frozen=True)
class Group:
    """Conditions that were compared on the same trials, with the baseline's figures on just those."""

    baseline: Measured
    comparisons: list[Comparison]


@dataclass(eq=False)
class Study:
    """One model under one protocol on one set of problems. With `--baseline`, it is one task in every run."""

    model: str
    protocol: identity.Facts
    baseline: Measured | None
    """On all of its problems. Each comparison has its own baseline, on the trials that it shares."""
    comparisons: list[Comparison]
    uncompared: list[Measured]
    """The conditions that could not be tested."""
    notes: list[notes.Note]
    margin: float | None
    """In points, where the report overrides the runs' own."""
    contenders: list[ConditionResult] = field(default_factory=list)
    """Under `mless-run --best`, the prompts that the winner was chosen from, the winner first."""
    title: str = ""
    """Short, and unique in the report."""

    @property
    def measured(self) -> list[Measured]:
        return [*filter(None, [self.baseline]), *(c.treated for c in self.comparisons), *self.uncompared]

    @cached_property
    def groups(self) -> list[Group]:
        """The comparisons by their trials, the largest first. Only figures within one group may be set side by side."""
        found: dict[tuple[object, ...], Group] = {}
        for comparison in self.comparisons:
            found.setdefault(comparison.baseline.trials, Group(comparison.baseline, [])).comparisons.append(comparison)
        # A run that stopped by itself has no score on the whole set to rank it by.
        if self.baseline and not (found and self.is_sequential):
            found.setdefault(self.baseline.trials, Group(self.baseline, []))
        return sorted(found.values(), key=lambda group: -group.baseline.n)

    @property
    def rows(self) -> list[tuple[Measured, Comparison | None]]:
        """All that was measured, with each group's baseline before its conditions."""
        rows: list[tuple[Measured, Comparison | None]] = []
        for group in self.groups:
            rows += [(group.baseline, None), *((one.treated, one) for one in group.comparisons)]
        return rows + [(measured, None) for measured in self.uncompared]

    @property
    def by_importance(self) -> list[Comparison]:
        return sorted(self.comparisons, key=lambda comparison: comparison.importance)

    @property
    def results(self) -> list[ConditionResult]:
        return [measured.result for measured in self.measured]

    @property
    def runs(self) -> list[Run]:
        results = [*self.results, *(comparison.baseline.result for comparison in self.comparisons)]
        return list({run.path: run for result in results for run in result.runs}.values())

    @property
    def is_share(self) -> bool:
        return all(result.is_share for result in self.results)

    @property
    def is_sequential(self) -> bool:
        return identity.is_sequential(self.results[0].run)

    @property
    def problem_set(self) -> str:
        return self.results[0].task.problem_set


def results_of(runs: list[Run]) -> list[ConditionResult]:
    """List the results of the runs' tasks, each linked to its own run's baseline, in the order of the runs."""
    own_texts = {task.condition.text or task.condition.template_name for run in runs for task in run.tasks.values()}
    ranks = {text: rank for rank, text in enumerate(sorted(own_texts - {""}))}
    names = plain_names(task.condition for run in runs for task in run.tasks.values())
    results: list[ConditionResult] = []
    for run, model in zip(runs, identity.model_names(runs), strict=True):
        of_run = {name: ConditionResult(run, task, model, names[task.condition]) for name, task in run.tasks.items()}
        for result in of_run.values():
            plain = run.baseline_of(result.task)
            result.own_baseline = of_run[plain.name] if plain and plain is not result.task else None
            result.colour_rank = ranks.get(result.condition.text or result.condition.template_name, 0)
        results += of_run.values()
    return results


def build_studies(results: list[ConditionResult], margin: float | None) -> list[Study]:
    """Sort results, given newest first, into studies. `margin` is in points, and overrides the runs' own."""
    groups = defaultdict[tuple[str, identity.Facts, str], list[ConditionResult]](list)
    for result in results:
        protocol = identity.protocol(result.run, result.task, _most_wordings(result, results))
        groups[result.model, protocol, result.task.problem_set].append(result)
    studies = [
        _build_study(protocol, same_problems, results, margin)
        for (_, protocol, _), members in sorted(groups.items())
        for same_problems in _split_by_problems(members)
    ]
    studies = [study for study in studies if study.measured]
    versions = {s: s.results[0].task.info.grader_version for s in studies if not s.results[0].task.info.is_wrapped}
    for study, version in versions.items():
        if version < max(versions.values()):
            study.notes.append(notes.OlderGrader(version))
    return studies


def _most_wordings(result: ConditionResult, results: list[ConditionResult]) -> int | None:
    """Find the most wordings that any fixed run of a result's experiment asked. Fewer are the first few of those."""
    experiment = result.task.info.experiment_id
    same = (one for one in results if experiment and one.task.info.experiment_id == experiment)
    return max((one.task.info.wordings for one in same if not identity.is_sequential(one.run)), default=None)


def _split_by_problems(results: list[ConditionResult]) -> list[list[ConditionResult]]:
    """Split by problem file. A file that holds a part of another joins it; files that merely overlap stay apart."""
    by_file = defaultdict[str, list[ConditionResult]](list)
    for result in results:
        by_file[result.task.problems_id].append(result)
    files = [(frozenset[Problem]().union(*(one.problems for one in same)), same) for same in by_file.values()]
    joined: list[tuple[frozenset[Problem], list[ConditionResult]]] = []
    for problems, same in sorted(files, key=lambda file: -len(file[0])):
        larger = next((members for whole, members in joined if problems and problems <= whole), None)
        if larger is None:
            joined.append((problems, same))
        else:
            larger.extend(same)
    return [sorted(members, key=lambda result: -result.run.date) for _, members in joined]


def _build_study(
    protocol: identity.Facts, members: list[ConditionResult], everything: list[ConditionResult], margin: float | None
) -> Study:
    by_task = defaultdict[str, list[ConditionResult]](list)
    for result in (result for result in members if not result.is_baseline):
        by_task[result.task_name].append(result)
    conditions = sorted((merged(same)[0] for same in by_task.values()), key=lambda result: result.order)
    contenders = sorted((result for result in conditions if _rank(result)), key=_rank)
    treated = [result for result in conditions if _rank(result) <= 1 and _has_answers(result)]
    for result in members + conditions:
        alike = {other.intervention for other in treated if type(other.intervention) is type(result.intervention)}
        result.names_settings = len(alike) > 1

    plain = [result for result in members if result.is_baseline and _has_answers(result)]
    baselines = [merged(plain[start:])[0] for start in range(len(plain))]
    paired = {result: _pair_with_baseline(result, plain, baselines) for result in treated}
    primary, primary_notes = _primary(treated, everything)
    comparisons = compare_all(list(filter(None, paired.values())), margin, primary)
    uncompared = [result for result, pairs in paired.items() if not pairs]

    used = list(dict.fromkeys(comparison.baseline.result for comparison in comparisons)) or baselines[:1]
    largest = max(used, key=lambda one: (one.task.size, not one.run.intervention, one.run.date), default=None)
    main = Measured.of(largest) if largest else None
    study_notes = [
        *notes.rerun_notes(_passed_over(members, conditions + used)),
        *notes.comparison_notes(comparisons),
        *_notes_on_uncompared(uncompared, baselines),
        *notes.pairing_notes(comparisons),
        *(notes.result_notes(treated + used) if treated + used else ()),
        *primary_notes,
    ]
    alone = [Measured.of(result) for result in uncompared]
    return Study(members[0].model, protocol, main, comparisons, alone, study_notes, margin, contenders)


def _rank(result: ConditionResult) -> int:
    """Give a prompt's rank under `--best`, and otherwise 0."""
    return result.stopping.selection.rank if result.stopping and result.stopping.selection else 0


def _has_answers(result: ConditionResult) -> bool:
    return not result.task.samples or any(sample.scores for sample in result.samples.values())


def _pair_with_baseline(
    result: ConditionResult, plain: list[ConditionResult], baselines: list[ConditionResult]
) -> Pairs | None:
    """Pair a condition with its own run's baseline. Other runs' stand in only for the problems that this lacks.

    `plain` has each run's baseline, and `baselines` each of those with the earlier ones of its experiment.
    """
    if result.stopping and not result.stopping.looks:
        return None
    if (own := result.own_baseline) and own.is_baseline:
        is_complete = all(key in own.samples for key in result.samples)
        baselines = [own if is_complete else merged([own, *plain])[0]]
    return best_pairs([pair_conditions(result, baseline) for baseline in baselines if baseline.task.size])


def _primary(
    treated: list[ConditionResult], everything: list[ConditionResult]
) -> tuple[ConditionResult | None, list[notes.Note]]:
    """Find the one comparison that was declared primary before its answers were seen, and note any other."""
    declared = [result for result in treated if result.task.info.is_primary]
    # A run with an intervention usually repeats the plain run's settings, its `primary` among them.
    plain = [result.condition for result in declared if not result.intervention]
    declared = [result for result in declared if not result.intervention or result.condition not in plain]
    late = [result for result in declared if any(_had_its_answers(earlier, result) for earlier in everything)]
    in_time = [result for result in declared if result not in late]
    found = notes.about("late_primary", late) + notes.about("several_primaries", in_time if len(in_time) > 1 else [])
    return in_time[0] if len(in_time) == 1 else None, found


def _had_its_answers(earlier: ConditionResult, result: ConditionResult) -> bool:
    """Tell whether an earlier run, in which it was not yet primary, sent some of a result's requests to its model."""
    if earlier.run.date >= result.run.date or earlier.task.info.is_primary:
        return False
    if (earlier.model, earlier.task_name) != (result.model, result.task_name):
        return False
    if not (earlier.samples and result.samples):
        return earlier.task.problems_id == result.task.problems_id
    seen = {request for sample in earlier.task.samples.values() for request in sample.requests}
    return any(request in seen for sample in result.samples.values() for request in sample.requests)


def _passed_over(members: list[ConditionResult], used: list[ConditionResult]) -> list[ConditionResult]:
    counted = {(result.task_name, run.path) for result in used for run in result.runs}
    # The baseline of a run with an intervention on the filler came along unasked.
    asked_for = [result for result in members if not (result.is_baseline and result.run.intervention)]
    return [result for result in asked_for if (result.task_name, result.run.path) not in counted]


def _notes_on_uncompared(uncompared: list[ConditionResult], baselines: list[ConditionResult]) -> list[notes.Note]:
    by_topic = defaultdict[notes.ResultsTopic, list[ConditionResult]](list)
    for result in uncompared:
        if result.stopping and not result.stopping.looks:
            by_topic["never_tested"].append(result)
        elif any(result.problems & baseline.problems and baseline.run is not result.run for baseline in baselines):
            by_topic["asked_differently"].append(result)
        else:
            by_topic["no_baseline"].append(result)
    return [notes.AboutResults(topic, results) for topic, results in by_topic.items()]
