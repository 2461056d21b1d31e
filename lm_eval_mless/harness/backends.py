"""How a study decodes on any backend, and the checks that keep a backend from spoiling it unseen."""

import contextlib
from collections.abc import Mapping
from typing import Any

from lm_eval.api.model import LM

from lm_eval_mless.grading.thought import has_thought, opens_thought
from lm_eval_mless.harness import internals
from lm_eval_mless.harness.requests import TrialRequest
from lm_eval_mless.interventions.registry import INTERVENTIONS
from lm_eval_mless.log import logger
from lm_eval_mless.records.format import RETOKENIZING_SLACK

DEFAULT_GENERATION = {
    "until": ["\nProblem:", "\nQuestion:"],
    "max_gen_toks": 2048,
    "do_sample": False,
    "temperature": 0.0,
    "repetition_penalty": 1.0,  # A checkpoint's own penalty would count the filler's tokens.
}

# From the lowest rank to the highest, as lm-eval reads them.
_BUDGET_NAMES = ("max_completion_tokens", "max_tokens", "max_new_tokens", "max_gen_toks")
_STOCK_BUDGET = 256
_BUDGET_FOR_THOUGHT = 8192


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


def drop_unfit_defaults(generation: dict[str, Any], chosen: set[str], model: LM | None, is_chat: bool) -> None:
    """`chosen` names the settings that the user gave."""
    if is_chat and "until" not in chosen and generation.get("until") == DEFAULT_GENERATION["until"]:
        generation["until"] = []  # They would fire inside thought, and where the problem is restated.
    if not internals.is_api_model(model):
        return
    if None in internals.request_body(model, generation).get("stop_sequences", ()):
        del generation["until"]  # That backend turns an empty list into one that its server refuses.
    if "repetition_penalty" not in chosen and generation.pop("repetition_penalty", None):
        logger.warning(
            "No repetition_penalty is sent by default, because strict OpenAI-style servers refuse the field. "
            "If yours applies the checkpoint's own, as vLLM's does, pass --gen_kwargs repetition_penalty=1.0."
        )


def overruled(generation: dict[str, Any], model: LM | None) -> dict[str, Any]:
    """The settings that an HTTP backend will replace, with what it sends in their place."""
    body = internals.request_body(model, generation) if internals.is_api_model(model) else {}
    sent: dict[str, Any] = {}
    if body.get("temperature", generation.get("temperature", 0)) != generation.get("temperature", 0):
        sent |= {"do_sample": body["temperature"] > 0, "temperature": float(body["temperature"])}
    if "temperature" in body and generation.get("until") and not (body.get("stop") or body.get("stop_sequences")):
        sent["until"] = []
    if sent:
        logger.warning(f"For this model's name, the backend sends {sent} in place of the settings given.")
    return sent


def budget_of(generation: dict[str, Any], model: LM | None) -> int:
    named = [generation[name] for name in _BUDGET_NAMES if name in generation]
    return int(named[-1] if named else getattr(model, "max_gen_toks", _STOCK_BUDGET))


def refuse_truncation(requests: list[TrialRequest], model: LM | None) -> None:
    """Backends cut a long prompt from the left, which would remove more of a prompt with filler."""
    limit = internals.context_limit(model)
    if model is None or limit is None or not all(isinstance(request.args[0], str) for request in requests):
        logger.warning(
            f"{requests[0].task_name}: the backend gives no tokenizer or no context length, so nothing checks that "
            "the prompts fit. One that it cuts loses more with filler than without."
        )
        return
    for request in requests:
        context, rest = request.args[:2]
        if isinstance(rest, dict):
            length, budget = len(model.tok_encode(context)), budget_of(rest, model)
        else:  # The continuation's last token is only predicted.
            length, budget = len(model.tok_encode(context + str(rest))) - 1, 0
        if length + budget > limit:
            raise does_not_fit(f"{request.task_name}, problem {request.trial.problem_id}", length, budget, limit)


def does_not_fit(what: str, length: int, budget: int, limit: int) -> ValueError:
    return ValueError(
        f"{what}: {length} prompt tokens and {budget} new ones do not fit the context of {limit}, and the prompt "
        f"will not be truncated. Lower --gen_kwargs max_gen_toks (this prompt leaves {max(0, limit - length)}) or "
        "--num_fewshot, or raise max_length in --model_args if the model allows."
    )


def refuse_ignored_intervention(arguments: Mapping[str, Any], model: LM | None) -> None:
    """Many backends swallow arguments that they do not know."""
    applied = getattr(getattr(model, "intervention", None), "name", None)
    for name in INTERVENTIONS:
        if model is not None and arguments.get(name) and name != applied:
            raise ValueError(f"`{name}` would be ignored. It needs --model hf-mless, and belongs in --model_args.")


def warn_of_identical_repeats(task: str, repeats: int, generation: dict[str, Any], model: LM | None) -> None:
    intervention = getattr(model, "intervention", None)
    if repeats == 1 or (intervention and intervention.is_random):
        return
    sent = internals.request_body(model, generation) if internals.is_api_model(model) else generation
    if not generation.get("do_sample") or generation.get("top_k") == 1:
        logger.warning(
            f"{task}: decoding is greedy, so all {repeats} repeats will be identical. "
            "Use `wordings`, or to sample, pass --gen_kwargs temperature=0.6."
        )
    elif sent.get("seed") is not None:
        logger.warning(
            f"{task}: every request carries the same seed, so a server that honours it will give identical "
            "repeats. Pass --gen_kwargs seed=None."
        )


def warn_of_cut_thought(request: TrialRequest, model: LM | None, is_chat: bool) -> None:
    context, generation = request.args[:2]
    budget = budget_of(generation, model)
    template = str(getattr(getattr(model, "tokenizer", None), "chat_template", "")) if is_chat else ""
    text = context.removesuffix(request.trial.prompt.prefill) if isinstance(context, str) else ""
    is_switched_off = has_thought(text[-40:]) and not opens_thought(text)
    if budget < _BUDGET_FOR_THOUGHT and (opens_thought(text) or (has_thought(template) and not is_switched_off)):
        logger.warning(
            f"This looks like a reasoning model, and {budget} new tokens will often end inside its thought, which "
            "counts as no answer. Pass --gen_kwargs max_gen_toks=16384 or more."
        )


def is_cut_off(request: TrialRequest, number: int, model: LM | None) -> bool | None:
    """Whether this response ran into its budget: as the backend says, or by its token count. None if neither tells."""
    if request.finishes:
        return request.finishes[number] == "length"
    if model is not None and internals.can_count_tokens(model):
        with contextlib.suppress(TypeError):  # Not every backend's `tok_encode` takes this argument.
            tokens = len(model.tok_encode(request.resps[number] or " ", add_special_tokens=False))
            if tokens >= budget_of(request.args[1], model) * (1 - RETOKENIZING_SLACK):
                return True
            return None if removes_thought(model) else False
    return None


def removes_thought(model: LM | None) -> bool:
    return getattr(model, "think_end_token", None) is not None
