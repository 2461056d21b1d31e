"""The experiment: everything that decides what is asked and how it is judged.

A run builds it before the first answer and saves it with the results. `results` gives one for any results file.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.experiment.metric import Metric
from lm_eval_mless.experiment.model import Model
from lm_eval_mless.experiment.setup import Decoding, Protocol, Setup
from lm_eval_mless.statistics.margin import Margin


@dataclass(frozen=True)
class Prompting:
    """What lm-eval puts around each question, unless a condition says otherwise."""

    system_instruction: str | None = None
    chat_template: bool = False
    num_fewshot: int | None = None
    """None leaves the number to each task."""
    fewshot_as_multiturn: bool = False
    fewshot_seed: int | None = None


@dataclass(frozen=True)
class Design:
    """How the answers will be judged, fixed before the first of them."""

    margin: float
    """The smallest effect that would matter, in points as it was typed."""
    primary: str | None
    """The name of the condition that is tested alone."""
    is_sequential: bool = False
    """Whether `mless-run` asks in rounds."""


@dataclass(frozen=True)
class Experiment:
    """One model on one problem set, under a baseline and the conditions that are compared with it."""

    model: Model
    problem_set: str
    problems_id: str
    """A hash of the problems that were loaded, before any `--limit`."""
    conditions: tuple[Condition, ...]
    """The baseline comes first."""
    wordings: int
    wording_seed: int
    repeats: int
    prompting: Prompting
    generation: dict[str, Any]
    """The generation settings, without anything that may be a secret. Empty where choices are scored."""
    seed: int | None
    """It seeds sampling."""
    design: Design
    intervention: str = ""
    """The name and settings of any change to the model itself."""
    metric: Metric = Metric()
    examples: int = 0
    """The number of few-shot examples in the baseline's prompts."""
    task_version: str = ""
    """It rises when a prompt changes."""
    grader_version: int = 0
    """0 where the task has prompts and metrics of its own."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The task settings as they were given."""

    @property
    def id(self) -> str:
        """A name shared by runs in which the same trial would get the same request from the same model.

        Such runs may differ in their problems, conditions and number of wordings.
        """
        wordings = self.wording_seed if self.wordings > 1 else None
        asking = self.problem_set, self.conditions[0].style, wordings, self.repeats, self.prompting
        # What a server says of itself is left out, since it may fail to say it next time.
        model = self.model if self.model.has_known_weights else replace(self.model, observed={})
        return digest(model.id, self.intervention, asking, self.generation, self.seed)

    @property
    def margin(self) -> Margin:
        return Margin.typed(self.design.margin, is_given="margin" in self.settings)

    def setup(self, condition: Condition, is_intervened: bool) -> Setup:
        protocol = Protocol(
            style=condition.style if self.grader_version else None,
            chat_template=self.prompting.chat_template,
            system_instruction=self.prompting.system_instruction or None,
            decoding=Decoding.of(self.generation) if self.generation else None,
            repeats=self.repeats,
            task_version=self.task_version,
            grader_version=self.grader_version,
            wording_seed=self.wording_seed if self.wordings > 1 else None,
            metric=self.metric,
            examples=self.examples,
            is_sequential=self.design.is_sequential,
            has_examples_in_one_turn=bool(
                self.examples and self.prompting.chat_template and not self.prompting.fewshot_as_multiturn
            ),
        )
        return Setup(self.model, protocol, condition, self.intervention if is_intervened else "")
