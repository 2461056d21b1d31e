"""Makes plans of what releases 0.3.0 and 0.4.0 saved of an `mless-run`.

Those had no plan. Each condition's task held the looks that it took, as `stopping`. Where models were compared, each
model's tasks held a `race`, with the looks that its own answers reached.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from msgspec import Struct

from lm_eval_mless.common.digest import digest
from lm_eval_mless.common.redaction import parsed_arguments
from lm_eval_mless.experiment.plan import (
    LONE_MODEL,
    MEAN,
    STORED,
    Candidate,
    End,
    Plan,
    PlannedComparison,
    PlannedModel,
    PlannedTask,
    Selection,
    model_key,
    task_key,
)
from lm_eval_mless.results.format import Count, TaskInfo
from lm_eval_mless.results.logged import LoggedTask
from lm_eval_mless.results.parsing import typed
from lm_eval_mless.results.run import Result, Run
from lm_eval_mless.statistics.looks import Look
from lm_eval_mless.statistics.margin import Margin

_FORMAT_WITHOUT_PLANS = 3


class _Stopping(Struct):
    looks: tuple[Look, ...]
    reason: End
    most_pairs: Count
    family: Count = 1
    selection: Selection | None = None
    precision: float | None = None
    problems_needed: Count | None = None
    is_second_chance: bool = False


class _Race(Struct):
    id: str
    entrant: str
    entrants: list[str]
    has_baseline: bool
    stopping: _Stopping
    subtasks: list[str]
    overall: tuple[Look, ...] = ()
    untested: dict[str, str] = {}


class _Rounds(Struct):
    stopping: _Stopping | None = None
    race: _Race | None = None


def name_in_its_plan(tasks: list[LoggedTask]) -> str:
    """Give the name that `--models` gave the model of these tasks."""
    return next((race.entrant for task in tasks if (race := _rounds_of(task).race)), LONE_MODEL)


def own_part_of_a_plan(run: Run, tasks: list[tuple[LoggedTask, TaskInfo]]) -> Plan | None:
    """Give the comparisons that one results file tells of, each as far as this model's own answers reach."""
    asked = [(task, info, _rounds_of(task)) for task, info in tasks if info.is_sequential]
    if not asked:
        return None
    races = [old.race for *_, old in asked if old.race]
    stoppings = [old.stopping for *_, old in asked if old.stopping] + [race.stopping for race in races]
    comparisons = {one.sides: one for _, info, old in asked for one in _comparisons(run.name_in_plan, info, old)}
    file, info = asked[0][0].file, asked[0][1]
    flags: dict[str, object] = {
        "model": run.backend,
        "model_args": run.model_args,
        "gen_kwargs": parsed_arguments(run.config.get("gen_kwargs")),
    }
    flags |= {"system_instruction": file.system_instruction, "apply_chat_template": info.chat_template}
    own = PlannedModel(model_key(flags, file.config.torch_seed), runs=(run.date,))
    planned = {name: _task(run, [one for one in asked if one[1].problem_set == name]) for name in _problem_sets(asked)}
    # The results that one experiment has saved, after each load and each larger budget, share all this.
    design = [race.id for race in races] or [str((one.sides, one.looks[:1])) for one in comparisons.values()]
    is_gate = any(race.has_baseline for race in races)
    models = dict.fromkeys([*(races[0].entrants if races else []), *([STORED] if is_gate else [])], PlannedModel())
    return Plan(
        format_version=_FORMAT_WITHOUT_PLANS,
        id=digest(sorted(set(design)), own.key if run.name_in_plan == LONE_MODEL else None),
        models=models | {run.name_in_plan: own},
        tasks=planned,
        comparisons=tuple(comparisons.values()),
        margin=Margin.typed(info.margin, is_given="margin" in info.settings),
        baseline=STORED if is_gate else None,
        precision=next((one.precision / 100 for one in stoppings if one.precision), None),
        untested=races[0].untested if races else {},
        is_second_chance=any(one.is_second_chance for one in stoppings),
        saved=run.date,
    )


def plans_of(runs: list[Run]) -> list[Plan]:
    """List the plans that these runs hold. The parts that earlier releases saved with each model are put together."""
    plans, parts = [], defaultdict[str, list[Run]](list)
    for run in sorted(runs, key=lambda run: -run.date):
        if run.plan and run.plan.format_version > _FORMAT_WITHOUT_PLANS:
            plans.append(run.plan)
        elif run.plan:
            parts[run.plan.id].append(run)
    return plans + [_put_together(same) for same in parts.values()]


def fit_to_carry_on(plan: Plan, stored_baseline: PlannedModel | None) -> Plan:
    """Fit a plan of release 0.4.0 to a new command. That did not name its stored baseline, so it may be the new one's.

    Its means are left out. Their looks counted the pairs of all tasks together, so they start anew.
    """
    if plan.format_version > _FORMAT_WITHOUT_PLANS:
        return plan
    if stored_baseline and STORED in plan.models:
        plan = plan.with_model(STORED, key=stored_baseline.key)
    return replace(plan, comparisons=tuple(one for one in plan.comparisons if one.task != MEAN))


def _rounds_of(task: LoggedTask) -> _Rounds:
    info = (task.config.metadata or {}).get("mless")
    return typed(info, _Rounds, f"{task.name}: ") if isinstance(info, dict) else _Rounds()


def _problem_sets(asked: list[tuple[LoggedTask, TaskInfo, _Rounds]]) -> list[str]:
    return list(dict.fromkeys(info.problem_set for _, info, _ in asked))


def _comparisons(model: str, info: TaskInfo, old: _Rounds) -> Iterator[PlannedComparison]:
    def planned(ours: Candidate, theirs: Candidate, stopping: _Stopping, looks: tuple[Look, ...]) -> PlannedComparison:
        sizes = stopping.most_pairs, stopping.most_pairs, len(looks)
        ending = stopping.reason, stopping.problems_needed, stopping.selection
        is_primary = info.is_primary and ours.model == theirs.model
        return PlannedComparison(ours, theirs, stopping.family, is_primary, looks, *sizes, *ending)

    ours = Candidate(model, info.condition.name, info.problem_set)
    if old.stopping:
        yield planned(ours, replace(ours, condition=info.condition.baseline.name), old.stopping, old.stopping.looks)
    if race := old.race:
        for rival in [STORED] if race.has_baseline else [name for name in race.entrants if name != model]:
            yield planned(ours, replace(ours, model=rival), race.stopping, race.stopping.looks)
            if race.overall:
                mean = replace(ours, task=MEAN)
                yield planned(mean, replace(mean, model=rival), race.stopping, race.overall)


def _task(run: Run, asked: list[tuple[LoggedTask, TaskInfo, _Rounds]]) -> PlannedTask:
    info = asked[0][1]
    results = [one for one in run.tasks.values() if one.experiment.problem_set == info.problem_set]
    results.sort(key=lambda result: not result.condition.is_baseline)
    subtasks = {one.condition.name: [part.subtask for part in one.parts or [one]] for one in results}
    subtasks |= {own.condition.name: old.race.subtasks for _, own, old in asked if old.race}
    rivals = {own.condition.name for _, own, old in asked if old.stopping and old.stopping.selection}
    experiment = next((own.experiment for _, own, _ in asked if own.experiment), None) or results[0].experiment
    return PlannedTask(
        key=task_key(experiment.problems_id, run.config.get("limit"), experiment.examples, info.settings, [*rivals]),
        subtasks=subtasks,
        problems=max(1, *(result.available for result in results)),
        metric=info.metric,
        choosing_pairs=max(map(_pairs_for_choosing, results)),
    )


def _pairs_for_choosing(result: Result) -> int:
    chosen_on = (sample for sample in result.samples.values() if sample.is_for_selection)
    return sum(len({outcome.wording for outcome in sample.outcomes}) for sample in chosen_on)


def _put_together(runs: list[Run]) -> Plan:
    """Join each model's newest part. Two models were tested at the last look that both had reached."""
    parts = {run.name_in_plan: run.plan for run in reversed(runs) if run.plan}
    plan = next(run.plan for run in runs if run.plan)
    for name, part in parts.items():
        dates = tuple(run.date for run in runs if run.name_in_plan == name)
        plan = plan.with_model(name, key=part.models[name].key, runs=dates)
    own = {one.sides: one for part in parts.values() for one in part.comparisons}
    baseline = _baseline_of(plan, runs)

    def reach_of(side: Candidate, rival: Candidate) -> list[PlannedComparison]:
        found = own.get((side, replace(rival, model=STORED) if plan.is_gate else rival))
        return [found] if found else []

    models = [name for name in plan.models if name not in (baseline, STORED)]
    pairs = combinations(models, 2) if baseline is None else [(name, baseline) for name in models]
    contested = dict.fromkeys((one.candidate.condition, one.task) for one in own.values() if one.is_of_models)
    comparisons = [one for one in own.values() if not one.is_of_models]
    for ours, theirs in ([Candidate(name, *place) for name in pair] for pair in pairs for place in contested):
        reaches = reach_of(ours, theirs) + reach_of(theirs, ours)
        if len(reaches) == 1 + (theirs.model != STORED):
            comparisons.append(replace(min(reaches, key=lambda one: one.taken), candidate=ours, baseline=theirs))
        else:  # A model has left no results.
            comparisons.append(PlannedComparison(ours, theirs, family=1))
    kept = {name: model for name, model in plan.models.items() if name != STORED or baseline == STORED}
    return replace(plan, models=kept, comparisons=tuple(comparisons), baseline=baseline)


def _baseline_of(plan: Plan, runs: list[Run]) -> str | None:
    """Tell whether a gate's baseline was stored, or its first model. Only the number that shared the 5% shows it."""
    if not plan.is_gate:
        return None
    models = [name for name in plan.models if name != STORED]
    tasks = {result.group for run in runs for result in run.tasks.values()}
    return models[0] if plan.comparisons[0].family == (len(models) - 1) * len(tasks) else STORED
