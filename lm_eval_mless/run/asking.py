"""Turns what a round wants into requests of the experiment's tasks, asks the model, and scores the replies."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from lm_eval.evaluator_utils import get_sample_size

from lm_eval_mless.common.digest import digest, seed_from
from lm_eval_mless.harness.backends.requests import TrialRequest
from lm_eval_mless.harness.evaluation import Evaluation
from lm_eval_mless.harness.groups import ExperimentGroup
from lm_eval_mless.harness.tasks import ConditionTask, Rounds
from lm_eval_mless.run.scores import PLAIN, Counts

_BATCHES_IN_A_ROUND = 4
"""A round ends with its slowest answers running almost alone, so it should fill the backend several times over."""


def chosen_problems(group: ExperimentGroup, call: Any, limit: float | None) -> list[list[int]]:
    """For each source, the indices that `--limit` or `--samples` leave. The baseline's choice holds for all."""
    baselines = [task for task in group.get_all_tasks() if task.condition.is_baseline]
    return [list(group.chosen_problems(task, call, get_sample_size(task, limit))) for task in baselines]


class Asker:
    """The problems of an experiment in their shuffled order, under each condition."""

    def __init__(
        self,
        group: ExperimentGroup,
        evaluation: Evaluation,
        indices: list[list[int]],
        only: Collection[tuple[int, int]] | None,
    ) -> None:
        """Build and check every problem's first prompt. Each process builds all, and asks its share."""
        self.evaluation, self.model = evaluation, evaluation.model
        self.tasks: dict[str, list[ConditionTask]] = {}
        """By condition, a task for each source."""
        for task in group.get_all_tasks():
            own = self.tasks.setdefault(PLAIN if task.condition.is_baseline else task.condition.name, [])
            task.start(evaluation, {index: index for index in indices[len(own)]})
            own.append(task)
        problems = [(number, index) for number, own in enumerate(indices) for index in own]
        self.problems = self._shuffled(group, [problem for problem in problems if only is None or problem in only])
        """Pairs of a source's number and an index in it."""
        self.show_progress = False
        self.expected: int | None = None
        shape = len(self.problems), evaluation.experiment.wordings, evaluation.experiment.repeats
        self._scores = {name: np.full(shape, np.nan) for name in self.tasks}
        self._asked = {name: np.zeros(len(self.problems), int) for name in self.tasks}

    def prepare(self, show_progress: bool) -> None:
        """Make sure that the results can be saved, and find the answers that earlier runs have left."""
        self.evaluation.prepare_output(task.task_name for tasks in self.tasks.values() for task in tasks)
        self.show_progress = show_progress

    def _shuffled(self, group: ExperimentGroup, problems: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Of the copies of one question in a group, only the first to come up is asked."""
        seed, sources = (self.evaluation.settings.seed, self.evaluation.call.seed), group.sources
        problems.sort(key=lambda problem: seed_from("order", seed, sources[problem[0]].problem_id(problem[1])))
        distinct: dict[str, tuple[int, int]] = {}
        for number, index in problems:
            distinct.setdefault(sources[number].question_id(index), (number, index))
        return list(distinct.values())

    @property
    def problems_hash(self) -> str:
        """A hash of the baseline's first requests and golds, in order."""
        tasks = self.tasks[PLAIN]
        firsts = [tasks[number].requests[index] for number, index in self.problems]
        return digest(
            [[request.args for request in requests] for requests in firsts], self.evaluation.experiment.problems_id
        )

    @property
    def least_round(self) -> int:
        """The fewest generations that keep the backend busy."""
        number, index = self.problems[0]
        return _BATCHES_IN_A_ROUND * self.evaluation.backend.width(self.tasks[PLAIN][number].requests[index])

    def fetch(self, wanted: Mapping[str, Counts]) -> dict[str, np.ndarray]:
        """Ask what is missing of these counts, and return all scores so far. This is a `Fetch`."""
        new: dict[tuple[str, int], list[TrialRequest]] = {}
        for name in (name for name in self.tasks if name in wanted):
            for problem in np.flatnonzero(wanted[name] > self._asked[name]).tolist():
                number, index = self.problems[problem]
                requests = self.tasks[name][number].requests_up_to(index, wanted[name][problem])
                new[name, problem] = requests[self._asked[name][problem] :]
        self._ask(new)
        for (name, problem), requests in new.items():
            (number, index), start, stop = self.problems[problem], self._asked[name][problem], wanted[name][problem]
            if self.model.rank == 0:
                self._scores[name][problem, start:stop] = self.tasks[name][number].trial_scores(index, requests)
            self._asked[name][problem] = stop
        if self.model.world_size > 1:  # One process grades, so that all take the same decisions.
            from accelerate.utils import broadcast_object_list

            (self._scores,) = broadcast_object_list([self._scores])
        return self._scores

    def _ask(self, new: dict[tuple[str, int], list[TrialRequest]]) -> None:
        """Share the problems out between the processes, and bring all replies to the first."""
        rank, processes = self.model.rank, self.model.world_size
        own = {key: requests for key, requests in new.items() if key[1] % processes == rank}
        # A process without a share must still take part, since the others wait for it.
        asked = [request for requests in own.values() for request in requests] or next(iter(new.values()))
        self.evaluation.ask(asked, show_progress=self.show_progress, expected=self.expected)
        if processes > 1:
            replies = {key: [request.replies for request in requests] for key, requests in own.items()}
            for share in self.model.gather_object(replies, dst=0) or ():
                for key, of_requests in share.items():
                    for request, of_request in zip(new[key], of_requests, strict=True):
                        request.replies = of_request

    def hand_back(self, name: str, counts: Counts, selection: range, rounds: Rounds) -> None:
        """Leave in a condition's tasks only the requests that count, for lm-eval to save."""
        for number, task in enumerate(self.tasks[name]):
            own = {problem: index for problem, (source, index) in enumerate(self.problems) if source == number}
            requests = {index: task.requests_up_to(index, counts[at]) for at, index in own.items() if counts[at]}
            task.end_rounds(requests, replace(rounds, selection_problems={own[at] for at in own if at in selection}))
