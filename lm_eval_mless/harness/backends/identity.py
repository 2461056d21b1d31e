"""Finds out which model a running backend holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
from lm_eval.api.model import LM

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.model import Model
from lm_eval_mless.harness.backends.server import Server

_ARGUMENTS_THAT_NAME_FILES = ("pretrained", "model", "peft", "delta", "lora_local_path", "gguf_file", "tokenizer")


def identify(lm: LM, backend: str, arguments: Mapping[str, Any], server: Server | None) -> Model:
    """Describe a model by its weights where this process holds them, and otherwise by its files or its server."""
    if server:
        address = {"model": server.name, "base_url": lm.base_url}
        return Model.of(backend, {**arguments, **address}, {"served model": server.served_model})
    if weights := weights_of(lm):
        dtype = str(getattr(getattr(lm, "model", None), "dtype", "")).removeprefix("torch.")
        return Model.of(backend, arguments, {"weights": weights, "dtype": dtype})
    files = [files_of(str(arguments.get(key) or "")) for key in _ARGUMENTS_THAT_NAME_FILES]
    snapshot = downloaded_snapshot(
        str(arguments.get("pretrained") or arguments.get("model")), arguments.get("revision")
    )
    observed = {
        "checkpoint files": digest(files) if any(files) else None,
        "commit": snapshot.name if snapshot else None,
    }
    return Model.of(backend, arguments, observed)


def weights_of(lm: Any) -> str:
    """Hash the weights, if this process holds them."""
    if hasattr(lm, "reply_to"):
        return lm.weights
    if not hasattr(getattr(lm, "model", None), "named_parameters"):
        return ""
    from lm_eval_mless.model.fingerprints import weights_fingerprint

    try:
        return weights_fingerprint(lm.model)
    except (RuntimeError, TypeError, NotImplementedError):  # Some quantised or sharded tensors have no plain bytes.
        return ""


def files_of(name: str) -> list[tuple[str, int, int]]:
    """List a checkpoint's files. One that was overwritten in place keeps its name, but not its files' times."""
    if not name or not Path(name).exists():
        return []
    paths = sorted(Path(name).iterdir()) if Path(name).is_dir() else [Path(name)]
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file()]


def downloaded_snapshot(name: str, revision: Any = None) -> Path | None:
    """Find the folder of a Hub model that is on this machine. It is named after the commit."""
    try:
        config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision and str(revision))
    except ValueError:  # It is no name on the Hub.
        return None
    return Path(config).parent if isinstance(config, str) else None
