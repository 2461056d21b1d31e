"""Decides who is set against the baseline under `--baseline`, and what each is called."""

from collections import defaultdict
from dataclasses import dataclass, replace

from lm_eval_mless.comparing.merging import merged
from lm_eval_mless.comparing.naming import name_run, short_names, telling_facts
from lm_eval_mless.comparing.races import drawn_from
from lm_eval_mless.experiment.metric import Metric
from lm_eval_mless.experiment.model import Model
from lm_eval_mless.results.run import Result, Run


@dataclass(frozen=True)
class Entrant:
    """One model in one setup. It has to be compared with the baseline on every task."""

    model: str
    results: dict[str, Result]
    """By task. A group's subtasks stand singly."""


def newest_by_task(results: list[Result]) -> list[Result]:
    """Split groups into their subtasks, and merge the runs of each candidate on each."""
    alike = defaultdict[tuple[object, ...], list[Result]](list)
    raced_by: dict[tuple[Model, str], Result] = {}
    for result in results:
        for name in drawn_from([result]):
            raced_by.setdefault((result.experiment.model, name), result)
    for part in (part for result in results for part in result.parts or [result]):
        candidate = part.candidate
        if part.race and raced_by.get((candidate.model, part.subtask), part).run is not part.run:
            continue  # A newer race takes its place, even if that never reached this subtask.
        # The metric of a damaged result is a guess, and must not keep it from replacing an older one.
        alike[
            candidate.model, candidate.intervention, replace(candidate.protocol, metric=Metric()), part.subtask
        ].append(part)
    return [merged(same) for same in alike.values()]


def entrants_of(results: list[Result], baselines: list[Result]) -> list[Entrant]:
    """Sort merged results into entrants, and name each by what tells it from the others and from the baseline."""
    by_model = defaultdict[Model, list[Result]](list)
    for result in results:
        by_model[result.experiment.model].append(result)
    short = short_names(result.model for result in results + baselines)
    for baseline in baselines:
        name_run(baseline, f"{short[baseline.model]} (baseline)", is_baseline=True)
    entrants = []
    for own in by_model.values():
        model = own[0].model
        for details, of_setup in _setups(own).items():
            for result in of_setup:
                result.model = model + details
                name_run(result, short[model] + (details or _against_its_namesake(of_setup, baselines)), False)
            entrants.append(Entrant(model + details, {result.subtask: result for result in of_setup}))
    entrants.sort(key=lambda entrant: entrant.model)
    for rank, entrant in enumerate(entrants):
        for result in entrant.results.values():
            result.colour_rank = rank
    return entrants


def _setups(results: list[Result]) -> dict[str, list[Result]]:
    """Split one model's results where it ran a task in several ways, as under two system prompts.

    Tasks differ in their token budgets and examples anyway. So only what varies within a task makes a setup.
    """
    by_task = defaultdict[str, list[Result]](list)
    for result in results:
        by_task[result.subtask].append(result)
    varying = {
        name for same in by_task.values() for name in _facts(same[0]) if len({_facts(r)[name] for r in same}) > 1
    }
    setups = defaultdict[tuple[tuple[str, str], ...], list[Result]](list)
    for result in results:
        setups[tuple((name, value) for name, value in _facts(result).items() if name in varying)].append(result)
    # A task to which the varying settings do not apply, as sampling does not to scored choices, counts for all.
    shared = [key for key, own in setups.items() if varying and not any(_generates(result) for result in own)]
    if any(_generates(result) for result in results) and all(
        len(by_task[r.subtask]) == 1 for k in shared for r in setups[k]
    ):
        for_all = [result for key in shared for result in setups.pop(key)]
        for own in setups.values():
            own += [replace(result) for result in for_all]
    told = telling_facts([dict(key) for key in setups])
    return {f" ({', '.join(facts)})" if facts else "": own for facts, own in zip(told, setups.values(), strict=True)}


def _against_its_namesake(results: list[Result], baselines: list[Result]) -> str:
    """Name a run of the baseline's own model by a setting that differs, or else by its folder."""
    namesakes = {one.subtask: one for one in baselines if one.experiment.model == results[0].experiment.model}
    if not namesakes:
        return ""
    pairs = [(_facts(result), _facts(namesakes[result.subtask])) for result in results if result.subtask in namesakes]
    differing = {
        name: ours[name] or f"no {name}" for ours, theirs in pairs for name in ours if ours[name] != theirs[name]
    }
    return f" ({', '.join(differing.values()) or _origin(results[0].run)})"


def _origin(run: Run) -> str:
    """Name a run by its folder. A results file has no telling name, but the server may have said what it served."""
    if not run.folder.endswith(".json"):
        return run.folder
    served = run.identity.observed.get("served model", "").rsplit(" ", 1)[0]
    return served.rsplit("/", 1)[-1] if served not in ("", run.model) else "new"


def _facts(result: Result) -> dict[str, str]:
    facts = {"intervention": result.candidate.intervention} | result.candidate.protocol.facts
    return facts | {"metric": "", "design": ""}


def _generates(result: Result) -> bool:
    return bool(result.experiment.generation)
