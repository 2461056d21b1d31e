"""The results of one condition on one model, whichever runs they came from."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lm_eval_mless.experiment import names
from lm_eval_mless.experiment.conditions import DEFAULT_LENGTH, KINDS, POSITIONS, Condition
from lm_eval_mless.experiment.templates import INSTRUCTION
from lm_eval_mless.grading import Grade
from lm_eval_mless.grading.metrics import score
from lm_eval_mless.interventions.protocol import Intervention
from lm_eval_mless.records.format import Metric, Stopping
from lm_eval_mless.records.recording import Recording
from lm_eval_mless.records.run import Outcome, Run, Sample, TaskResult, TrialKey

Problem = tuple[str, str, str]
"""What makes two problems the same: their id, text and gold answer, or in a stock task their document and target."""


@dataclass(eq=False)
class ConditionResult:
    """One condition's outcomes on one model. When whole runs are compared, each run counts as a condition."""

    run: Run
    """The newest of its runs."""
    task: TaskResult
    """If several runs add up, this has the samples of all."""
    model: str
    """A name that runs share only if they ran the same weights in the same way."""
    condition_name: str
    """In plain words, and distinct within the report."""
    own_baseline: "ConditionResult | None" = None
    """What the same runs gave without the condition. For that result itself, it is None."""
    earlier_runs: dict[str, Run] = field(default_factory=dict)
    """By problem id, the run of each sample that has outcomes from another than `run`."""
    run_label: str = ""
    """When whole runs are compared, what tells this one from the others."""
    is_candidate: bool = False
    """Whether it is a run that is compared with `--baseline`."""
    names_settings: bool = False
    """Whether its study has several settings of its intervention to tell apart."""
    colour_rank: int = 0
    """Which of the report's own texts, templates or candidate runs this is."""
    _rescored: dict[tuple[str, tuple[TrialKey, ...]], Sample] = field(default_factory=dict, init=False, repr=False)

    @property
    def condition(self) -> Condition:
        return self.task.condition

    @property
    def metric(self) -> Metric:
        return self.task.info.metric

    @property
    def stopping(self) -> Stopping | None:
        return self.task.info.stopping

    @property
    def runs(self) -> list[Run]:
        return list({run.path: run for run in (self.run, *self.earlier_runs.values())}.values())

    @property
    def intervention(self) -> Intervention | None:
        """The run's intervention, unless that acts on a filler and this is the plain prompt."""
        applied = self.run.intervention
        return None if applied and applied.acts_on_filler and self.condition.is_baseline else applied

    @property
    def is_baseline(self) -> bool:
        return not self.is_candidate if self.run_label else self.condition.is_baseline and not self.intervention

    @property
    def task_name(self) -> str:
        """The task's name, with any intervention's settings, since the plain run has a task of that name too."""
        return f"{self.task.name}_{self.intervention.identity}" if self.intervention else self.task.name

    @property
    def name(self) -> str:
        """What a reader calls it, as in `55 slashes hidden in layer 1`."""
        if self.run_label or self.task.is_stock:
            return self.run_label or "as run"
        if (applied := self.intervention) is None:
            return self.condition_name
        if applied.acts_on_filler:
            return f"{self.condition_name} hidden in {re.sub('-$', ' and up', applied.settings)}"
        title = f"{applied.title} ({applied.settings})" if self.names_settings else applied.title
        return title if self.condition.is_baseline else f"{self.condition_name} with {title}"

    @property
    def action(self) -> str:
        """The name as the subject of a sentence, as in `adding 55 slashes`."""
        if self.run_label or self.task.is_stock:
            return self.name
        return f"using {self.name}" if self.condition.is_baseline else names.action(self.condition, self.name)

    @property
    def problem_set_name(self) -> str:
        return names.problem_set_name(self.task.problem_set, self.task.info.settings)

    @property
    def label(self) -> str:
        """Its name in the JSON, as in `w/ Mless`."""
        if self.run_label or self.task.is_stock:
            return self.run_label or "as run"
        if (applied := self.intervention) is None:
            return self.condition.label
        label = f"w/ {applied.title}" if self.condition.is_baseline else f"{self.condition.label} + {applied.title}"
        return f"{label} ({applied.settings})" if self.names_settings or applied.acts_on_filler else label

    @property
    def order(self) -> tuple[Any, ...]:
        c, applied = self.condition, self.intervention
        intervention = (applied.name, applied.settings) if applied else ()
        return intervention, KINDS.index(c.kind), c.template_name, c.text, POSITIONS.index(c.position), c.length, c.seed

    @property
    def keeps_the_instruction(self) -> bool:
        """Whether its prompt has the part that wordings vary."""
        return self.condition.kind != "template" or INSTRUCTION in (self.condition.text or INSTRUCTION)

    @property
    def has_one_wording(self) -> bool:
        """Whether every problem was asked in the same words, so that an effect may be their luck."""
        return self.task.info.wordings == 1 or not self.keeps_the_instruction

    @property
    def has_filler(self) -> bool:
        """Whether its prompts have one span of added text, which can be measured and hidden."""
        if not self.task.samples:
            return self.condition.length > 0
        spans = (sample.spans.get("filler", (0, 0)) for sample in self.task.samples.values())
        return any(start < end for start, end in spans)

    @cached_property
    def samples(self) -> dict[str, Sample]:
        """The samples that may be tested: those that chose a winner would flatter it."""
        return {key: sample for key, sample in self.task.samples.items() if not sample.is_for_selection}

    @cached_property
    def problems(self) -> frozenset[Problem]:
        if self.task.is_stock:
            return frozenset((sample.document_id, "", "") for sample in self.samples.values())
        return frozenset((sample.problem_id, sample.problem, sample.gold) for sample in self.samples.values())

    @cached_property
    def is_share(self) -> bool:
        """Whether its scores lie between 0 and 1, so that differences are in points."""
        scored = [self.task.scores, *(sample.scores for sample in self.samples.values())]
        return all(0 <= scores[self.metric.name] <= 1 for scores in scored if scores)

    def attention(self, problem_id: str, layer: int) -> Recording:
        """Read a problem's recording from the run that asked it. A LookupError says why there is none."""
        if problem_id not in self.task.samples:
            raise LookupError(f"{self.task_name} has no problem {problem_id!r}.")
        is_newest = problem_id in self.run.tasks[self.task.name].samples
        return (self.run if is_newest else self.earlier_runs[problem_id]).attention(self.task.name, problem_id, layer)

    def narrowed(self, sample: Sample, outcomes: list[Outcome]) -> Sample:
        """Give one of its samples with only these of its outcomes."""
        if len(outcomes) == len(sample.outcomes):
            return sample
        key = sample.problem_id, tuple(outcome.key for outcome in outcomes)
        if key not in self._rescored:  # A baseline is narrowed in the same way for many conditions.
            self._rescored[key] = with_outcomes(sample, outcomes, self.task)
        return self._rescored[key]


def with_outcomes(sample: Sample, outcomes: list[Outcome], task: TaskResult) -> Sample:
    """Give a sample of one of our own tasks other outcomes, and the scores that follow from them."""
    answered = [outcome for outcome in outcomes if outcome.failure is None]
    if not answered:
        return replace(sample, outcomes=outcomes, scores={})
    grades = [Grade(one.correct, one.answer, one.reason, bool(one.boxed)) for one in answered]  # type: ignore[arg-type]
    scores = score([outcome.text for outcome in answered], grades, sample.gold, min(task.repeats, len(answered)))
    # With fewer than k responses, pass@k asks whether any was right.
    scores |= {name: float(scores["exact_match"] > 0) for name in task.scores if name not in scores}
    return replace(sample, outcomes=outcomes, scores=scores)


def featured(results: list[ConditionResult]) -> list[ConditionResult]:
    """Choose, of each filler and of each intervention alone, the result that is nearest to the default settings."""

    def distance_from_default(result: ConditionResult) -> tuple[int, int, float]:
        condition = result.condition
        return POSITIONS.index(condition.position), abs(condition.length - DEFAULT_LENGTH), -result.run.date

    nearest: dict[tuple[str, ...], ConditionResult] = {}
    for result in sorted(results, key=distance_from_default):
        condition, applied = result.condition, result.intervention
        if condition.is_baseline or not applied or result.run_label:
            filler = condition.kind, condition.template_name or condition.text
            nearest.setdefault((*filler, applied.name if applied else "", result.run_label), result)
    return sorted(nearest.values(), key=lambda result: result.order)
