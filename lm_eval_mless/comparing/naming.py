"""Decides which results are of one model, and names each by what tells it from the others."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import combinations

from lm_eval_mless.comparing.merging import answer_differently
from lm_eval_mless.experiment import names
from lm_eval_mless.experiment.conditions import DEFAULT_LENGTH, KINDS, POSITIONS
from lm_eval_mless.experiment.model import Model
from lm_eval_mless.results.run import Result

_PARTS_OF_A_NAME = ("subfolder", "gguf_file", "peft", "delta", "lora_local_path")
_SHOWN_BY_VALUE_ALONE = ("backend", "dtype", "served model", "folder")
_HASHES = ("commit", "adapter commit", "weights", "checkpoint files")


def identify_models(results: list[Result], candidates_of_runs: list[Result]) -> None:
    """Give the results of one model one `Model`, with all that any of their runs observed, and one name.

    `candidates_of_runs` are those that `--baseline` compares.
    """
    known: list[Model] = []
    by_model = defaultdict[int, list[Result]](list)
    for result in results:
        model = result.experiment.model
        number = next((n for n, other in enumerate(known) if not model.differences_from(other)), len(known))
        known[number : number + 1] = [known[number].observing(model.observed) if number < len(known) else model]
        by_model[number].append(result)
    models: dict[Result, Model] = {}
    for number, same in by_model.items():
        rivals = [result for result in same if result in candidates_of_runs] if candidates_of_runs else same
        folders = _folders_that_tell_apart(rivals, known[number], is_of_runs=bool(candidates_of_runs))
        for result in same:
            settings = {"folder": folders[result]} if result in folders else {}
            models[result] = replace(known[number], settings=known[number].settings | settings)
    model_names = _model_names(list(dict.fromkeys(models.values())))
    for result, model in models.items():
        for part in (result, *result.parts):
            part.experiment, part.model = replace(part.experiment, model=model), model_names[model]


def _folders_that_tell_apart(results: list[Result], model: Model, is_of_runs: bool) -> dict[Result, str]:
    """Find results that only their folders show to be of different models, as where a server calls each `default`."""
    has_several_inputs = len({result.run.input for result in results}) > 1
    may_be_others = not model.has_known_weights and (is_of_runs or has_several_inputs or "base_url" in model.settings)
    parts = [part for result in results for part in result.parts or [result]]
    by_task = defaultdict[tuple[object, ...], list[Result]](list)
    for part in parts:
        by_task[part.task, part.candidate, part.run.seeds].append(part)
    conflicts = (
        one.run.folder != other.run.folder and (one.damage or other.damage or answer_differently(one, other))
        for same in by_task.values()
        for one, other in combinations(same, 2)
    )
    if may_be_others and any(conflicts):
        return {result: result.run.folder for result in results}
    return {result: result.run.input for result in results} if is_of_runs and has_several_inputs else {}


def name_conditions(results: list[Result]) -> None:
    """Name each result by its condition and its intervention."""
    plain_names = names.plain_names(result.condition for result in results)
    own_texts = sorted({result.condition.text or result.condition.template_name for result in results} - {""})
    settings = defaultdict[tuple[Model, type], set[object]](set)
    for result in results:
        settings[result.experiment.model, type(result.intervention)].add(result.intervention)
    for result in results:
        condition, applied = result.condition, result.intervention
        name, label = plain_names[condition], condition.label
        if applied and applied.acts_on_filler:
            name = f"{name} hidden in {re.sub('-$', ' and up', applied.settings)}"
            label = f"{label} + {applied.title} ({applied.settings})"
        elif applied:
            has_rivals = len(settings[result.experiment.model, type(applied)]) > 1
            title = f"{applied.title} ({applied.settings})" if has_rivals else applied.title
            name = title if condition.is_baseline else f"{name} with {title}"
            label = f"w/ {title}" if condition.is_baseline else f"{label} + {title}"
        result.name, result.label, result.is_baseline = name, label, result.candidate.is_plain
        result.action = f"using {name}" if condition.is_baseline else names.action(condition, name)
        own_text = condition.text or condition.template_name
        result.colour_rank = own_texts.index(own_text) if own_text else 0


def name_run(result: Result, name: str, is_baseline: bool) -> None:
    """Name a result as a whole run, which is what `--baseline` compares."""
    result.name = result.action = result.label = name
    result.is_whole_run, result.is_baseline = True, is_baseline


def short_names(models: Iterable[str]) -> dict[str, str]:
    """Drop each name's organisation or folder, unless two would then be the same."""
    short = {model: re.sub(r"^[^\s@]*/|(?<= \+ )[^\s@]*/", "", model) for model in models}
    return {model: name if list(short.values()).count(name) == 1 else model for model, name in short.items()}


def model_facts(model: Model) -> dict[str, str]:
    """Each fact of a model by its name, as a reader would put it."""
    facts = {"model": _plain_name(model)}
    for name, value in model.facts.items():
        if name in _HASHES:
            facts[name] = f"{name} {value[:7]}"
        elif name not in ("model", "revision", *_PARTS_OF_A_NAME):
            facts[name] = value if name in _SHOWN_BY_VALUE_ALONE else f"{name}={value}"
    return facts


def telling_facts(rivals: list[Mapping[str, str]]) -> list[list[str]]:
    """For each of these, list the facts that tell it from the others. A fact is named only where it is still needed."""
    telling: list[list[str]] = [[] for _ in rivals]
    for name in sorted(dict.fromkeys(name for facts in rivals for name in facts), key=lambda name: name in _HASHES):
        values = defaultdict[tuple[str, ...], set[str]](set)
        for told, facts in zip(telling, rivals, strict=True):
            values[tuple(told)].add(facts.get(name, ""))
        for told, facts in zip(telling, rivals, strict=True):
            if len(values[tuple(told)]) > 1 and facts.get(name):
                told.append(facts[name])
    return telling


def reading_order(result: Result) -> tuple[object, ...]:
    """A key that sorts the conditions of one model."""
    condition, applied = result.condition, result.intervention
    kind = KINDS.index(condition.kind), condition.template_name, condition.text
    place = POSITIONS.index(condition.position), condition.length, condition.seed
    return (applied.name, applied.settings) if applied else (), kind, place


def featured(results: list[Result]) -> list[Result]:
    """Choose, of each filler and of each intervention alone, the result that is nearest to the default settings."""

    def distance_from_default(result: Result) -> tuple[int, int, float]:
        condition = result.condition
        return POSITIONS.index(condition.position), abs(condition.length - DEFAULT_LENGTH), -result.run.date

    nearest: dict[tuple[str, ...], Result] = {}
    for result in sorted(results, key=distance_from_default):
        condition, applied = result.condition, result.intervention
        if result.is_whole_run:
            nearest[result.name,] = result
        elif condition.is_baseline or not applied:
            filler = condition.kind, condition.template_name or condition.text
            nearest.setdefault((*filler, applied.name if applied else ""), result)
    return sorted(nearest.values(), key=reading_order)


def _model_names(models: list[Model]) -> dict[Model, str]:
    found = {}
    for name in {_plain_name(model) for model in models}:
        namesakes = [model for model in models if _plain_name(model) == name]
        for model, told in zip(namesakes, telling_facts(list(map(model_facts, namesakes))), strict=True):
            found[model] = f"{name} ({', '.join(told)})" if told else name
    return found


def _plain_name(model: Model) -> str:
    revision = f"@{model.settings['revision']}" if "revision" in model.settings else ""
    return " + ".join(
        [model.name + revision, *(model.settings[key] for key in _PARTS_OF_A_NAME if key in model.settings)]
    )
