"""Reads the runs that an inquiry names, and accounts for those that cannot be read."""

import fnmatch
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lm_eval_mless.comparing.study import Untested
from lm_eval_mless.results.discovery import find_runs, run_in_memory
from lm_eval_mless.results.groups import joined
from lm_eval_mless.results.logged import TIMESTAMP
from lm_eval_mless.results.parsing import Skipped, skipping
from lm_eval_mless.results.read_run import Selector
from lm_eval_mless.results.run import Result, Run

Input = Path | Mapping[str, Any]
"""A results folder or file, or what `simple_evaluate` returned."""


def read_inputs(inputs: Sequence[Input], name: str, metric: str | None) -> tuple[list[Run], list[Skipped]]:
    """Read the distinct runs of these inputs, newest first. `name` stands for the file of one that has none."""
    selector = Selector(metric=metric)
    runs, skipped = find_runs([given for given in inputs if isinstance(given, Path)], selector)
    for number, given in enumerate(inputs, 1):
        if not isinstance(given, Path):
            with skipping(Path(f"<{name} {number}>"), skipped, lost_tasks=()):
                runs.append(run_in_memory(given, f"<{name} {number}>", selector, skipped))
    if not runs:
        places = ", ".join(str(given) if isinstance(given, Path) else f"the {name}" for given in inputs)
        reasons = "".join(f"\n  {file.path}: {file.reason}" for file in skipped)
        raise ValueError(
            f"Found no usable results in {places}. Expected the results_*.json files that lm_eval writes under "
            f"--output_path.{reasons}"
        )
    return sorted(runs, key=lambda run: -run.date), skipped


def without_copies(runs: list[Run]) -> tuple[list[Run], list[str]]:
    """Keep the first of each run's copies, which is the most complete, and note the others."""
    distinct = {run.run_id: run for run in reversed(runs)}
    copies = dict.fromkeys(run.path.name for run in runs if distinct[run.run_id] is not run)
    return [run for run in runs if distinct[run.run_id] is run], [
        f"{name} is there twice, and counts once." for name in copies
    ]


def account_for_lost_runs(runs: list[Run], skipped: list[Skipped], wanted: Sequence[str]) -> list[Untested]:
    """Make each task of an unreadable run untested, unless a later run in the same folder has repeated it.

    An earlier run's result of such a task is marked as damaged, so that it cannot stand in.
    """
    untested = []
    for file in skipped:
        if file.lost_tasks is None:
            continue
        reason = f"{file.path.name}: {file.reason}. Restore or delete that run's files, or run it again."
        beside = [(run, result) for run in runs if run.path.parent == file.path.parent for result in run.tasks.values()]
        lost = set(file.lost_tasks) or {"all tasks"}
        for run, result in beside:
            for part in result.parts or [result]:
                if _stamp(run.path) > _stamp(file.path):
                    lost.discard(part.task)
                elif _stamp(run.path) < _stamp(file.path) and (part.task in file.lost_tasks or not file.lost_tasks):
                    part.damage = result.damage = f"A newer run cannot be read. {reason}"
                    lost.discard(part.task if file.lost_tasks else "all tasks")
        untested += [
            Untested(file.path.parent.name, task, reason)
            for task in sorted(lost)
            if not (wanted and file.lost_tasks) or is_among(wanted, task)
        ]
    return untested


def only_wanted(results: list[Result], wanted: Sequence[str]) -> list[Result]:
    """Keep what `--tasks` names, by the name of a task, a group, a subtask or a problem set. It may hold wildcards."""
    kept = []
    for result in results:
        subtasks = {part.subtask: part for part in result.parts if is_among(wanted, *names_of(part))}
        if not wanted or is_among(wanted, *names_of(result)):
            kept.append(result)
        elif subtasks:
            kept.append(joined(result.task, subtasks))
    return kept


def names_of(result: Result) -> list[str]:
    problem_set = result.experiment.problem_set
    return [result.task, result.task_name, result.subtask, result.group, problem_set, f"{problem_set}_mless"]


def refuse_unknown_tasks(results: list[Result], wanted: Sequence[str]) -> None:
    names = [name for result in results for part in [result, *result.parts] for name in names_of(part)]
    if unknown := [pattern for pattern in wanted if not is_among([pattern], *names)]:
        known = ", ".join(dict.fromkeys(result.task for result in results))
        raise ValueError(f"--tasks names {unknown[0]!r}, which no run has. They have: {known}.")


def is_among(patterns: Sequence[str], *names: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _stamp(path: Path) -> str:
    return "".join(TIMESTAMP.findall(path.name)[-1:])
