"""Holds what the calls of the model share during one evaluation, however many rounds of requests that makes."""

import contextlib
import os
import time
import uuid
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from lm_eval.api.instance import Instance

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.interventions import as_stored
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.adapter.answers import Answers
from lm_eval_mless.harness.adapter.generation import sequences_at_once
from lm_eval_mless.harness.adapter.jobs import plan_jobs, prompts_to_record
from lm_eval_mless.harness.adapter.likelihoods import Likelihoods, Score
from lm_eval_mless.harness.adapter.loading import LoadedLM
from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.harness.registration import MODEL_NAME
from lm_eval_mless.model import devices, fingerprints
from lm_eval_mless.model.decoding.paths import possible_paths
from lm_eval_mless.model.decoding.runner import DecodingPath
from lm_eval_mless.model.fingerprints import weights_fingerprint
from lm_eval_mless.model.probe.control import CONTROL_PROBLEMS
from lm_eval_mless.model.probe.recorder import Recorder
from lm_eval_mless.results.answers import tell_of_unused
from lm_eval_mless.results.format import FORMAT_VERSION, MANIFEST_PATTERN, Manifest, UnusableFile
from lm_eval_mless.results.record import Record


class RecordedRun:
    """Records and answers requests into one record, under one run id. Each part is made when it is first needed."""

    def __init__(self, lm: LoadedLM, call: LmEvalCall | None) -> None:
        self.lm, self.call = lm, call
        self.request_types: set[str] = set()
        """The types of request that it has been given so far."""
        self.seed: int | None = None

    def includes(self, call: LmEvalCall | None, request_type: str | None) -> bool:
        """Tell whether a call of the model is a further part of this run."""
        started, our_start = (call and call.started), (self.call and self.call.started)
        if started or our_start:
            return started == our_start
        # Without `simple_evaluate`, nothing marks the end, but `evaluate` makes only one call for each type.
        return bool(self.request_types and request_type) and request_type not in self.request_types

    def reply_to(self, requests: list[Instance], expected_requests: int | None, is_quiet: bool) -> list[Reply]:
        """Record the attention of these generation requests, and answer them."""
        self._begin("generate_until", any(r.args[1].get("do_sample") or r.args[1].get("temperature") for r in requests))
        jobs = plan_jobs(self.lm, requests, self.seed)
        self._record_attention(requests, is_quiet)
        responses = self.answers.complete(jobs, expected_requests, is_quiet)
        return [
            Reply(response.text, response.finish, response.tokens, len(job.sequence.prompt))
            for job, response in zip(jobs, responses, strict=True)
        ]

    def score(self, requests: list[Instance], is_quiet: bool) -> list[Score]:
        """Record the attention of these log-likelihood requests, and answer them."""
        self._begin("loglikelihood", is_sampled=False)
        self._record_attention(requests, is_quiet)
        self.release_cache()
        return self.likelihoods.complete(requests, self.seed, is_quiet)

    def sequences_at_once(self, requests: list[Instance]) -> int:
        """Return how many generation requests like these would be in flight."""
        (job,) = plan_jobs(self.lm, [max(requests, key=lambda request: len(request.args[0]))], self.seed)
        return sequences_at_once(self.lm, self.paths[0], job.options, job.sequence.longest)

    def describe(self) -> dict[str, Any]:
        """Return what the results say of the run, as their `config.mless`."""
        described = describe_setup(self.lm, self.answers.describe() if "answers" in vars(self) else {"decoding": ""})
        if self.request_types and self.record:
            described |= link_to(self.record, self.results_folder) | {"weights": self.weights}
        return described

    def release_cache(self) -> bool:
        """Free the device memory that is kept from round to round, and tell whether there was any."""
        return any([path.release() for path in vars(self).get("paths", ())])  # noqa: C419 (each must be called)

    @property
    def results_folder(self) -> Path | None:
        return self.call.results_folder if self.call else None

    @property
    def records_root(self) -> Path | None:
        return self.lm.arguments.records_root(self.results_folder)

    @cached_property
    def weights(self) -> str:
        return weights_fingerprint(self.lm.model)

    @cached_property
    def paths(self) -> list[DecodingPath]:
        return possible_paths(self.lm.decoder, self.lm.arguments.decoding)

    @cached_property
    def record(self) -> Record | None:
        root = self.records_root
        # The paged path shares its folder with its compiled form and its fallback. The answers' keys tell them apart.
        decoding = next(path.description for path in self.paths if path.name != "compiled")
        return open_record(self.lm, root, self.weights, decoding, self.seed) if root else None

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.lm, self.paths, self.record)

    @cached_property
    def likelihoods(self) -> Likelihoods:
        return Likelihoods(self.lm, self.record)

    @cached_property
    def recorder(self) -> Recorder | None:
        lm = self.lm
        if not (self.record and lm.coverage.layers):
            return None
        control_problems = max(1, CONTROL_PROBLEMS // lm.world_size) if lm.coverage.has_control else 0
        return Recorder(lm.decoder, lm.encoder, self.record, control_problems)

    def _begin(self, request_type: str, is_sampled: bool) -> None:
        self.request_types.add(request_type)
        if self.call and self.call.seed is not None:
            self.seed = self.call.seed
        elif is_sampled or (self.lm.intervention and self.lm.intervention.is_random):
            # Unless someone set it, torch's seed differs at every start, which must not keep greedy runs from resuming.
            self.seed = torch.initial_seed()
        else:
            self.seed = None

    def _record_attention(self, requests: list[Instance], is_quiet: bool) -> None:
        if self.recorder and (prompts := prompts_to_record(requests)):
            show_progress = not is_quiet and self.lm.rank == 0
            self.recorder.record_all(prompts, self.lm.arguments.resume, show_progress, self.release_cache)


_UNRECORDED_DIFFERENCES = "weights, config, tokenizer, kind of device, decoding path, or whether the dtype was named"
_FORMAT_OF_THE_ANSWERS = 3
"""The last format version that changed how answers and recordings are stored."""


def describe_setup(lm: LoadedLM, decoding: dict[str, Any]) -> dict[str, Any]:
    """Return the device, dtype, decoding, versions and intervention, as the results store them."""
    kernels = ", Hub kernels" if getattr(lm.decoder.model, "use_kernels", False) else ""
    return {
        "device": devices.describe_device(lm.decoder.device),
        "dtype": devices.dtype_name(lm.decoder.dtype),
        **decoding,
        "decoding": decoding["decoding"] + kernels,
        "versions": fingerprints.library_versions(),
        **as_stored(lm.intervention),
    }


def _first_release_with_these_answers(lm: LoadedLM) -> str:
    """Releases that give the same answers share their records. Others must not, or a pair would mix their rounding."""
    if lm.decoder.device.type == "cpu" and devices.dtype_name(lm.decoder.dtype) == "bfloat16":
        return "0.5.0"
    hides_in_16_bits = lm.intervention and lm.intervention.acts_on_filler and lm.decoder.dtype.itemsize == 2
    return "0.4.0" if hides_in_16_bits else "0.3.0"


def open_record(lm: LoadedLM, root: Path, weights: str, decoding: str, seed: int | None) -> Record:
    """Begin a new run in the folder that all runs of these weights and settings share."""
    run_id = [uuid.uuid4().hex[:16]]
    if lm.world_size > 1:
        broadcast_object_list(run_id)
    described = describe_setup(lm, {"decoding": decoding})
    is_random = lm.intervention and lm.intervention.is_random
    versions = described["versions"] | {"lm-eval-mless": _first_release_with_these_answers(lm)}
    record_id = digest(
        _FORMAT_OF_THE_ANSWERS,
        weights,
        fingerprints.setup_fingerprint(lm.model.config, lm.tokenizer),
        described | {"device": lm.decoder.device.type, "versions": versions},
        (lm.encoder.add_special_tokens, lm.mixed_precision_dtype, seed if is_random else None),
        *["unbatched"] * lm.chose_16_bits,  # With a named dtype, stock generation's answers depend on the batch.
    )
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        run_id=run_id[0],
        created=time.time(),
        source=MODEL_NAME,
        layers=lm.coverage.layers,
        device=described["device"],
        dtype=described["dtype"],
        versions=described["versions"],
        seed=seed,
        interventions=as_stored(lm.intervention),
        limits=lm.coverage.limits,
    )
    record = Record(root / record_id, manifest)
    if lm.rank == 0:
        if lm.arguments.resume and not record.folder.exists():
            _tell_of_other_records(root, manifest)
        record.save_manifest()
    return record


def _tell_of_other_records(root: Path, ours: Manifest) -> None:
    """Say why a run that begins a new record uses none of those beside it."""
    for folder, path in {path.parent: path for path in sorted(root.glob(f"*/{MANIFEST_PATTERN}"))}.items():
        with contextlib.suppress(UnusableFile, OSError):
            theirs = Record.open(path).manifest
            facts = ("source", "dtype", "versions", "interventions")
            differing = [fact for fact in facts if getattr(ours, fact) != getattr(theirs, fact)]
            what = ", ".join(differing) or _UNRECORDED_DIFFERENCES
            tell_of_unused(folder, f"this run differs from theirs in: {what}")


def link_to(record: Record, results_folder: Path | None) -> dict[str, str]:
    """Return the fields by which the results find their record."""
    place = record.folder
    if results_folder:
        with contextlib.suppress(ValueError):  # On Windows, no relative path leads to another drive.
            place = Path(os.path.relpath(record.folder, results_folder))
    return {"run_id": record.manifest.run_id, "record": place.as_posix()}
