"""How the study decodes on any backend, and the checks that keep a backend from spoiling it unseen."""

from typing import Any

from lm_eval_mless.harness import internals as harness
from lm_eval_mless.log import logger

# From the lowest rank to the highest, as lm-eval reads them.
_BUDGET_NAMES = ("max_completion_tokens", "max_tokens", "max_new_tokens", "max_gen_toks")


def default_generation(model: Any) -> dict[str, Any]:
    generation = {
        "until": ["\nProblem:", "\nQuestion:"],
        "max_gen_toks": 2048,
        "do_sample": False,
        "temperature": 0.0,
    }
    if harness.is_api_model(model):
        logger.warning(
            "No repetition_penalty is sent by default, because strict OpenAI-style servers refuse the field. "
            "If yours applies the checkpoint's own, as vLLM's does, pass --gen_kwargs repetition_penalty=1.0."
        )
        return generation
    # A checkpoint's own penalty would count the filler's tokens.
    return generation | {"repetition_penalty": 1.0}


def completed(overrides: dict[str, Any]) -> dict[str, Any]:
    """`--gen_kwargs`, spelt so that none of our defaults outranks what the user asked for."""
    result = dict(overrides)
    for name in _BUDGET_NAMES:
        if name in overrides:
            del result[name]
            result["max_gen_toks"] = overrides[name]
    if result.setdefault("do_sample", (result.get("temperature") or 0) > 0):
        result.setdefault("temperature", 1.0)
    elif result.get("temperature"):
        logger.warning("do_sample=false: the temperature is not used.")
        result["temperature"] = 0.0
    return result


def refuse_truncation(requests: list[Any], model: Any) -> None:
    """Backends cut a long prompt from the left, which would remove more of a prompt with filler."""
    limit = harness.context_limit(model)
    if limit is None:
        return
    for request in requests:
        context, generation = request.args
        length = len(model.tok_encode(context)) if isinstance(context, str) else 0
        if length + int(generation["max_gen_toks"]) > limit:
            raise does_not_fit(request, length, generation["max_gen_toks"], limit)


def does_not_fit(request: Any, length: int, budget: int, limit: Any) -> ValueError:
    problem = (request.doc or {}).get("problem_id", request.doc_id)
    return ValueError(
        f"{request.task_name}, problem {problem}: {length} prompt tokens and {budget} new ones do not fit the "
        f"context of {limit}, and the prompt will not be truncated. Lower --gen_kwargs max_gen_toks (this "
        f"prompt leaves {max(0, limit - length)}), or raise max_length in --model_args if the model allows."
    )


def warn_of_identical_repeats(task: str, repeats: int, generation: dict[str, Any], model: Any) -> None:
    if repeats == 1 or getattr(model, "arm", None):
        return
    if not generation.get("do_sample") or generation.get("top_k") == 1:
        logger.warning(
            f"{task}: decoding is greedy, so all {repeats} repeats will be identical. "
            "To sample, pass --gen_kwargs temperature=0.6."
        )
    elif generation.get("seed", 0 if harness.is_api_model(model) else None) is not None:
        logger.warning(
            f"{task}: every request carries the same seed, so a server that honours it will give identical "
            "repeats. Pass --gen_kwargs seed=None."
        )
