"""Writes the record for a run that has none, from its logged prompts."""

import time
from dataclasses import dataclass, replace
from typing import Any

import torch

from lm_eval_mless.digest import digest
from lm_eval_mless.models import devices as environment
from lm_eval_mless.models.tokens import Encoder, PlacedPrompt
from lm_eval_mless.probe.backends import checkpoint_of, dtype_of, encoder_of, text_of
from lm_eval_mless.probe.recorder import Recorder, StudyPrompt, parse_layers
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import FORMAT_VERSION, RECORDS_FOLDER, Finish, Manifest, Response
from lm_eval_mless.records.run import Run, Sample

_RETOKENIZING_SLACK = 0.01  # Text tokenized again can come out a little shorter than it was generated.


@dataclass(frozen=True)
class ProbeOptions:
    pretrained: str | None = None
    layers: str | None = None
    device: str | None = None
    dtype: str | None = None
    trust_remote_code: bool = False
    force: bool = False


def probe_run(run: Run, options: ProbeOptions) -> int:
    """Returns how many prompts had to be probed."""
    samples = [(task, sample) for task, leaf in run.leaves.items() for sample in leaf.samples.values()]
    if not samples:
        raise ValueError("It has no samples, and so no prompts. Run lm_eval with --log_samples.")
    earlier = None if options.force else run.record
    if earlier and _is_complete(earlier, samples, options):
        return 0

    checkpoint = checkpoint_of(run, options.pretrained, options.trust_remote_code)
    config = checkpoint.config()
    layers = parse_layers(options.layers or 1, config.get_text_config().num_hidden_layers)
    layers = sorted({*layers, *(earlier.manifest.layers if earlier else ())})
    device = torch.device(options.device or environment.default_device())
    dtype = options.dtype or dtype_of(run) or environment.default_dtype(device)
    dtype = environment.dtype_name(config.dtype or "float32") if dtype == "auto" else dtype
    encoder = encoder_of(run, checkpoint, is_overridden=options.pretrained is not None)
    decoder = checkpoint.first_blocks(max(layers), getattr(torch, dtype), device)

    generated = list(run.record.responses()) if run.record and not run.record.manifest.estimated_lengths else []
    manifest = Manifest(
        *(FORMAT_VERSION, run.run_id, time.time(), "mless-probe", layers),
        device=environment.describe_device(device),
        dtype=dtype,
        versions=environment.library_versions(),
        seed=run.record.manifest.seed if run.record else run.config.get("torch_seed"),
        arm=run.link.get("arm"),
        estimated_lengths=not generated,
        checkpoint=checkpoint.name,
    )
    record_id = digest(
        (FORMAT_VERSION, environment.weights_fingerprint(decoder.model), manifest.versions, device.type),
        environment.setup_fingerprint(config, encoder.tokenizer),
        (encoder.add_special_tokens, encoder.doubles_bos, encoder.tokenizer.chat_template),
        manifest.arm and (manifest.arm, manifest.seed),
    )
    record = Record(run.path.parent / RECORDS_FOLDER / record_id, manifest)
    prompts = [_study_prompt(task, sample, encoder) for task, sample in samples]
    probed = Recorder(decoder, encoder, record).record_all(prompts, reuse=not options.force, show_progress=True)
    record.save_responses([replace(r, key="") for r in generated] or _estimated_responses(run, encoder.tokenizer))
    record.save_manifest()  # Last: until then, readers keep to any earlier record.
    return probed


def _study_prompt(task: str, sample: Sample, encoder: Encoder) -> StudyPrompt:
    placed = PlacedPrompt.find(text_of(sample, encoder), sample.prompt, sample.spans)
    return StudyPrompt(task, sample.problem_id, sample.prompt_hash, placed, sample.baseline_task)


def _is_complete(record: Record, samples: list[tuple[str, Sample]], options: ProbeOptions) -> bool:
    manifest = record.manifest
    wanted = parse_layers(options.layers or 1, depth=10_000)
    is_as_asked = options.dtype in (None, manifest.dtype) and options.pretrained in (None, manifest.checkpoint)
    if not is_as_asked or not set(wanted) <= set(manifest.layers):
        return False
    return all(record.has_recording(task, sample.problem_id, sample.prompt_hash) for task, sample in samples)


def _estimated_responses(run: Run, tokenizer: Any) -> list[Response]:
    """lm-eval logs neither a response's length nor why it ended."""
    responses = []
    for task, leaf in run.leaves.items():
        budget = int(leaf.generation["max_gen_toks"])
        for sample in leaf.samples.values():
            for repeat, attempt in enumerate(sample.attempts):
                tokens = len(tokenizer.encode(attempt.text, add_special_tokens=False))
                finish: Finish = "length" if tokens >= budget * (1 - _RETOKENIZING_SLACK) else "unknown"
                responses.append(Response(task, sample.problem_id, repeat, sample.prompt_hash, tokens, finish))
    return responses
