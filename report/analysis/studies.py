"""Sorts runs into studies (one model, one protocol, one set of problems), and studies into rankings."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from lm_eval_mless.digest import digest
from lm_eval_mless.records.run import Run

from . import identity
from .comparisons import Comparison, choose_baseline, compare_all
from .entries import Entry, Measured, Problem
from .notes import Note, OlderGrader, SeveralPrimaries, pairing_notes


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
    def entries(self) -> list[Entry]:
        return [measured.entry for measured in self.measured]

    @property
    def runs(self) -> list[Run]:
        entries = [*self.entries, *(comparison.baseline.entry for comparison in self.comparisons)]
        return list({entry.run.path: entry.run for entry in entries}.values())

    @property
    def is_share(self) -> bool:
        return all(entry.is_share for entry in self.entries)

    @property
    def problem_set(self) -> str:
        return self.entries[0].leaf.problem_set


@dataclass(frozen=True)
class Ranking:
    """Studies that may stand in one table, the best baseline first."""

    facts: identity.Facts
    studies: list[Study]


def build_rankings(runs: list[Run], margin: float | None) -> list[Ranking]:
    """`runs` come newest first."""
    runs = list({run.run_id: run for run in reversed(runs)}.values())  # A copied folder is not a rerun.
    runs.sort(key=lambda run: -run.date)
    texts = sorted({leaf.condition.text for run in runs for leaf in run.leaves.values()} - {""})
    groups = defaultdict[tuple[str, identity.Facts, str], list[Entry]](list)
    for run, model in zip(runs, identity.model_names(runs), strict=True):
        for leaf in run.leaves.values():
            rank = texts.index(leaf.condition.text) if leaf.condition.text else 0
            groups[model, identity.protocol(run, leaf), leaf.problem_set].append(Entry(run, leaf, text_rank=rank))
    studies = [
        _build_study(model, protocol, same_problems, margin)
        for (model, protocol, _), entries in sorted(groups.items())
        for same_problems in _split_by_problems(entries)
    ]
    _note_older_graders(studies)
    rankings = _rank(studies)
    _give_titles(rankings)
    return rankings


def _split_by_problems(entries: list[Entry]) -> list[list[Entry]]:
    """A file that holds a part of another's problems joins it; files that merely overlap stay apart."""
    by_file = defaultdict[str, list[Entry]](list)
    for entry in entries:
        by_file[entry.leaf.problems_id].append(entry)
    files = [(frozenset[Problem]().union(*(e.problems for e in same)), same) for same in by_file.values()]
    joined: list[tuple[frozenset[Problem], list[Entry]]] = []
    for problems, same in sorted(files, key=lambda file: -len(file[0])):
        larger = next((members for whole, members in joined if problems and problems <= whole), None)
        if larger is None:
            joined.append((problems, same))
        else:
            larger.extend(same)
    return [sorted(members, key=lambda entry: -entry.run.date) for _, members in joined]


def _build_study(model: str, protocol: identity.Facts, entries: list[Entry], margin: float | None) -> Study:
    baselines = [entry for entry in entries if entry.is_baseline]
    newest = {entry.task: entry for entry in reversed(entries) if not entry.is_baseline}
    treated = sorted(newest.values(), key=lambda entry: entry.order)
    for entry in entries:
        alike = {other.intervention for other in treated if type(other.intervention) is type(entry.intervention)}
        entry.names_settings = len(alike) > 1

    declared = [entry for entry in treated if entry.leaf.info.is_primary]
    # A run with an intervention usually repeats the plain run's settings, its `primary` among them.
    plain = [entry.condition for entry in declared if not entry.intervention]
    primaries = [entry for entry in declared if not entry.intervention or entry.condition not in plain]
    chosen = {entry: choose_baseline(entry, baselines) for entry in treated}
    pairs = [(entry, baseline) for entry, baseline in chosen.items() if baseline]
    comparisons = compare_all(pairs, margin, primaries[0] if len(primaries) == 1 else None)

    used = [baseline for baseline in baselines if baseline in chosen.values()] or baselines[:1]
    main = max(used, key=lambda baseline: baseline.leaf.size, default=None)
    notes = list(pairing_notes(entries, [*treated, *used], main, comparisons))
    if len(primaries) > 1:
        notes.append(SeveralPrimaries(primaries))
    uncompared = [entry.measure() for entry, baseline in chosen.items() if not baseline]
    return Study(model, protocol, main.measure() if main else None, comparisons, uncompared, notes, margin)


def _note_older_graders(studies: list[Study]) -> None:
    versions = {study: study.entries[0].leaf.info.grader_version for study in studies}
    for study, version in versions.items():
        if 0 < version < max(versions.values()):
            study.notes.append(OlderGrader(version))


def _rank(studies: list[Study]) -> list[Ranking]:
    firsts = [study.entries[0] for study in studies]
    # Without samples, the file and the count are all that is known of a run's problems.
    known = {(e.leaf.problems_id, e.leaf.size): e.problems for e in firsts if e.problems}
    tables = defaultdict[identity.Facts, list[Study]](list)
    for study, entry in zip(studies, firsts, strict=True):
        source = entry.leaf.problems_id, entry.leaf.size
        problems = digest(sorted(entry.problems or known.get(source, frozenset())) or source, length=8)
        described = f"{study.problem_set}, {entry.leaf.size} problems (set {problems})"
        tables[("problems", described), *study.protocol].append(study)
    for table in tables.values():
        better = 1 if table[0].entries[0].metric.higher_is_better else -1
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
