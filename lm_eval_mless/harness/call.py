"""Reads the running call of lm-eval, which tells neither tasks nor models what it knows.

This is the only module that looks at the call stack. Everything else is handed what it needs.
"""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lm_eval.api.model import LM, CachingLM
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from lm_eval.utils import simple_parse_args_string

from lm_eval_mless.harness.patches import patch


@dataclass(frozen=True)
class LmEvalCall:
    """The arguments of `simple_evaluate` or `evaluate` that bear on an experiment."""

    lm: LM | CachingLM | None = None
    """What lm-eval sends requests to: the model, or its `--use_cache` wrapper. None while the model is being built."""
    log_samples: bool = True
    samples: dict[str, list[int]] = field(default_factory=dict)
    task_names: frozenset[str] = frozenset()
    """All the tasks and groups of the call, once they are loaded."""
    backend: str | None = None
    """The name given as `--model`. None if the caller built the model."""
    model_arguments: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    fewshot_seed: int | None = None
    num_fewshot: int | None = None
    use_cache: str | None = None
    tracker: EvaluationTracker | None = None
    started: float | None = None
    """When `simple_evaluate` began, which tells one call from the next."""
    saves_itself: bool = False
    """Under `lm_eval.evaluate()`, saving is the caller's business."""

    @property
    def model(self) -> LM | None:
        return self.lm.lm if isinstance(self.lm, CachingLM) else self.lm

    @property
    def results_folder(self) -> Path | None:
        """Where the results file will go. It is final once the tasks are loaded."""
        if self.tracker is None or not self.tracker.output_path:
            return None
        path = Path(self.tracker.output_path)
        if path.suffix == ".json":
            return path.parent
        return path / str(self.tracker.general_config_tracker.model_name_sanitized)


_calls_of_our_own: list[LmEvalCall] = []


@contextlib.contextmanager
def calling(call: LmEvalCall) -> Iterator[None]:
    """Make this the current call. `mless-run` does the work of `simple_evaluate` itself, and so knows all of it."""
    _calls_of_our_own.append(call)
    try:
        yield
    finally:
        _calls_of_our_own.pop()


def current_call() -> LmEvalCall | None:
    """Describe the call of `mless-run`, `simple_evaluate` or `evaluate` that the caller is inside, if there is one."""
    if _calls_of_our_own:
        return _calls_of_our_own[-1]
    if names := _locals_of("lm_eval.evaluator", "simple_evaluate"):
        arguments, loaded = names["model_args"] or {}, names.get("loaded", {})
        return LmEvalCall(
            lm=names.get("lm"),
            log_samples=names["log_samples"] or names["predict_only"],
            samples=names["samples"] or {},
            task_names=frozenset([*loaded.get("tasks", ()), *loaded.get("groups", ())]),
            backend=names["model"] if isinstance(names["model"], str) else None,
            model_arguments=simple_parse_args_string(arguments) if isinstance(arguments, str) else arguments,
            seed=names["torch_random_seed"],
            fewshot_seed=names["fewshot_random_seed"],
            num_fewshot=names["num_fewshot"],
            use_cache=names["use_cache"],
            tracker=names["evaluation_tracker"],
            started=names["start_date"],
            saves_itself=True,
        )
    if names := _locals_of("lm_eval.evaluator", "evaluate"):
        loaded = frozenset([*names.get("eval_tasks", ()), *names.get("groups", ())])
        return LmEvalCall(names["lm"], names["log_samples"], names["samples"] or {}, loaded)
    return None


def loading_task_manager() -> TaskManager:
    """Find the TaskManager that is building the caller, which knows the user's `--include_path`."""
    return _locals_of("lm_eval.tasks.manager", "TaskManager._load_spec").get("self")


def bypass_response_cache(model: LM) -> None:
    """Make the `--use_cache` wrapper pass every request straight on. Call it from `set_cache_hook`."""
    if wrapper := _locals_of("lm_eval.api.model", "CachingLM.__init__").get("self"):
        kinds = ("generate_until", "loglikelihood", "loglikelihood_rolling")
        patch(wrapper, **{kind: getattr(model, kind) for kind in kinds})


def _locals_of(module: str, function: str) -> dict[str, Any]:
    """The local variables of the innermost call of this function, or none if it is not running."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_qualname == function and frame.f_globals.get("__name__") == module:
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}
