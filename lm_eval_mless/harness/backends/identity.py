"""Works out which model a backend runs, so that one model's answers are never served or paired as another's."""

import re
from pathlib import Path
from typing import Any

from lm_eval.api.model import LM

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.experiment import Model
from lm_eval_mless.harness.backends.http import Server
from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.redaction import without_credentials

# Matches model arguments that change how fast answers come or who may ask, such as `num_concurrent` and `api_key`.
_OPERATIONAL = re.compile(
    r"(?:max_)?batch_size|device|num_concurrent|max_retries|timeout|gpu_memory_utilization|max_num_seqs|resume"
    r"|record_dir|record_layers|draft_tokens|trust_remote_code|(?:auth_|hf_)?token|header|.*_key"
)


def identify(model: LM, call: LmEvalCall, server: Server | None) -> Model:
    """Describe the model by its weights where this process holds them, and otherwise by its name and arguments."""
    given = call.model_arguments if call.backend else getattr(model, "model_args", None)
    arguments = {name: value for name, value in dict(given or {}).items() if not _OPERATIONAL.fullmatch(name)}
    name = str(server.name if server else arguments.get("pretrained") or arguments.get("model") or "")
    weights = _weights_of(model)
    # Of a model object that the caller has built, the class alone says nothing.
    is_known = call.backend or weights or server or arguments
    facts = type(model).__qualname__, arguments, weights or _files_of(name), server and server.identity
    own_settings = [str(getattr(model, setting, None)) for setting in ("think_end_token", "add_bos_token")]
    fingerprint = digest(facts, own_settings) if is_known else None
    return Model(call.backend or type(model).__name__, without_credentials(name), weights, fingerprint)


def _weights_of(model: Any) -> str:
    if hasattr(model, "reply_to"):
        return model.weights
    if not hasattr(getattr(model, "model", None), "named_parameters"):
        return ""
    from lm_eval_mless.models.fingerprints import weights_fingerprint

    try:
        return weights_fingerprint(model.model)
    except (RuntimeError, TypeError, NotImplementedError):  # Some quantised or sharded tensors have no plain bytes.
        return ""


def _files_of(name: str) -> list[tuple[str, int, int]]:
    """A checkpoint that was overwritten in place keeps its name, but not its files' times."""
    if not name or not Path(name).exists():
        return []
    paths = sorted(Path(name).iterdir()) if Path(name).is_dir() else [Path(name)]
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file()]
