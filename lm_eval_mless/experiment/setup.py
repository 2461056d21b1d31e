"""A setup is all that decides a result's answers: its model, its protocol and its condition."""

from dataclasses import dataclass
from typing import Any

from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.experiment.metric import Metric
from lm_eval_mless.experiment.model import Model

_BUDGETS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")


@dataclass(frozen=True)
class Decoding:
    """Generation settings, in a form that is equal wherever they ask for the same."""

    token_budget: str
    stop_strings: tuple[str, ...]
    is_sampled: bool
    options: tuple[str, ...]
    """As in `temperature=0.6`."""

    @classmethod
    def of(cls, generation: dict[str, Any]) -> "Decoding":
        is_sampled = bool(generation.get("do_sample", generation.get("temperature")))
        unused = {*_BUDGETS, "until", "do_sample", "seed"}
        if not is_sampled:
            unused |= {"temperature", "top_p", "top_k", "min_p"}
        if generation.get("repetition_penalty") == 1:
            unused.add("repetition_penalty")
        options = [
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in sorted(generation.items())
            if name not in unused
        ]
        until = generation.get("until") or []
        budget = next((str(generation[name]) for name in _BUDGETS if name in generation), "")
        return cls(budget, tuple(map(str, until if isinstance(until, list) else [until])), is_sampled, tuple(options))


@dataclass(frozen=True)
class Protocol:
    """How a model is asked and scored, apart from the condition. Scores stand side by side only where it is equal."""

    style: str | None
    """That of our instruction. None where the task has prompts of its own."""
    chat_template: bool
    system_instruction: str | None
    decoding: Decoding | None
    """None where choices are scored by their log-likelihoods."""
    repeats: int
    task_version: str
    grader_version: int
    wording_seed: int | None
    """None where the instruction has its one usual wording."""
    metric: Metric
    examples: int
    is_sequential: bool
    has_examples_in_one_turn: bool
    """Whether a chat template shows the examples within the question's turn, and not as turns of their own."""

    @property
    def facts(self) -> dict[str, str]:
        """Each part by its name, as a reader would put it. A part that does not apply is empty."""
        decoding, metric = self.decoding, self.metric
        facts = dict.fromkeys(_FACTS, "")
        facts["chat template"] = "chat template" if self.chat_template else "no chat template"
        facts["task version"] = f"task version {self.task_version}"
        facts["sampling"] = "log-likelihoods"
        if self.style:
            facts["prompt style"] = f"style {self.style}"
        if self.system_instruction:
            facts["system instruction"] = f"system instruction {self.system_instruction!r}"
        if decoding:
            repeats = [f"{self.repeats} repeats"] if self.repeats > 1 else []
            facts["sampling"] = ", ".join(["sampled" if decoding.is_sampled else "greedy", *decoding.options, *repeats])
            facts["token budget"] = f"{decoding.token_budget} new tokens" if decoding.token_budget else ""
            facts["stop strings"] = f"stops at {list(decoding.stop_strings)!r}"
        if self.grader_version:
            facts["grader"] = f"grader version {self.grader_version}"
        if self.wording_seed is not None:
            facts["wordings"] = f"drawn wordings (seed {self.wording_seed})"
        if not self.grader_version or metric != Metric():
            facts["metric"] = f"metric {metric.name}" + ("" if metric.filter == "none" else f", filter {metric.filter}")
        if self.examples:
            facts["few-shot examples"] = f"{self.examples}-shot" + " in one turn" * self.has_examples_in_one_turn
        if self.is_sequential:
            facts["design"] = "run until settled"
        return facts


_FACTS = (
    *("prompt style", "chat template", "system instruction", "token budget", "sampling", "stop strings"),
    *("task version", "grader", "wordings", "metric", "few-shot examples", "design"),
)


@dataclass(frozen=True)
class Setup:
    """A model with its settings, under a condition. The outcomes of runs with equal setups may add up."""

    model: Model
    protocol: Protocol
    condition: Condition
    intervention: str = ""
    """The name and settings of a change to the model that is under test, such as ARM."""

    @property
    def is_plain(self) -> bool:
        return self.condition.is_baseline and not self.intervention
