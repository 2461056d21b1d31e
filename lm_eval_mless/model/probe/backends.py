"""Works out, from a run's results, which checkpoint its backend ran and which tokens it fed."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers

from lm_eval_mless.model.architectures import UnsupportedModel
from lm_eval_mless.model.checkpoints import Checkpoint
from lm_eval_mless.model.tokens import Encoder
from lm_eval_mless.results.run import Run, Sample

_CHANGING_THE_MODEL = (
    *("peft", "delta", "lora_local_path", "gguf_file", "hf_overrides", "json_model_override_args"),
    *("rope_parameters", "rope_scaling", "rope_theta", "sliding_window"),
)


def checkpoint_of(run: Run, pretrained: str | None, trust_remote_code: bool) -> Checkpoint:
    """Find the checkpoint to load. `trust_remote_code` never comes from the results, which may be a stranger's."""
    if pretrained:
        return Checkpoint(pretrained, trust_remote_code=trust_remote_code)
    if changes := [name for name in _CHANGING_THE_MODEL if run.model_args.get(name)]:
        raise UnsupportedModel(
            f"The run changed its checkpoint with `{changes[0]}`. Save the model as it ran, and name that "
            "with --pretrained."
        )
    commit = run.identity.observed.get("commit", "")
    revision = commit if re.fullmatch(r"[0-9a-f]{40}", commit) else run.model_args.get("revision")
    subfolder = str(run.model_args.get("subfolder") or "")
    if Path(subfolder).is_absolute() or ".." in Path(subfolder).parts:
        raise UnsupportedModel(f"The run's `subfolder` leads out of its checkpoint: {subfolder}. Use --pretrained.")
    return Checkpoint(run.model, str(revision or "main"), subfolder, trust_remote_code)


def dtype_of(run: Run) -> str | None:
    """The dtype that the run used, if its results name one."""
    named = run.identity.facts.get("dtype", "")
    return {"half": "float16", "float": "float32"}.get(
        named, named if named in ("float32", "float16", "bfloat16") else None
    )


def encoder_of(run: Run, checkpoint: Checkpoint, is_overridden: bool) -> Encoder:
    """Load the tokenizer, set to add special tokens as the run's backend did."""
    arguments = run.model_args
    named = arguments.get("tokenizer") or arguments.get("tokenizer_path")
    if named and named != checkpoint.name and not is_overridden:
        checkpoint = replace(
            checkpoint,
            name=str(named),
            revision=str(arguments.get("tokenizer_revision") or arguments.get("revision") or "main"),
        )
    add_bos = _switch(arguments.get("add_bos_token"))
    is_server = "base_url" in arguments or "completions" in run.backend
    if not is_server and run.backend != "sglang":
        options = {} if add_bos is None else {"add_bos_token": add_bos}
        return Encoder(checkpoint.load(transformers.AutoTokenizer, **options), add_bos)

    if any(isinstance(sample.context, list) for task in run.tasks.values() for sample in task.samples.values()):
        adds_special_tokens = False  # The server's template writes them.
    elif is_server and (_switch(arguments.get("tokenized_requests")) is False or _has_no_tokenizer(arguments)):
        adds_special_tokens = True  # The server tokenized the text, in the default way.
    else:
        adds_special_tokens = bool(add_bos) or (run.backend == "sglang" and "gemma" in run.model.lower())
    return Encoder(checkpoint.load(transformers.AutoTokenizer), adds_special_tokens, doubles_bos=True)


def text_of(sample: Sample, encoder: Encoder) -> str:
    """The text that the model saw. Chat messages go through the checkpoint's own template."""
    if isinstance(sample.context, str):
        return sample.context
    messages = sample.context[:-1] if sample.prefill else sample.context
    return encoder.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + sample.prefill


def _has_no_tokenizer(arguments: dict[str, Any]) -> bool:
    return str(arguments.get("tokenizer_backend", "auto")).lower() == "none"


def _switch(value: Any) -> bool | None:
    """Arguments that were logged as one string are all text."""
    return {"true": True, "false": False}.get(str(value).lower())
