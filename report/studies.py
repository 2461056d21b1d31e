"""Sorts runs into studies (one model, one protocol, one set of problems), and studies into rankings."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from lm_eval_mless.digest import digest
from lm_eval_mless.records.run import Run

from . import identity
from .comparisons import Comparison, choose_baseline, compare_all
from .entries import Entry, Measured, Problem


@dataclass(eq=False)
class Study:
    model: str
    protocol: identity.Facts
    baseline: Measured | None
    comparisons: list[Comparison]
    uncompared: list[Measured]
    """Conditions for which no baseline was found."""
    notes: list[str]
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
    def problem_set(self) -> str:
        return self.entries[0].leaf.problem_set


@dataclass(frozen=True)
class Ranking:
    """Studies that may stand in one table, the best baseline first."""

    facts: identity.Facts
    studies: list[Study]


def build_rankings(runs: list[Run]) -> list[Ranking]:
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
        _build_study(model, protocol, same_problems)
        for (model, protocol, _), entries in sorted(groups.items())
        for same_problems in _split_by_problems(entries)
    ]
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


def _build_study(model: str, protocol: identity.Facts, entries: list[Entry]) -> Study:
    baselines = [entry for entry in entries if entry.is_baseline]
    newest = {(e.condition, e.arm_settings): e for e in reversed(entries) if not e.is_baseline}
    treated = sorted(newest.values(), key=lambda entry: entry.order)
    for entry in entries:
        entry.names_arm_settings = len({other.arm_settings for other in treated} - {""}) > 1

    chosen = {entry: choose_baseline(entry, baselines) for entry in treated}
    comparisons = compare_all([(entry, baseline) for entry, baseline in chosen.items() if baseline])
    used = [baseline for baseline in baselines if baseline in chosen.values()] or baselines[:1]
    main = max(used, key=lambda baseline: baseline.leaf.size, default=None)
    uncompared = [entry.measure() for entry, baseline in chosen.items() if not baseline]

    notes = []
    replaced = defaultdict[Path, list[str]](list)
    for entry in entries:
        if entry not in treated and entry not in used:
            replaced[entry.run.path].append(entry.label)
    for path, labels in replaced.items():
        notes.append(
            f"Rerun: the newest run of a condition counts, so {path.name} is not used for {', '.join(labels)}."
        )
    for c in comparisons:
        if c.ids and main and (c.treated.n != main.leaf.size or c.baseline.entry is not main):
            notes.append(
                f"{c.entry.label} is paired on the {c.treated.n} problems it shares with the baseline in "
                f"{c.baseline.entry.run.path.name}, which scores {c.baseline.accuracy.value:.1%} on them."
            )
    if unpaired := [c.entry.label for c in comparisons if not c.ids]:
        notes.append(f"Unpaired intervals for {', '.join(unpaired)}: pairing needs the files of --log_samples.")
    if uncompared:
        alone = ", ".join(measured.entry.label for measured in uncompared)
        notes.append(f"No baseline for {alone}: run the same model, problems and settings without ARM or filler.")
    for checkpoint in sorted(filter(None, {_other_checkpoint(entry.run) for entry in (*treated, *used)})):
        notes.append(f"Attention and mechanism are those of {checkpoint}, which mless-probe was told to load.")
    return Study(model, protocol, main.measure() if main else None, comparisons, uncompared, notes)


def _other_checkpoint(run: Run) -> str:
    """What was probed, if that is not the model which the results name."""
    probed = run.record.manifest.checkpoint if run.record else ""
    return identity.without_credentials(probed) if probed != run.model else ""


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
        table.sort(key=lambda study: -study.baseline.accuracy.value if study.baseline else 1)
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
                study.title += f" [table {number}]"
