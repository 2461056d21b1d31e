"""Every change that we make to lm-eval's own objects goes through this module, and must have its row in PATCHES.

lm-eval imports it as it starts, so it imports nothing heavy.
"""

import contextlib
from collections.abc import Iterator

PATCHES = {
    # What is replaced: why lm-eval leaves no other way.
    ("__init__",): "TaskManager finds only its own tasks and those of --include_path, so ours are added to its index.",
    ("TaskIndex",): "TaskManager reads every task file anew, which takes longer than many a gate.",
    ("from_string",): "A task's templates are compiled anew for every document, which for a large task takes a minute.",
    ("from_cli",): "Only before EvaluatorConfig fills in its defaults can a default batch size be told from a choice.",
    ("add_tokenizer_info",): "This last step of simple_evaluate is the only place to take secrets out of the results.",
    ("save_results_aggregated", "save_results_samples"): "The tracker only warns if it could not write a file.",
    ("generate_until", "loglikelihood", "loglikelihood_rolling"): (
        "Our requests must be stored and retried, and kept from --use_cache, whose keys do not name the model."
    ),
    ("sampler", "doc_to_text", "doc_to_choice", "doc_to_target"): (
        "A task lays out its own prompt. While it does, it is given a condition's question and examples."
    ),
    (
        "apply_chat_template",
    ): "Each backend calls its tokenizer in its own way, and none takes further arguments for it.",
    ("cache_hook",): "A backend hands each answer to this before its call returns, so a crash need lose none.",
    ("tok_decode",): "`hf` drops the special tokens that mark a model's thought.",
    ("_model_generate",): "`vllm` returns only the text, and neither why it ended nor its length.",
    ("_rank", "_world_size"): "`hf` counts its processes on one machine only, and one process saves for all.",
}
_LISTED = {name for names in PATCHES for name in names}


_RELIED_ON = {
    "lm_eval.evaluator": ("evaluate", "add_tokenizer_info"),
    "lm_eval.config.evaluate_config": ("EvaluatorConfig._configure", "EvaluatorConfig.process_tasks"),
    "lm_eval.tasks.manager": ("TaskManager.load", "TaskManager._load_spec"),
    "lm_eval.api.group": ("Group.get_all_tasks", "Group.get_all_groups"),
    "lm_eval.api.task": tuple(
        f"ConfigurableTask.{name}"
        for name in ("build_all_requests", "fewshot_context", "doc_iterator", "apply_filters")
    ),
    "lm_eval.loggers": ("EvaluationTracker.save_results_aggregated", "EvaluationTracker.save_results_samples"),
}
"""What we replace or override. If one had gone, lm-eval would pass our version by in silence."""


def refuse_an_unfit_lm_eval() -> None:
    """Stop before anything is asked, if this lm-eval lacks what we reach into, as a checkout of its main may."""
    import operator
    from importlib import import_module, metadata

    for module, names in _RELIED_ON.items():
        for name in names:
            try:
                operator.attrgetter(name)(import_module(module))
            except (ImportError, AttributeError):
                raise ImportError(
                    f"lm-eval {metadata.version('lm-eval')} has no {module}.{name}, which lm-eval-mless needs. "
                    "Install lm-eval 0.4.13, or a later lm-eval-mless."
                ) from None


def patch(owner: object, **attributes: object) -> None:
    """Give one of lm-eval's objects, classes or modules these attributes for good."""
    assert attributes.keys() <= _LISTED, f"Give each of {list(attributes)} its row in PATCHES."
    for name, value in attributes.items():
        setattr(owner, name, value)


@contextlib.contextmanager
def replacing(owner: object, **attributes: object) -> Iterator[None]:
    """Give one of lm-eval's objects these attributes for a while, in place of its own or its class's."""
    assert attributes.keys() <= _LISTED, f"Give each of {list(attributes)} its row in PATCHES."
    own = {name: vars(owner)[name] for name in attributes if name in vars(owner)}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]
        vars(owner).update(own)
