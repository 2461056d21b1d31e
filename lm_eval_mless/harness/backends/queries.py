"""A query is one repeat of one request: the unit that is sent, retried and kept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.requests import TrialRequest


@dataclass(frozen=True, eq=False)
class Query:
    request: TrialRequest
    repeat: int

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the reply, apart from the model and the run's seed."""
        trial = self.request.trial
        return digest(trial.task, trial.problem_id, trial.wording, self.repeat, self.request.args, length=32)


Keep = Callable[[Query, Reply], None]
"""Takes a reply as soon as it exists."""
