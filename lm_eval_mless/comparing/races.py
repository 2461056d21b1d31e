"""Accounts for what `mless-run` set out to ask when it compared models, which is more than it did ask."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lm_eval_mless.comparing.study import Untested
from lm_eval_mless.results.run import Result


def drawn_from(results: Iterable[Result]) -> dict[str, str]:
    """Give each subtask that these results' races drew from, with its group. A short race need not reach them all."""
    return {name: result.group_name for result in results if result.race for name in result.race.subtasks}


def never_asked(results: list[Result]) -> list[Untested]:
    """List the tasks that each model's newest race was given, but could not ask for want of a baseline."""
    newest = {result.model: result.race for result in reversed(results) if result.race}
    return [Untested(model, task, reason) for model, race in newest.items() for task, reason in race.untested.items()]


def missing_entrants(results: list[Result], inputs: Sequence[object]) -> list[Untested]:
    """Find the models of a race that have no results. `results` come newest first.

    A user who names one model's folder or file has left the others out on purpose.
    """
    folders = {given.resolve() for given in inputs if isinstance(given, Path)}
    newest = {(one.race.entrant, one.subtask): one for one in reversed(results) if one.race}
    missing = (
        (entrant, task)
        for (_, task), result in newest.items()
        if result.race and folders & set(_own_folder(result).parents)
        for entrant in result.race.entrants
        if (entrant, task) not in newest
    )
    reason = "mless-run was to ask this model too, but it failed or was interrupted. Run the same command again."
    return [Untested(entrant, task, reason) for entrant, task in dict.fromkeys(missing)]


def _own_folder(result: Result) -> Path:
    """An entry of `models:` has a folder of its name, around the one that lm-eval names after the checkpoint."""
    folder = result.run.path.resolve().parent
    return folder.parent if result.race and folder.parent.name == result.race.entrant else folder
