"""Opens the record that a run of `hf-mless` writes into, and describes the run for the results."""

import contextlib
import os
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list

from lm_eval_mless.adapter.host import Host
from lm_eval_mless.digest import digest
from lm_eval_mless.harness.registration import MODEL_NAME
from lm_eval_mless.interventions.registry import as_stored
from lm_eval_mless.models import devices, fingerprints
from lm_eval_mless.probe.coverage import Coverage
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import FORMAT_VERSION, Manifest


@dataclass(frozen=True)
class OpenRecord:
    record: Record
    link: dict[str, str]
    """Goes into the results."""


def describe(lm: Host, decoding: str) -> dict[str, Any]:
    kernels = ", Hub kernels" if getattr(lm.decoder.model, "use_kernels", False) else ""
    return {
        "device": devices.describe_device(lm.decoder.device),
        "dtype": devices.dtype_name(lm.decoder.dtype),
        "decoding": decoding + kernels,
        "versions": fingerprints.library_versions(),
        **as_stored(lm.intervention),
    }


def open_record(
    lm: Host, root: Path, results_folder: Path | None, coverage: Coverage, decoding: str, seed: int | None
) -> OpenRecord:
    run_id = [uuid.uuid4().hex[:16]]
    if lm.world_size > 1:
        broadcast_object_list(run_id)
    described, weights = describe(lm, decoding), fingerprints.weights_fingerprint(lm.model)
    is_random = lm.intervention and lm.intervention.is_random
    record_id = digest(
        FORMAT_VERSION,
        weights,
        fingerprints.setup_fingerprint(lm.model.config, lm.tokenizer),
        described | {"device": lm.decoder.device.type},
        (lm.encoder.add_special_tokens, lm.mixed_precision_dtype, seed if is_random else None),
    )
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        run_id=run_id[0],
        created=time.time(),
        source=MODEL_NAME,
        layers=coverage.layers,
        device=described["device"],
        dtype=described["dtype"],
        versions=described["versions"],
        seed=seed,
        interventions=as_stored(lm.intervention),
        limits=coverage.limits,
    )
    record = Record(root / record_id, manifest)
    if lm.rank == 0:
        record.save_manifest()
    place = record.folder
    if results_folder:
        with contextlib.suppress(ValueError):  # On Windows, no relative path leads to another drive.
            place = Path(os.path.relpath(record.folder, results_folder))
    return OpenRecord(record, {"run_id": run_id[0], "record": place.as_posix(), "weights": weights})
