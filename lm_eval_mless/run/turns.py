"""Connects a race with the models: it lays out the courses, and asks the model that is loaded what the race wants."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from lm_eval_mless.common.digest import digest
from lm_eval_mless.comparing.comparison import criteria_of
from lm_eval_mless.experiment.model import Model
from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.harness.groups import ExperimentGroup
from lm_eval_mless.results import format as records
from lm_eval_mless.run.asking import chosen_problems
from lm_eval_mless.run.conditions import ConditionTests
from lm_eval_mless.run.display import Display
from lm_eval_mless.run.experiment import ExperimentRun, most_wordings
from lm_eval_mless.run.options import Options, UnfitCommand
from lm_eval_mless.run.race import Course, Division, Race, looks_of
from lm_eval_mless.run.rematches import EarlierRaces
from lm_eval_mless.run.scores import PLAIN
from lm_eval_mless.run.stored import StoredAnswers, StoredRun, scores_by_wording
from lm_eval_mless.statistics.looks import pairs_that_settle, plan_looks

STORED = "the stored baseline"


@dataclass(frozen=True)
class _Lane:
    """Where the loaded model runs a course."""

    run: ExperimentRun
    condition: str
    stored: dict[int, StoredAnswers]
    """By the number of each source, what a stored baseline has of it."""

    @property
    def name(self) -> str:
        task, problem_set = self.run.asker.tasks[self.condition][0], self.run.group.problem_set
        return problem_set if self.condition == PLAIN else task.condition.task_name(problem_set)

    @property
    def subtasks(self) -> list[str]:
        drawn_from = {number for number, _ in self.run.asker.problems}
        return [
            task.subtask for number, task in enumerate(self.run.asker.tasks[self.condition]) if number in drawn_from
        ]


@dataclass
class Turns:
    """A race as it is run on real models. It outlives each of them."""

    race: Race
    options: Options
    display: Display
    stored: StoredRun | None = None
    untested: dict[str, str] = field(default_factory=dict)
    """The tasks of which the stored baseline has no answers, with the reasons."""
    subtasks: list[str] = field(default_factory=list)
    _problems: dict[str, str] = field(default_factory=dict)
    """By course, a hash of its problems in their order."""
    _served: dict[tuple[str, str], str] = field(default_factory=dict)
    """By a server's address and what it says that it serves, the name under which that was first asked."""

    def take(
        self, model: str, groups: list[ExperimentGroup], call: LmEvalCall, options: dict[str, Any]
    ) -> list[ExperimentRun]:
        """Ask the loaded model until the race wants nothing more of it for now. `options` are those of `evaluate`."""
        lanes = {lane.name: lane for group in groups for lane in self._lanes(group, call, options)}
        runs = list(dict.fromkeys(lane.run for lane in lanes.values()))
        if is_first := not self.race.courses:
            self.race.courses = {name: self._course(lane, len(runs), len(lanes)) for name, lane in lanes.items()}
            self.subtasks = [name for lane in lanes.values() for name in lane.subtasks]
        for name, lane in lanes.items():
            if self._problems.setdefault(name, problems := _problems_hash(lane.run)) != problems:
                raise ValueError(f"It would be asked other problems of {name} than the models before it.")
        for run in runs[:1]:
            self._refuse_an_alias(run.evaluation.experiment.model)
        if is_first:
            self.display.race_plan(self.race, [run.asker for run in runs], shows_prompts=self.options.dry_run)
        if self.options.dry_run:
            return []
        for run in runs:
            run.asker.prepare(show_progress=self.display.is_terminal)
            if self.race.baseline is None and len(run.asker.tasks) > 1:
                self._test_conditions(run, self.race.courses[run.group.problem_set])
        self._run(model, lanes)
        for name, lane in lanes.items():
            course = self.race.courses[name]
            lane.run.keep(lane.condition, course.counts(course.taken[model]), race=self._record(model, course, lane))
        return runs

    def _refuse_an_alias(self, model: Model) -> None:
        """llama.cpp's server answers to any name, so a model could pass a gate against itself."""
        if served := model.observed.get("served model"):
            first = self._served.setdefault((model.settings.get("base_url", ""), served), model.name)
            if first != model.name:
                raise ValueError(
                    f"The server has one model behind the names {first} and {model.name}. Give each its own "
                    "`base_url`, under `models:` in a --config file."
                )

    def _lanes(self, group: ExperimentGroup, call: LmEvalCall, options: dict[str, Any]) -> list[_Lane]:
        """Against a baseline every condition is a course. In a ranking, only the plain prompt is."""
        indices = chosen_problems(group, call, options["limit"])
        if self.stored:
            return self._lanes_against_stored(self.stored, group, call, options, indices)
        wordings = most_wordings(group, sum(map(len, indices)), self.options.precision)
        run = ExperimentRun(group, call, options, indices, wordings)
        return [_Lane(run, name, {}) for name in run.asker.tasks if name == PLAIN or self.race.baseline is not None]

    def _lanes_against_stored(
        self,
        stored: StoredRun,
        group: ExperimentGroup,
        call: LmEvalCall,
        options: dict[str, Any],
        indices: list[list[int]],
    ) -> list[_Lane]:
        found = defaultdict[str, dict[int, StoredAnswers]](dict)
        for task in group.get_all_tasks():
            number = group.sources.index(task.source)
            try:
                answers = stored.answers_to(task, indices[number])
                found[PLAIN if task.condition.is_baseline else task.condition.name][number] = answers
            except LookupError as reason:
                self.untested[task.subtask] = str(reason)
        each = [{(number, index) for number, one in own.items() for index in one.samples} for own in found.values()]
        if not (shared := set.intersection(*each) if each else set()):
            return []
        experiment = next(iter(next(iter(found.values())).values())).result.experiment
        if not experiment.design.is_sequential:  # Few-shot examples are drawn in turn, for just the problems of a run.
            indices = [[index for index in own if (number, index) in shared] for number, own in enumerate(indices)]
        run = ExperimentRun(group, call, options, indices, experiment.wordings, only=shared)
        return [_Lane(run, name, answers) for name, answers in found.items()]

    def _course(self, lane: _Lane, experiments: int, courses: int) -> Course:
        asker, settings = lane.run.asker, lane.run.group.settings
        wordings, scores = asker.tasks[lane.condition][0].wordings, {}
        if lane.stored:
            scores[STORED] = scores_by_wording([lane.stored[number].samples[index] for number, index in asker.problems])
            wordings = min(wordings, scores[STORED].shape[1])
        precision = self.options.precision and self.options.precision / 100
        wanted = min(len(asker.problems) * wordings, pairs_that_settle(settings.margin / 100, precision))
        planned = plan_looks(wanted, self.race.family(courses))
        # The looks do not depend on the budget, so a larger one carries the same test on.
        cost_of_a_pair = len(self.race.entrants) * experiments * len(asker.tasks) * settings.repeats
        reachable = sum(look.pairs * cost_of_a_pair <= (self.options.budget or math.inf) for look in planned)
        if not reachable:
            least = planned[0].pairs * cost_of_a_pair
            raise UnfitCommand(
                f"--budget {self.options.budget} is too small to compare anything: this run needs at least {least}."
            )
        criteria = criteria_of(lane.run.evaluation.experiment, is_gate=self.race.baseline is not None)
        return Course(
            lane.name, len(asker.problems), planned, reachable, criteria, scores, dict.fromkeys(scores, reachable)
        )

    def _test_conditions(self, run: ExperimentRun, course: Course) -> None:
        """Settle the model's own conditions. A later load finds their answers stored, and need not tell of them."""
        most = course.planned[course.reachable - 1].pairs * len(run.asker.tasks) * run.table.repeats
        tests = ConditionTests(run, self.options, most if course.reachable < len(course.planned) else None)
        display = self.display.silenced() if self.race.lap else self.display
        display.plan(run.asker, tests.plan, shows_prompts=False)
        tests.settle(display)

    def _run(self, model: str, lanes: dict[str, _Lane]) -> None:
        race = self.race
        for name, lane in lanes.items():
            self._ask(model, race.courses[name], lane, max(1, race.courses[name].taken.get(model, 0)))

        def has_answers_beyond(division: Division) -> bool:
            """Tell whether the tests of its conditions have asked the plain prompt past the model's last look."""
            return any(
                lanes[one.name].run.kept[PLAIN].sum() > one.counts(one.taken.get(model, 0)).sum()
                for one in division
                if one.taken.get(model, 0) < one.reachable
            )

        while due := [one for one in race.divisions if one in race.due(model) or has_answers_beyond(one)]:
            for division in due:
                for course in division:
                    self._ask(model, course, lanes[course.name], looks_of(model, division) + 1)
                race.take_look(model, division)
                self.display.standings(race, model, division)

    def _ask(self, model: str, course: Course, lane: _Lane, looks: int) -> None:
        """Ask up to a look. To keep a GPU busy it may ask ahead, which changes no decision."""
        table, condition = lane.run.table, lane.condition
        if table.cost_of({condition: course.counts(looks)}):
            least = lane.run.asker.least_round
            while looks < course.reachable and table.cost_of({condition: course.counts(looks)}) < least:
                looks += 1
            table.reach({condition: course.counts(looks)})
        course.scores[model] = table.scores[condition].mean(2)

    def _is_second_chance(self, model: str, course: Course, lane: _Lane) -> bool:
        """Note against whom the model has now been tested, and tell whether an earlier run tested that otherwise."""
        call, experiment = lane.run.evaluation.call, lane.run.evaluation.experiment
        assert call.results_folder
        # A stored baseline goes by its path.
        stored = {STORED: str(self.stored.path.resolve())} if self.stored else {}
        names = {rival: stored.get(rival, rival) for rival in self.race.rivals(model)}
        design = digest(self._problems[course.name], course.planned, experiment.metric.name, course.criteria.margin)
        earlier = EarlierRaces(call.results_folder, experiment.id)
        if lane.run.asker.model.rank == 0:
            earlier.add(course.name, [names[rival] for rival in names if rival in course.taken], design)
        return earlier.had_another_design(course.name, names.values(), design)

    def _record(self, model: str, course: Course, lane: _Lane) -> records.Race:
        race, is_second_chance = self.race, self._is_second_chance(model, course, lane)
        return records.Race(
            id=digest(race.entrants, race.baseline, self._problems[course.name], course.planned),
            entrant=model,
            entrants=race.entrants,
            has_baseline=race.baseline is not None,
            stopping=replace(race.stopping(model, course), is_second_chance=is_second_chance),
            subtasks=lane.subtasks,
            overall=race.overall_looks(model, course),
            untested=self.untested,
        )


def _problems_hash(run: ExperimentRun) -> str:
    return digest(run.evaluation.experiment.problems_id, run.asker.problems)
