"""What a running evaluation knows and passes to neither tasks nor models. It is read from the call stack."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lm_eval.api.model import LM, CachingLM
from lm_eval.utils import simple_parse_args_string


@dataclass(frozen=True)
class LmEvalCall:
    model: LM | None
    """None while the model is being built."""
    log_samples: bool
    seed: int | None = None
    tracker: Any = None
    model_arguments: dict[str, Any] = field(default_factory=dict)
    saves_itself: bool = False
    """Under `lm_eval.evaluate()`, saving is the caller's business."""

    @property
    def results_folder(self) -> Path | None:
        """Where the results file will go; final once the tasks are loaded."""
        if self.tracker is None or not self.tracker.output_path:
            return None
        path = Path(self.tracker.output_path)
        if path.suffix == ".json":
            return path.parent
        return path / str(self.tracker.general_config_tracker.model_name_sanitized)


def current_call() -> LmEvalCall | None:
    """The call of `simple_evaluate` or `evaluate` that the caller is inside, if any."""
    if names := caller_locals("lm_eval.evaluator", "simple_evaluate"):
        arguments = names["model_args"] or {}
        return LmEvalCall(
            model_arguments=simple_parse_args_string(arguments) if isinstance(arguments, str) else arguments,
            model=_unwrapped(names.get("lm")),
            log_samples=names["log_samples"] or names["predict_only"],
            seed=names["torch_random_seed"],
            tracker=names["evaluation_tracker"],
            saves_itself=True,
        )
    if names := caller_locals("lm_eval.evaluator", "evaluate"):
        return LmEvalCall(_unwrapped(names["lm"]), names["log_samples"])
    return None


def loading_task_manager() -> Any:
    """The TaskManager that is building the caller, which knows the user's `--include_path`."""
    return caller_locals("lm_eval.tasks.manager", "TaskManager._load_spec").get("self")


def caller_locals(module: str, function: str) -> dict[str, Any]:
    """Of the innermost call of this function; empty if there is none."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_qualname == function and frame.f_globals.get("__name__") == module:
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _unwrapped(model: LM | None) -> LM | None:
    return model.lm if isinstance(model, CachingLM) else model
