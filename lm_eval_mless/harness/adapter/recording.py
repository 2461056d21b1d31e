"""Opens the record that a run of `hf-mless` writes into, and describes the run for the results."""

import contextlib
import os
import time
import uuid
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.interventions import as_stored
from lm_eval_mless.harness.adapter.loading import LoadedLM
from lm_eval_mless.harness.registration import MODEL_NAME
from lm_eval_mless.model import devices, fingerprints
from lm_eval_mless.results.answers import tell_of_unused
from lm_eval_mless.results.format import FORMAT_VERSION, MANIFEST_PATTERN, Manifest, UnusableFile
from lm_eval_mless.results.record import Record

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


def open_record(lm: LoadedLM, root: Path, weights: str, decoding: str, seed: int | None) -> Record:
    """Begin a new run in the folder that all runs of these weights and settings share."""
    run_id = [uuid.uuid4().hex[:16]]
    if lm.world_size > 1:
        broadcast_object_list(run_id)
    described = describe_setup(lm, {"decoding": decoding})
    is_random = lm.intervention and lm.intervention.is_random
    # Releases that give the same answers share their records. The last change was to hiding in 16 bits.
    hides_in_16_bits = lm.intervention and lm.intervention.acts_on_filler and lm.decoder.dtype.itemsize == 2
    versions = described["versions"] | {"lm-eval-mless": "0.4.0" if hides_in_16_bits else "0.3.0"}
    record_id = digest(
        _FORMAT_OF_THE_ANSWERS,
        weights,
        fingerprints.setup_fingerprint(lm.model.config, lm.tokenizer),
        described | {"device": lm.decoder.device.type, "versions": versions},
        (lm.encoder.add_special_tokens, lm.mixed_precision_dtype, seed if is_random else None),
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
            what = ", ".join(differing) or "weights, config, tokenizer, kind of device or decoding path"
            tell_of_unused(folder, f"this run differs from theirs in: {what}")


def link_to(record: Record, results_folder: Path | None) -> dict[str, str]:
    """Return the fields by which the results find their record."""
    place = record.folder
    if results_folder:
        with contextlib.suppress(ValueError):  # On Windows, no relative path leads to another drive.
            place = Path(os.path.relpath(record.folder, results_folder))
    return {"run_id": record.manifest.run_id, "record": place.as_posix()}
