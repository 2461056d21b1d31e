"""Writes the record for a run that has none, from its logged prompts."""

import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedTokenizerBase

from lm_eval_mless.common.digest import digest
from lm_eval_mless.common.log import logger
from lm_eval_mless.experiment.interventions import as_stored, parse_layer_set
from lm_eval_mless.model import devices, fingerprints
from lm_eval_mless.model.architectures import UnsupportedModel
from lm_eval_mless.model.checkpoints import Checkpoint
from lm_eval_mless.model.dtypes import default_dtype
from lm_eval_mless.model.probe.control import CONTROL_PROBLEMS
from lm_eval_mless.model.probe.coverage import plan_coverage
from lm_eval_mless.model.probe.recorder import Recorder, TrialPrompt
from lm_eval_mless.model.tokens import Encoder, PlacedPrompt
from lm_eval_mless.results.format import FORMAT_VERSION, RECORDS_FOLDER, RETOKENIZING_SLACK, Finish, Manifest, Response
from lm_eval_mless.results.record import Record
from lm_eval_mless.results.run import Result, Run, Sample


@dataclass(frozen=True)
class ProbeOptions:
    """The flags of `mless-probe`."""

    pretrained: str | None = None
    layers: str | None = None
    device: str | None = None
    dtype: str | None = None
    trust_remote_code: bool = False
    force: bool = False
    limit: int | None = None


def probe_run(run: Run, options: ProbeOptions) -> int:
    """Record whatever the run's record lacks, and return how many prompts that took."""
    results = list(run.tasks.values())
    # Under `mless-run` each condition has problems of its own, and each of those needs the baseline's prompt too.
    chosen = {
        (result.experiment.problem_set, key) for result in results for key in list(result.samples)[: options.limit]
    }
    samples = [
        (result, one)
        for result in results
        for key, one in result.samples.items()
        if (result.experiment.problem_set, key) in chosen
    ]
    if not samples:
        raise ValueError("It has no logged prompts of a *_mless task. Run one with --log_samples.")
    earlier = None if options.force else run.record
    if earlier and _is_complete(earlier, samples, options):
        return 0

    checkpoint = checkpoint_of(run, options.pretrained, options.trust_remote_code)
    config = checkpoint.config()
    asked = parse_layer_set(options.layers or 1, getattr(config.get_text_config(), "num_hidden_layers", 1000))
    asked = sorted({*asked, *(earlier.manifest.layers if earlier else ())})
    device = torch.device(options.device or devices.default_device())
    dtype = options.dtype or dtype_of(run) or default_dtype(device, config)
    dtype = devices.dtype_name(config.dtype or "float32") if dtype == "auto" else dtype
    encoder = encoder_of(run, checkpoint, is_overridden=options.pretrained is not None)
    decoder = checkpoint.first_blocks(max(asked), getattr(torch, dtype), device)
    coverage = plan_coverage(decoder, encoder, asked)
    if not coverage.layers:
        raise UnsupportedModel(coverage.limits[0])
    for limit in coverage.limits:
        logger.warning(limit)

    generated = list(run.record.log.responses()) if run.record and not run.record.manifest.estimated_lengths else []
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        run_id=run.run_id,
        created=time.time(),
        source="mless-probe",
        layers=coverage.layers,
        device=devices.describe_device(device),
        dtype=dtype,
        versions=fingerprints.library_versions(),
        seed=run.record.manifest.seed if run.record else results[0].experiment.seed,
        interventions=as_stored(run.intervention),
        estimated_lengths=not generated,
        checkpoint=checkpoint.name,
        limits=coverage.limits,
        problem_limit=options.limit,
    )
    record_id = digest(
        (FORMAT_VERSION, fingerprints.weights_fingerprint(decoder.model), manifest.versions, device.type),
        fingerprints.setup_fingerprint(config, encoder.tokenizer),
        (encoder.add_special_tokens, encoder.doubles_bos, encoder.tokenizer.chat_template),
        run.intervention and (manifest.interventions, manifest.seed),
    )
    record = Record(_folder_inside(run.path.parent, record_id), manifest)
    recorder = Recorder(decoder, encoder, record, CONTROL_PROBLEMS if coverage.has_control else 0)
    prompts = [_trial_prompt(result, sample, encoder) for result, sample in samples]
    probed = recorder.record_all(prompts, reuse=not options.force, show_progress=True)
    record.log.save_responses([replace(r, key="") for r in generated] or _estimated_responses(run, encoder.tokenizer))
    record.save_manifest()  # Last: until then, readers keep to any earlier record.
    return probed


def _folder_inside(results_folder: Path, record_id: str) -> Path:
    folder = results_folder / RECORDS_FOLDER / record_id
    for place in (folder, folder / "prompts"):
        if not place.resolve().is_relative_to(results_folder.resolve()):
            raise ValueError(f"{place} is a link out of the results' folder, and nothing is written there.")
    return folder


def _trial_prompt(result: Result, sample: Sample, encoder: Encoder) -> TrialPrompt:
    placed = PlacedPrompt.find(text_of(sample, encoder), sample.prompt, sample.spans, sample.prefill)
    wording = 0 if result.experiment.wordings > 1 else None
    return TrialPrompt(result.task, sample.problem_id, sample.prompt_hash, placed, sample.baseline_task, wording)


def _is_complete(record: Record, samples: list[tuple[Result, Sample]], options: ProbeOptions) -> bool:
    """Whether the record has all that was asked for. One of format 1 lacks the control and the tokens' text."""
    manifest = record.manifest
    wanted = set(parse_layer_set(options.layers, depth=1000)) - {1} if options.layers else set()
    is_as_asked = options.dtype in (None, manifest.dtype) and options.pretrained in (None, manifest.checkpoint)
    if not (is_as_asked and manifest.layers and wanted <= set(manifest.layers) and not manifest.is_first_format):
        return False
    return all(record.find_recording(result.task, sample.problem_id, sample.prompt_hash) for result, sample in samples)


def _estimated_responses(run: Run, tokenizer: PreTrainedTokenizerBase) -> list[Response]:
    """List the responses with their length and finish. Where the backend told neither, they are estimated."""
    responses = []
    for result in (result for result in run.tasks.values() if result.experiment.generation):
        budget = result.experiment.generation.get("max_gen_toks")
        for sample in result.samples.values():
            for outcome in (outcome for outcome in sample.outcomes if not outcome.failure):
                tokens = outcome.tokens or len(tokenizer.encode(outcome.text, add_special_tokens=False))
                is_cut = isinstance(budget, int) and tokens >= budget * (1 - RETOKENIZING_SLACK)
                finish: Finish = outcome.finish or ("length" if is_cut else "unknown")
                place = result.task, sample.problem_id, outcome.repeat, sample.prompt_hash
                responses.append(Response(*place, tokens, finish, wording=outcome.wording))
    return responses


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


def _switch(value: object) -> bool | None:
    """Arguments that were logged as one string are all text."""
    return {"true": True, "false": False}.get(str(value).lower())
