"""Finds out which model a running backend holds."""

import contextlib
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import huggingface_hub
from lm_eval.api.model import LM

from lm_eval_mless.common.digest import digest
from lm_eval_mless.common.files import files_of
from lm_eval_mless.experiment.model import Model
from lm_eval_mless.harness.backends import internals
from lm_eval_mless.harness.backends.server import Server
from lm_eval_mless.harness.command_line import as_map

_ARGUMENTS_THAT_NAME_FILES = ("pretrained", "model", "peft", "delta", "lora_local_path", "gguf_file", "tokenizer")
_LOADING_FILES = ("hf", "hf-auto", "huggingface", "hf-mless", "vllm", "sglang")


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


def hash_of_its_files(settings: Mapping[str, Any]) -> str:
    """Hash a model's files, its lm-eval `settings` and the libraries' versions, without loading it.

    It is empty if the model could change while all those stay the same, as on a server.
    """
    arguments = as_map(settings.get("model_args"))
    named = [str(arguments[key]) for key in _ARGUMENTS_THAT_NAME_FILES if arguments.get(key)]
    places = [
        Path(name) if Path(name).exists() else _newest_snapshot(name, arguments.get("revision")) for name in named
    ]
    # An adapter that is given as the model names its base model in a file, and that could be any.
    is_adapter = bool(places and places[0] and (places[0] / "adapter_config.json").exists())
    if settings.get("model", "hf") not in _LOADING_FILES or not places or None in places or is_adapter:
        return ""
    files = [(place.name, files_of(str(one))) for place in filter(None, places) for one in (place, *place.rglob("*/"))]
    return digest(settings, files, [version(name) for name in ("lm-eval-mless", "lm-eval", "transformers", "torch")])


def _newest_snapshot(name: str, revision: str | None) -> Path | None:
    """Find a downloaded model's folder for the commit that a load would get now. Offline, that is the last one."""
    if downloaded_snapshot(name, revision):
        with contextlib.suppress(OSError):
            return Path(
                huggingface_hub.hf_hub_download(name, "config.json", revision=revision and str(revision))
            ).parent
    return None


def weights_of(lm: LM) -> str:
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


def setup_of(lm: LM) -> str:
    """Hash the config, the tokenizer and the generation defaults, if this process holds the weights with them."""
    model = getattr(lm, "model", None)
    if not (internals.is_backend(lm, "huggingface", "HFLM") and hasattr(model, "named_parameters")):
        return ""
    from lm_eval_mless.model.fingerprints import setup_fingerprint

    return digest(setup_fingerprint(lm.config, lm.tokenizer), repr(getattr(model, "generation_config", None)))


def is_known_by_its_files(model: Model) -> bool:
    """Tell whether the backend loads files whose every change would show, the config's and the tokenizer's too."""
    return model.backend in _LOADING_FILES and bool(model.observed.keys() & {"checkpoint files", "commit"})


def downloaded_snapshot(name: str, revision: str | None = None) -> Path | None:
    """Find the folder of a Hub model that is on this machine. It is named after the commit."""
    try:
        config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision and str(revision))
    except ValueError:  # It is no name on the Hub.
        return None
    return Path(config).parent if isinstance(config, str) else None
