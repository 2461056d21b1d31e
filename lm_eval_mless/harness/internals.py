"""Every reach into lm-eval's internals. tests/test_harness.py pins each one."""

import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from types import FrameType
from typing import Any

MODEL_NAME = "hf-mless"


def register() -> None:
    """Make the tasks and `hf-mless` known to lm-eval. Safe to call twice.

    Needed only where the start-up hook has not run, as in a notebook that has just installed the package.
    """
    register_model()
    register_tasks()


def register_model() -> None:
    # lm-eval loads its own models only while the registry is empty, so they go first.
    import lm_eval.models  # noqa: F401
    from lm_eval.api.registry import model_registry

    if MODEL_NAME not in model_registry:
        model_registry.register(MODEL_NAME, target="lm_eval_mless.adapter.model:MlessLM")


def register_tasks() -> None:
    from lm_eval.tasks.manager import TaskManager

    original = TaskManager.__init__
    if hasattr(original, "includes_mless"):
        return
    signature = inspect.signature(original)

    @functools.wraps(original)
    def init_with_our_tasks(self: Any, *args: Any, **kwargs: Any) -> None:
        call = signature.bind(self, *args, **kwargs)
        given = call.arguments.get("include_path")
        paths = given if isinstance(given, list | tuple) else [given] if given else []
        call.arguments["include_path"] = [str(resources.files("lm_eval_mless.tasks")), *paths]
        original(*call.args, **call.kwargs)
        self.include_path = given

    init_with_our_tasks.includes_mless = True  # type: ignore[attr-defined]
    TaskManager.__init__ = init_with_our_tasks


@dataclass(frozen=True)
class Evaluation:
    """What the running `simple_evaluate` knows and passes to neither tasks nor models."""

    model: Any
    """None while the model is being built."""
    results_folder: Path | None
    """Where the results file will go; final once the tasks are loaded."""
    log_samples: bool
    seed: int | None


def current_evaluation() -> Evaluation | None:
    """The `simple_evaluate` call that the caller is inside, if any."""
    for frame in _callers("lm_eval.evaluator", "simple_evaluate"):
        names = frame.f_locals
        model = names.get("lm")
        return Evaluation(
            model=model.lm if type(model).__name__ == "CachingLM" and model else model,
            results_folder=_results_folder(names["evaluation_tracker"]),
            log_samples=names["log_samples"] or names["predict_only"],
            seed=names["torch_random_seed"],
        )
    return None


def _results_folder(tracker: Any) -> Path | None:
    if tracker is None or not tracker.output_path:
        return None
    path = Path(tracker.output_path)
    if path.suffix == ".json":
        return path.parent
    return path / str(tracker.general_config_tracker.model_name_sanitized)


def bypass_response_cache(model: Any) -> None:
    """Called from `set_cache_hook`: make the `--use_cache` wrapper pass every request straight on."""
    for frame in _callers("lm_eval.api.model", "CachingLM.__init__"):
        for request_type in ("generate_until", "loglikelihood", "loglikelihood_rolling"):
            setattr(frame.f_locals["self"], request_type, getattr(model, request_type))


def use_global_rank(model: Any) -> None:
    """`hf` splits the work only between GPUs, and by local rank, which repeats on a second machine."""
    if hasattr(model, "accelerator"):
        model._rank = model.accelerator.process_index
        model._world_size = model.accelerator.num_processes


def generate_as_stock(model: Any, prompts: Any, stop: list[str], new_tokens: int, **options: Any) -> Any:
    """`hf`'s own call of `generate`, except that a checkpoint's `max_new_tokens` cannot beat the budget."""
    return model._model_generate(prompts, max_length=None, stop=stop, max_new_tokens=new_tokens, **options)


def is_api_model(model: Any) -> bool:
    """Whether `model` is one of lm-eval's HTTP backends."""
    api_models = sys.modules.get("lm_eval.models.api_models")
    return api_models is not None and isinstance(model, api_models.TemplateAPI)


def context_limit(model: Any) -> int | None:
    """The length to which the backend would cut prompt and answer together; None if that is not its job."""
    from lm_eval.api.model import TemplateLM

    if not isinstance(model, TemplateLM) or (is_api_model(model) and not model.tokenized_requests):
        return None
    return getattr(model, "max_length", None)


def _callers(module: str, function: str) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_qualname == function and frame.f_globals.get("__name__") == module:
            yield frame
        frame = frame.f_back
