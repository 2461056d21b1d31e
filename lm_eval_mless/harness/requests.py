"""A study's request: lm-eval's own, with what our model needs to know of it and can tell in return."""

from dataclasses import dataclass, field, fields
from typing import Any

from lm_eval.api.instance import Instance

from lm_eval_mless.records.format import Finish
from lm_eval_mless.study.prompts import Prompt


@dataclass(frozen=True)
class Asked:
    task: str
    """The leaf's name in records; for a task in a group, the group's."""
    baseline_task: str
    problem_id: str
    prompt: Prompt
    wording: int | None = None
    """Which of the drawn wordings; None for the task's own."""
    is_graded_by_us: bool = False

    def as_logged(self) -> dict[str, Any]:
        """The fields of a sample's `doc`."""
        return {
            "prompt": self.prompt.text,
            "mless_spans": self.prompt.spans,
            "mless_opening": self.prompt.opening,
            "mless_baseline": self.baseline_task,
        }


@dataclass
class StudyRequest(Instance):
    asked: Asked = field(kw_only=True)
    finishes: list[Finish] = field(default_factory=list, kw_only=True)
    """Why each response ended, from a backend that knows."""

    @classmethod
    def of(cls, request: Instance, asked: Asked) -> "StudyRequest":
        return cls(**{field.name: getattr(request, field.name) for field in fields(request)}, asked=asked)


def with_opening(context: Any, opening: str, joint: str, task: str) -> Any:
    """The baseline's own context, and then the opening. A template's way to continue a turn may differ in more."""
    if not opening:
        return context
    if not isinstance(context, str):
        raise ValueError(
            f"{task}: this backend sends chat messages, so it cannot start the model's turn, as filler_position "
            "`answer` must. Use one that sends text, such as local-completions."
        )
    return context + joint + opening
