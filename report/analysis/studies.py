"""Sorts runs into studies (one model, one protocol, one set of problems), and studies into rankings."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from lm_eval_mless.digest import digest
from lm_eval_mless.records.run import Run

from . import identity
from .comparisons import Comparison, choose_baseline, compare_all
from .notes import Note, OlderGrader, SeveralPrimaries, pairing_notes
from .results import ConditionResult, Measured, Problem


@dataclass(eq=False)
class Study:
    model: str
    protocol: identity.Facts
    baseline: Measured | None
    comparisons: list[Comparison]
    uncompared: list[Measured]
    """Conditions for which no baseline was found."""
    notes: list[Note]
    margin: float | None
    """In points, where the report overrides the runs' own."""
    title: str = ""
    """Short, and unique in the report."""

    @property
    def measured(self) -> list[Measured]:
        return [*filter(None, [self.baseline]), *(c.treated for c in self.comparisons), *self.uncompared]

    @property
    def results(self) -> list[ConditionResult]:
        return [measured.result for measured in self.measured]

    @property
    def runs(self) -> list[Run]:
        results = [*self.results, *(comparison.baseline.result for comparison in self.comparisons)]
        return list({result.run.path: result.run for result in results}.values())

    @property
    def is_share(self) -> bool:
        return all(result.is_share for result in self.results)

    @property
    def problem_set(self) -> str:
        return self.results[0].task.problem_set


@dataclass(frozen=True)
class Ranking:
    """Studies that may stand in one table, the best baseline first."""

    facts: identity.Facts
    studies: list[Study]


def build_rankings(runs: list[Run], margin: float | None) -> list[Ranking]:
    """`runs` come newest first."""
    runs = list({run.run_id: run for run in reversed(runs)}.values())  # A copied folder is not a rerun.
    runs.sort(key=lambda run: -run.date)
    texts = sorted({task.condition.text for run in runs for task in run.tasks.values()} - {""})
    groups = defaultdict[tuple[str, identity.Facts, str], list[ConditionResult]](list)
    for run, model in zip(runs, identity.model_names(runs), strict=True):
        for task in run.tasks.values():
            rank = texts.index(task.condition.text) if task.condition.text else 0
            groups[model, identity.protocol(run, task), task.problem_set].append(
                ConditionResult(run, task, text_rank=rank)
            )
    studies = [
        _build_study(model, protocol, same_problems, margin)
        for (model, protocol, _), results in sorted(groups.items())
        for same_problems in _split_by_problems(results)
    ]
    _note_older_graders(studies)
    rankings = _rank(studies)
    _give_titles(rankings)
    return rankings


def _split_by_problems(results: list[ConditionResult]) -> list[list[ConditionResult]]:
    """A file that holds a part of another's problems joins it; files that merely overlap stay apart."""
    by_file = defaultdict[str, list[ConditionResult]](list)
    for result in results:
        by_file[result.task.problems_id].append(result)
    files = [(frozenset[Problem]().union(*(e.problems for e in same)), same) for same in by_file.values()]
    joined: list[tuple[frozenset[Problem], list[ConditionResult]]] = []
    for problems, same in sorted(files, key=lambda file: -len(file[0])):
        larger = next((members for whole, members in joined if problems and problems <= whole), None)
        if larger is None:
            joined.append((problems, same))
        else:
            larger.extend(same)
    return [sorted(members, key=lambda result: -result.run.date) for _, members in joined]


def _build_study(model: str, protocol: identity.Facts, results: list[ConditionResult], margin: float | None) -> Study:
    baselines = [result for result in results if result.is_baseline]
    newest = {result.task_name: result for result in reversed(results) if not result.is_baseline}
    treated = sorted(newest.values(), key=lambda result: result.order)
    for result in results:
        alike = {other.intervention for other in treated if type(other.intervention) is type(result.intervention)}
        result.names_settings = len(alike) > 1

    declared = [result for result in treated if result.task.info.is_primary]
    # A run with an intervention usually repeats the plain run's settings, its `primary` among them.
    plain = [result.condition for result in declared if not result.intervention]
    primaries = [result for result in declared if not result.intervention or result.condition not in plain]
    chosen = {result: choose_baseline(result, baselines) for result in treated}
    pairs = [(result, baseline) for result, baseline in chosen.items() if baseline]
    comparisons = compare_all(pairs, margin, primaries[0] if len(primaries) == 1 else None)

    used = [baseline for baseline in baselines if baseline in chosen.values()] or baselines[:1]
    main = max(used, key=lambda baseline: baseline.task.size, default=None)
    notes = list(pairing_notes(results, [*treated, *used], main, comparisons))
    if len(primaries) > 1:
        notes.append(SeveralPrimaries(primaries))
    uncompared = [result.measure() for result, baseline in chosen.items() if not baseline]
    return Study(model, protocol, main.measure() if main else None, comparisons, uncompared, notes, margin)


def _note_older_graders(studies: list[Study]) -> None:
    versions = {study: study.results[0].task.info.grader_version for study in studies}
    for study, version in versions.items():
        if 0 < version < max(versions.values()):
            study.notes.append(OlderGrader(version))


def _rank(studies: list[Study]) -> list[Ranking]:
    firsts = [study.results[0] for study in studies]
    # Without samples, the file and the count are all that is known of a run's problems.
    known = {(e.task.problems_id, e.task.size): e.problems for e in firsts if e.problems}
    tables = defaultdict[identity.Facts, list[Study]](list)
    for study, result in zip(studies, firsts, strict=True):
        source = result.task.problems_id, result.task.size
        problems = digest(sorted(result.problems or known.get(source, frozenset())) or source, length=8)
        described = f"{study.problem_set}, {result.task.size} problems (set {problems})"
        tables[("problems", described), *study.protocol].append(study)
    for table in tables.values():
        better = 1 if table[0].results[0].metric.higher_is_better else -1
        table.sort(key=lambda study: -better * study.baseline.accuracy.value if study.baseline else math.inf)
    ordered = sorted(tables.items(), key=lambda table: (-len(table[1]), -table[1][0].measured[0].n, table[0]))
    return [Ranking(facts, table) for facts, table in ordered]


def _give_titles(rankings: list[Ranking]) -> None:
    models = {study.model for ranking in rankings for study in ranking.studies}
    short = {model: re.sub(r"[^\s@]*/", "", model) for model in models}
    for number, ranking in enumerate(rankings, 1):
        for study in ranking.studies:
            is_clear = list(short.values()).count(short[study.model]) == 1
            study.title = short[study.model] if is_clear else study.model
            if sum(other.model == study.model for table in rankings for other in table.studies) > 1:
                study.title += f" [leaderboard {number}]"
