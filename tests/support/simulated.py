"""Plays `mless-run`'s own plan and schedule on answers that are drawn beforehand. The benchmarks use it too."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from lm_eval_mless.experiment.plan import Plan, PlannedComparison, PlannedModel, PlannedTask
from lm_eval_mless.results.format import FORMAT_VERSION
from lm_eval_mless.run import schedule
from lm_eval_mless.run.planning import make_plan
from lm_eval_mless.statistics.margin import Margin

TASK = "task"


def plan_of(problems=500, conditions=0, wordings=16, models=("",), margin=0.02, tasks=(TASK,), **options):
    """`options` are the arguments of `make_plan`, and fields of the plan."""
    names = ["none", *map(str, range(conditions))]
    planned = {
        task: PlannedTask(
            f"{task} {problems}", {name: [] for name in names}, problems, wordings=dict.fromkeys(names, wordings)
        )
        for task in tasks
    }
    arguments = {name: options.pop(name) for name in ("primary", "best", "overall", "earlier") if name in options}
    outline = Plan(FORMAT_VERSION, "", dict.fromkeys(models, PlannedModel()), planned, (), Margin(margin), **options)
    return make_plan(outline, **arguments)


@dataclass
class Played:
    """A plan at its end."""

    plan: Plan
    scores: dict
    loads: Counter

    @property
    def generations(self):
        return schedule.generations(self.plan, schedule.sizes_of(self.scores))

    @cached_property
    def comparisons(self):
        return [Ended(self, one) for one in self.plan.comparisons if not one.was_not_chosen]


@dataclass
class Ended:
    """A planned comparison, with its judgement."""

    played: Played
    planned: PlannedComparison

    def __getattr__(self, name):
        return getattr(self.planned, name)

    @cached_property
    def judgement(self):
        return schedule.judgement_of(self.played.plan, self.planned, self.played.scores)

    def at_look(self, number):
        return Ended(self.played, replace(self.planned, taken=number))


def play(plan, scores_of, least_round=0):
    """`scores_of` gives a candidate's scores on all of its task, as [problems, wordings]."""
    scores, loads, model = {}, Counter(), None
    while (model := schedule.next_model(plan, scores, after=model)) is not None:
        loads[model] += 1
        while wanted := schedule.next_round(plan, scores, model, least_round):
            for side, pairs in wanted.items():
                places = plan.tasks[side.task].problems_of(side)
                scores[side] = scores_of(side)[places.start : places.stop].T.reshape(-1, 1)[:pairs]
            plan = schedule.take_looks(plan, scores)
    return Played(plan, scores, loads)
