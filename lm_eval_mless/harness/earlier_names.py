"""The names that release 0.3.0 gave a run's stored answers and looks, so that a run which it began carries on."""

import re
from pathlib import Path
from typing import Any

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.experiment import Experiment
from lm_eval_mless.harness.backends.backend import Backend
from lm_eval_mless.harness.backends.identity import files_of
from lm_eval_mless.harness.call import LmEvalCall

_LEFT_OUT = re.compile(
    r"(?:max_)?batch_size|device|num_concurrent|max_retries|timeout|gpu_memory_utilization|max_num_seqs|resume"
    r"|record_dir|record_layers|draft_tokens|trust_remote_code|(?:auth_|hf_)?token|header|.*_key"
)


def folder_of_replies(root: Path, backend: Backend, call: LmEvalCall) -> Path:
    name = digest(_fingerprint(backend, call), call.seed)
    return root / (name if call.use_cache else f"replies-{name}")


def experiment_id(experiment: Experiment, backend: Backend, call: LmEvalCall) -> str:
    wordings = experiment.wording_seed if experiment.wordings > 1 else None
    asking = experiment.problem_set, experiment.conditions[0].style, wordings, experiment.repeats, experiment.prompting
    return digest(_fingerprint(backend, call), asking, experiment.generation, call.seed)


def _fingerprint(backend: Backend, call: LmEvalCall) -> str:
    lm, server = backend.lm, backend.server
    arguments = {name: value for name, value in call.model_arguments.items() if not _LEFT_OUT.fullmatch(name)}
    name = str(server.name if server else arguments.get("pretrained") or arguments.get("model") or "")
    served: Any = server and [[entry.get(field) for field in ("id", "root", "meta")] for entry in server.listing]
    address = server and [name, re.sub(r"(?<=://)[^/\s]*@|(?<=\S)\?\S*=\S*", "", lm.base_url), served]
    facts = type(lm).__qualname__, arguments, backend.model.observed.get("weights") or files_of(name), address
    return digest(facts, [str(getattr(lm, setting, None)) for setting in ("think_end_token", "add_bos_token")])
