"""A study's request: lm-eval's own, with what our model needs to know of it and can tell in return."""

from dataclasses import dataclass, field, fields
from typing import Any

from lm_eval.api.instance import Instance

from lm_eval_mless.experiment.trials import Finish, Trial


def as_logged(trial: Trial) -> dict[str, Any]:
    """The fields of a sample's `doc`."""
    return {
        "prompt": trial.prompt.text,
        "mless_spans": trial.prompt.spans,
        "mless_opening": trial.prompt.prefill,
        "mless_baseline": trial.baseline_task,
    }


@dataclass
class TrialRequest(Instance):
    trial: Trial = field(kw_only=True)
    finishes: list[Finish] = field(default_factory=list, kw_only=True)
    """Why each response ended, from a backend that knows."""

    @classmethod
    def of(cls, request: Instance, trial: Trial) -> "TrialRequest":
        return cls(**{field.name: getattr(request, field.name) for field in fields(request)}, trial=trial)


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
