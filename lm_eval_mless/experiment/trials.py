"""A trial is one thing that an experiment asks of the model, and a reply is what comes back."""

from dataclasses import dataclass
from typing import Literal

from lm_eval_mless.experiment.prompts import Prompt

Finish = Literal["eos", "stop", "length", "unknown"]
"""Why a response ended: at an end token, at a stop string, at its token budget, or for a reason that is not known."""


@dataclass(frozen=True)
class Trial:
    """One problem in one wording under one condition. It is asked once for each repeat."""

    task: str
    """The name of the condition's task, as in `math500_mless55`. The subtasks of a group share the group's."""
    baseline_task: str
    problem_id: str
    prompt: Prompt
    wording: int | None = None
    """Which of the drawn wordings of the instruction this is, or None for the task's own."""
    is_graded_by_us: bool = False
    """False in `any_mless`, where the other task's own metric decides."""


@dataclass(frozen=True)
class Reply:
    """What a backend answered to one generation request, with all that it told of the answer."""

    text: str
    finish: Finish = "unknown"
    tokens: int | None = None
    """The number of generated tokens, thought included."""
    prompt_tokens: int | None = None
    failure: str | None = None
    """Why no reply came. A failure is not a wrong answer, and is left out of every comparison."""
