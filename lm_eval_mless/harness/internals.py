"""The reaches into the private parts of lm-eval's backends. The tests run each against the real one."""

import copy
import sys
from typing import Any

from lm_eval.api.model import LM, TemplateLM

from lm_eval_mless.harness.call import caller_locals


def bypass_response_cache(model: LM) -> None:
    """Called from `set_cache_hook`: make the `--use_cache` wrapper pass every request straight on."""
    if wrapper := caller_locals("lm_eval.api.model", "CachingLM.__init__").get("self"):
        for request_type in ("generate_until", "loglikelihood", "loglikelihood_rolling"):
            setattr(wrapper, request_type, getattr(model, request_type))


def use_global_rank(model: LM) -> None:
    """`hf` splits the work only between GPUs, and by local rank, which repeats on a second machine."""
    if hasattr(model, "accelerator"):
        model._rank = model.accelerator.process_index
        model._world_size = model.accelerator.num_processes


def generate_as_stock(model: LM, prompts: Any, stop: list[str], new_tokens: int, **options: Any) -> Any:
    """`hf`'s own call of `generate`, except that a checkpoint's `max_new_tokens` cannot beat the budget."""
    return model._model_generate(prompts, max_length=None, stop=stop, max_new_tokens=new_tokens, **options)


def is_api_model(model: LM | None) -> bool:
    """Whether `model` is one of lm-eval's HTTP backends."""
    api_models = sys.modules.get("lm_eval.models.api_models")
    return api_models is not None and isinstance(model, api_models.TemplateAPI)


def request_body(model: LM, generation: dict[str, Any]) -> dict[str, Any]:
    """What an HTTP backend would send with these settings. Nothing is sent."""
    messages = [{"role": "user", "content": ""}]
    try:
        return model._create_payload(messages, generate=True, gen_kwargs=copy.deepcopy(generation), seed=0, eos=None)
    except Exception:  # Someone's own backend may want other messages; then nothing is known.
        return {}


def can_count_tokens(model: LM | None) -> bool:
    return isinstance(model, TemplateLM) and getattr(model, "tokenizer", None) is not None


def context_limit(model: LM | None) -> int | None:
    """The length to which the backend would cut prompt and answer together; None if it does not tell."""
    if not can_count_tokens(model) or (is_api_model(model) and not getattr(model, "tokenized_requests", False)):
        return None
    return getattr(model, "max_length", None)
