"""One `lm_eval` run of our tasks, as read from its files."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.interventions.protocol import Intervention
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import Finish, TaskInfo
from lm_eval_mless.records.recording import Recording

Context = str | list[dict[str, Any]]
"""What a backend was given: the text after any chat template, or chat messages."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """One response, as it was graded."""

    text: str
    answer: str | None
    correct: bool
    reason: str
    """One of the grader's reasons. Format 1 and other tasks' metrics know only `right`, `wrong` and `no_answer`."""
    boxed: bool | None = None
    cut_off: bool | None = None
    """As the grader was told."""


@dataclass(frozen=True, slots=True)
class Sample:
    """A problem under one condition. With several wordings, the prompt and all that refers to it are the first's."""

    problem_id: str
    problem: str
    gold: str
    subject: str
    level: str
    context: Context
    prompt: str
    """The user's turn. `spans` refers to `prompt + prefill`."""
    spans: dict[str, list[int]]
    baseline_task: str
    prompt_hash: str
    outcomes: list[Outcome]
    """All repeats of the first wording, then those of the second, and so on."""
    scores: dict[str, float]
    """By metric, each a mean over the outcomes."""
    prefill: str = ""

    @property
    def attempts(self) -> list[Outcome]:
        """The released name of `outcomes`."""
        return self.outcomes

    @property
    def opening(self) -> str:
        """The released name of `prefill`."""
        return self.prefill


@dataclass(frozen=True)
class TaskResult:
    """One condition's task. The tasks of a group that any_mless ran make one task together."""

    name: str
    info: TaskInfo
    version: int
    """Of the task: it rises when a prompt or the grader changes."""
    generation: dict[str, Any]
    """As it was asked for, so it may hold secrets. Empty for log-likelihood requests."""
    repeats: int
    size: int
    scores: dict[str, float]
    samples: dict[str, Sample]
    """By problem id. Empty without `--log_samples`."""
    fewshot: int = 0

    @property
    def problem_set(self) -> str:
        return self.info.problem_set

    @property
    def problems_id(self) -> str:
        return self.info.problems_id

    @property
    def condition(self) -> Condition:
        return self.info.condition

    @property
    def responses_per_problem(self) -> int:
        return self.repeats * self.info.wordings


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
    tasks: dict[str, TaskResult]
    intervention: Intervention | None = None
    record: Record | None = None
    environment: "Environment" = field(default_factory=lambda: Environment())

    @property
    def leaves(self) -> dict[str, TaskResult]:
        """The released name of `tasks`."""
        return self.tasks

    @property
    def link(self) -> dict[str, Any]:
        """What `hf-mless` wrote into the results; empty for other backends."""
        return self.config.get("mless") or {}

    @cached_property
    def endings(self) -> dict[tuple[str, str], dict[tuple[int, int], Finish]]:
        """By task and problem, and then by wording and repeat, why a response ended. Empty without a record."""
        found: dict[tuple[str, str], dict[tuple[int, int], Finish]] = {}
        for response in self.record.responses() if self.record else ():
            of_problem = found.setdefault((response.task, response.problem_id), {})
            of_problem[response.wording, response.repeat] = response.finish
        return found

    @cached_property
    def finishes(self) -> dict[str, dict[str, list[Finish]]]:
        """By task and problem, why each response ended."""
        found: dict[str, dict[str, list[Finish]]] = {}
        for (task, problem_id), endings in self.endings.items():
            found.setdefault(task, {})[problem_id] = [finish for _, finish in sorted(endings.items())]
        return found

    def finishes_of(self, task: TaskResult, sample: Sample) -> list[Finish | None]:
        """For each outcome: from the record, or else as the task estimated it; None where neither tells."""
        recorded = self.endings.get((task.name, sample.problem_id), {})
        estimates: dict[bool | None, Finish] = {True: "length", False: "unknown"}
        return [
            recorded.get(divmod(number, task.repeats)) or estimates.get(outcome.cut_off)
            for number, outcome in enumerate(sample.outcomes)
        ]

    def attention(self, task: str, problem_id: str, layer: int | None = None) -> Recording:
        """By default of the first layer that has attention. Raises LookupError, with the reason, if there is none."""
        if self.record is None:
            raise LookupError(f"{self.path} has no recordings. Add them with mless-probe.")
        if task not in self.tasks:
            raise LookupError(f"{self.path} has no task {task!r}, only {', '.join(self.tasks)}.")
        layer = min(self.record.manifest.layers, default=1) if layer is None else layer
        return self.record.recording(task, problem_id, self._prompt_hash(task, problem_id), layer)

    def _prompt_hash(self, task: str, problem_id: str) -> str:
        if sample := self.tasks[task].samples.get(problem_id):
            return sample.prompt_hash
        for response in self.record.responses() if self.record else ():
            if (response.task, response.problem_id, response.wording) == (task, problem_id, 0):
                return response.prompt_hash
        raise LookupError(f"{task} in {self.path} has no problem {problem_id!r}.")


@dataclass(frozen=True)
class Environment:
    """What the results say of the model and the machine. Empty or None where they are silent."""

    dtype: str = ""
    commit: str = ""
    adapter_commit: str = ""
    weights: str = ""
    """A hash of them."""
    device: str = ""
    decoding: str = ""
    """The path and kernels of `hf-mless`."""
    batch_size: str = ""
    seed: int | None = None
    fewshot_seed: int | None = None
    record: str = ""
    """Its folder, from that of the results."""
    libraries: dict[str, str] = field(default_factory=dict)
