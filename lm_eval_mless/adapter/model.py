"""`--model hf-mless`."""

import os
import time
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from lm_eval_mless.adapter.answers import answer_all
from lm_eval_mless.adapter.jobs import plan_jobs, study_prompts
from lm_eval_mless.decoding.scheduler import Limits
from lm_eval_mless.digest import digest
from lm_eval_mless.harness import internals as harness
from lm_eval_mless.interventions.arm.settings import resolve_arm
from lm_eval_mless.log import logger
from lm_eval_mless.models import devices as environment
from lm_eval_mless.models.architectures import Decoder, UnsupportedModel, layout_of
from lm_eval_mless.models.tokens import Encoder
from lm_eval_mless.probe.recorder import Recorder, parse_layers
from lm_eval_mless.probe.trace import trace
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import FORMAT_VERSION, RECORDS_FOLDER, Manifest


class MlessLM(HFLM):
    """`hf` with recording, continuous batching, restarts and ARM. docs/settings.md lists the arguments."""

    def __init__(
        self,
        pretrained: Any,
        *,
        record_dir: str | os.PathLike[str] | None = None,
        record_layers: Any = 1,
        resume: bool = True,
        draft_tokens: int = Limits.draft_tokens,
        arm: bool = False,
        arm_c: float | None = None,
        arm_percentile: float | None = None,
        arm_fraction: float | None = None,
        **hf_arguments: Any,
    ) -> None:
        name = pretrained if isinstance(pretrained, str) else pretrained.name_or_path
        _check_arguments(resume, draft_tokens, hf_arguments)
        self.arm = resolve_arm(name, arm, arm_c, arm_percentile, arm_fraction)
        self.record_dir = None if record_dir is None else Path(str(record_dir)).expanduser()
        self.resume, self.draft_tokens = resume, draft_tokens
        self.max_sequences = hf_arguments.get("max_batch_size")
        self.link: dict[str, Any] = {}
        self.has_checked_output = False
        if evaluation := harness.current_evaluation():
            self._warn_of_missing_output(evaluation)

        super().__init__(pretrained, **{"device": environment.default_device(), "dtype": None} | hf_arguments)
        harness.use_global_rank(self)
        self.decoder = Decoder(self.model)
        self.encoder = Encoder(self.tokenizer, self.add_bos_token)
        self.layers = parse_layers(record_layers, len(self.decoder.blocks))
        trace(self.decoder, [0, 0], range(0), self.layers)  # A model that cannot be probed fails at load.

    def _create_model(self, dtype: Any = None, **arguments: Any) -> None:
        layout_of(self.config)  # Refuse before the weights are downloaded.
        super()._create_model(dtype=dtype or environment.default_dtype(self.device), **arguments)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        evaluation = harness.current_evaluation()
        self._warn_of_missing_output(evaluation)
        seed = self._run_seed(evaluation, requests)
        show_progress = not disable_tqdm and self.rank == 0
        jobs = plan_jobs(self, requests, seed)
        record = self._open_record(evaluation.results_folder if evaluation else None, seed)
        if record and (prompts := study_prompts(requests)):
            Recorder(self.decoder, self.encoder, record).record_all(prompts, self.resume, show_progress)
        return answer_all(self, jobs, record, show_progress)

    def _run_seed(self, evaluation: harness.Evaluation | None, requests: list[Instance]) -> int | None:
        if evaluation and evaluation.seed is not None:
            return evaluation.seed
        # Unless someone set it, torch's seed differs at every start, which must not keep greedy runs from resuming.
        draws = self.arm or any(r.args[1].get("do_sample") or r.args[1].get("temperature") for r in requests)
        return torch.initial_seed() if draws else None

    def loglikelihood(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_under_arm()
        return super().loglikelihood(*args, **kwargs)

    def loglikelihood_rolling(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_under_arm()
        return super().loglikelihood_rolling(*args, **kwargs)

    def _refuse_under_arm(self) -> None:
        if self.arm:
            raise ValueError("ARM is defined for generation. Run log-likelihood tasks without arm=true.")

    def set_cache_hook(self, cache_hook: Any) -> None:
        logger.warning(
            "hf-mless neither reads nor writes --use_cache, whose keys do not name the model. "
            "It resumes from its own record."
        )
        harness.bypass_response_cache(self)

    def get_model_info(self) -> dict[str, Any]:
        return super().get_model_info() | {"mless": self._description() | self.link}

    def _description(self) -> dict[str, Any]:
        return {
            "device": environment.describe_device(self.decoder.device),
            "dtype": environment.dtype_name(self.decoder.dtype),
            "versions": environment.library_versions(),
            "arm": asdict(self.arm) if self.arm else None,
        }

    def _open_record(self, results_folder: Path | None, seed: int | None) -> Record | None:
        """Also sets the link to it that goes into the results."""
        self.link = {}
        root = self.record_dir or (results_folder / RECORDS_FOLDER if results_folder else None)
        if root is None:
            return None
        run_id = [uuid.uuid4().hex[:16]]
        if self.world_size > 1:
            broadcast_object_list(run_id)
        described, weights = self._description(), environment.weights_fingerprint(self.model)
        record_id = digest(
            FORMAT_VERSION,
            weights,
            environment.setup_fingerprint(self.model.config, self.tokenizer),
            described | {"device": self.decoder.device.type},
            (self.add_bos_token, self.mixed_precision_dtype, seed if self.arm else None),
        )
        manifest = Manifest(
            FORMAT_VERSION, run_id[0], time.time(), harness.MODEL_NAME, self.layers, seed=seed, **described
        )
        record = Record(root / record_id, manifest)
        if self.rank == 0:
            record.save_manifest()
        relative = Path(os.path.relpath(record.folder, results_folder)) if results_folder else record.folder
        self.link = {"run_id": run_id[0], "record": relative.as_posix(), "weights": weights}
        return record

    def _warn_of_missing_output(self, evaluation: harness.Evaluation | None) -> None:
        if self.has_checked_output:
            return
        self.has_checked_output = True
        if evaluation is None or evaluation.results_folder is None:
            lost = "no results" if self.record_dir else "no results, no attention and nothing to restart from"
            logger.warning(f"No --output_path: this run will leave {lost}. Add --output_path and --log_samples.")
        elif not evaluation.log_samples:
            logger.warning("No --log_samples: the report will have no paired statistics and no attention charts.")


def _check_arguments(resume: Any, draft_tokens: Any, hf_arguments: dict[str, Any]) -> None:
    if resume not in (True, False):
        raise ValueError(f"`resume` must be true or false, not {resume!r}.")
    if type(draft_tokens) is not int or not 0 <= draft_tokens <= 64:
        raise ValueError(f"`draft_tokens` must be a whole number from 0 to 64, not {draft_tokens!r}.")
    if str(hf_arguments.get("batch_size", 1)).startswith(("0", "-")):
        raise ValueError("`batch_size` must be 1 or more, or auto.")
    if hf_arguments.get("tp_plan") is not None:
        raise UnsupportedModel(
            "With `tp_plan` no process sees every head. Use parallelize=True, or --model hf and mless-probe."
        )
    for name in hf_arguments:
        if name.startswith(("arm", "record_")):
            raise ValueError(
                f"Unknown model argument `{name}`. hf-mless adds: record_dir, record_layers, resume, "
                "draft_tokens, arm, arm_c, arm_percentile, arm_fraction."
            )
