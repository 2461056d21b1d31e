"""One `lm_eval` run of our tasks, as read from its files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lm_eval_mless.digest import digest
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import Finish, Recording
from lm_eval_mless.study.conditions import Condition


@dataclass(frozen=True)
class Attempt:
    """One response, as it was graded."""

    text: str
    answer: str | None
    correct: bool


@dataclass(frozen=True)
class Sample:
    problem_id: str
    problem: str
    gold: str
    subject: str
    level: str
    context: str | list[dict[str, Any]]
    """What the backend was given: the text after any chat template, or chat messages."""
    prompt: str
    """The user's turn, which `spans` refers to."""
    spans: dict[str, list[int]]
    baseline_task: str
    prompt_hash: str
    attempts: list[Attempt]
    scores: dict[str, float]
    """By metric, each a mean over the attempts."""


@dataclass(frozen=True)
class Leaf:
    """One condition's task."""

    name: str
    problem_set: str
    problems_id: str
    """A hash of the problems that were loaded, before any `--limit`."""
    condition: Condition
    version: int
    """Of the task: it rises when a prompt or the grader changes."""
    generation: dict[str, Any]
    repeats: int
    size: int
    scores: dict[str, float]
    samples: dict[str, Sample]
    """By problem id. Empty without `--log_samples`."""


@dataclass(frozen=True)
class Run:
    path: Path
    """The results file."""
    run_id: str
    date: float
    model: str
    backend: str
    model_args: dict[str, Any]
    """As typed, so it may hold secrets."""
    config: dict[str, Any]
    """The results' `config`."""
    chat_template: bool
    system_instruction: str | None
    versions: dict[str, str]
    leaves: dict[str, Leaf]
    record: Record | None = None

    @property
    def link(self) -> dict[str, Any]:
        """What `hf-mless` wrote into the results; empty for other backends."""
        return self.config.get("mless") or {}

    @cached_property
    def finishes(self) -> dict[str, dict[str, list[Finish]]]:
        """By task and problem, why each response ended. Empty without a record."""
        found: dict[str, dict[str, list[Finish]]] = {}
        for response in self.record.responses() if self.record else ():
            found.setdefault(response.task, {}).setdefault(response.problem_id, []).append(response.finish)
        return found

    def attention(self, task: str, problem_id: str, layer: int = 1) -> Recording:
        """Raises LookupError, with the reason, if there is no such recording."""
        if self.record is None:
            raise LookupError(f"{self.path} has no recordings. Add them with mless-probe.")
        if task not in self.leaves:
            raise LookupError(f"{self.path} has no task {task!r}, only {', '.join(self.leaves)}.")
        return self.record.recording(task, problem_id, self._prompt_hash(task, problem_id), layer)

    def _prompt_hash(self, task: str, problem_id: str) -> str:
        if sample := self.leaves[task].samples.get(problem_id):
            return sample.prompt_hash
        for response in self.record.responses() if self.record else ():
            if (response.task, response.problem_id) == (task, problem_id):
                return response.prompt_hash
        raise LookupError(f"{task} in {self.path} has no problem {problem_id!r}.")


def derived_run_id(results: dict[str, Any]) -> str:
    """For results that carry no id of ours. It survives moving and renaming the file."""
    return digest(results.get("date"), results.get("model_name"), results.get("task_hashes"))
