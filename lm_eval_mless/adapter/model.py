"""`--model hf-mless`."""

import contextlib
import datetime
import functools
import os
from pathlib import Path
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from lm_eval_mless.adapter.answers import Answers
from lm_eval_mless.adapter.dates import template_date, with_fixed_date
from lm_eval_mless.adapter.generation import why_stock
from lm_eval_mless.adapter.jobs import plan_jobs
from lm_eval_mless.adapter.likelihoods import Announcer, Journal, Score
from lm_eval_mless.adapter.prompts import study_prompts
from lm_eval_mless.adapter.recording import OpenRecord, describe, open_record
from lm_eval_mless.decoding import paths
from lm_eval_mless.decoding.caches.paged import PagedPath
from lm_eval_mless.decoding.engine import why_unsupported
from lm_eval_mless.decoding.runner import Path as DecodingPath
from lm_eval_mless.decoding.scheduler import Limits
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness import internals
from lm_eval_mless.harness.call import current_call
from lm_eval_mless.harness.requests import TrialRequest
from lm_eval_mless.harness.saving import warn_of_missing_output
from lm_eval_mless.interventions import registry
from lm_eval_mless.log import logger
from lm_eval_mless.models import devices
from lm_eval_mless.models.architectures import UnsupportedModel
from lm_eval_mless.models.checkpoints import causal_loader
from lm_eval_mless.models.decoder import Decoder, replaced
from lm_eval_mless.models.tokens import Encoder
from lm_eval_mless.probe.control import CONTROL_PROBLEMS
from lm_eval_mless.probe.coverage import plan_coverage
from lm_eval_mless.probe.recorder import Recorder
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import RECORDS_FOLDER

_OWN_ARGUMENTS = ("record_dir", "record_layers", "resume", "draft_tokens", "decoding", "compile_blocks")


class MlessLM(HFLM):
    """`hf` with recording, continuous batching, restarts and interventions. docs/settings.md lists the arguments."""

    def __init__(
        self,
        pretrained: Any,
        *,
        record_dir: str | os.PathLike[str] | None = None,
        record_layers: Any = 1,
        resume: bool = True,
        draft_tokens: int = Limits.draft_tokens,
        decoding: str = "auto",
        compile_blocks: bool | None = None,
        **arguments: Any,
    ) -> None:
        name = pretrained if isinstance(pretrained, str) else pretrained.name_or_path
        self.intervention = registry.chosen_intervention(name, arguments)
        hf_arguments = {key: value for key, value in arguments.items() if key not in registry.ARGUMENTS}
        _check_arguments(resume, draft_tokens, decoding, compile_blocks, hf_arguments)
        self.record_dir = None if record_dir is None else Path(str(record_dir)).expanduser()
        self.resume, self.draft_tokens, self.decoding, self.compile_blocks = (
            resume,
            draft_tokens,
            decoding,
            compile_blocks,
        )
        self.max_sequences = hf_arguments.get("max_batch_size")
        self.opened: OpenRecord | None = None
        self.served: set[str] = set()
        """The kinds of request that have gone into the open record."""
        self.used_path = ""
        self.announcer: Announcer | None = None
        self.template_dates: dict[Path | None, datetime.datetime] = {}
        self.has_checked_output = current_call() is not None
        warn_of_missing_output(current_call())  # Before minutes go into loading.

        hf_arguments["device"] = devices.usable_device(hf_arguments.get("device"))
        super().__init__(pretrained, **{"dtype": None} | hf_arguments)
        internals.use_global_rank(self)
        self._refuse_unless_causal()
        self.decoder = Decoder(self.model)
        self.encoder = Encoder(self.tokenizer, self.add_bos_token)
        self.coverage = plan_coverage(self.decoder, self.encoder, record_layers)
        for limit in self.coverage.limits:
            logger.warning(limit)
        if self.intervention:
            if not self.coverage.layers:
                raise UnsupportedModel(f"`{self.intervention.name}` needs a model that can be recorded.")
            with self.intervention.applied(self.decoder):
                pass  # One that does not fit the model fails at load.

    def _create_model(self, dtype: Any = None, **arguments: Any) -> None:
        self._refuse_unless_causal()  # Before the weights are downloaded.
        self.AUTO_MODEL_CLASS = causal_loader(self.config)
        if not arguments.get("autogptq") and not arguments.get("gptqmodel"):
            arguments.setdefault("use_kernels", False)  # On CUDA, transformers would fetch them from the Hub.
        super()._create_model(dtype=dtype or devices.default_dtype(self.device), **arguments)

    def _refuse_unless_causal(self) -> None:
        if self.backend != "causal":
            raise UnsupportedModel("hf-mless runs causal models. For an encoder-decoder model, use --model hf.")

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> str:
        if "strftime_now" not in str(self.tokenizer.chat_template):
            return super().apply_chat_template(*args, **kwargs)
        root = self._records_root()
        if root not in self.template_dates:
            self.template_dates[root] = template_date(root)
        dated = with_fixed_date(self.tokenizer.get_chat_template(), self.template_dates[root])
        with replaced(self, "chat_template_args", {"chat_template": dated} | self.chat_template_args):
            return super().apply_chat_template(*args, **kwargs)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        replies = self.reply_to(requests, disable_tqdm=disable_tqdm)
        for request, reply in zip(requests, replies, strict=True):
            if isinstance(request, TrialRequest):
                request.finishes.append(reply.finish)
        return [reply.text for reply in replies]

    def reply_to(
        self, requests: list[Instance], expected_requests: int | None = None, disable_tqdm: bool = False
    ) -> list[Reply]:
        """Answer generation requests, and tell of each answer why it ended and how long it was.

        `mless-run` calls this once a round, and gives as `expected_requests` how many its whole run may make.
        """
        seed = self._run_seed(
            is_sampled=any(r.args[1].get("do_sample") or r.args[1].get("temperature") for r in requests)
        )
        jobs = plan_jobs(self, requests, seed)
        answers = Answers(self, jobs, self._record("generate_until", requests, seed, disable_tqdm))
        path = self.path
        compiles = answers.should_compile() if self.compile_blocks is None else self.compile_blocks
        if compiles and isinstance(path, PagedPath):
            path = paths.compiled_if_fit(self.decoder, path)
        kinds = {id(job.options): job.options for job in jobs}.values()
        self.used_path = " and ".join(
            sorted({"stock" if why_stock(self, kind) else path.description for kind in kinds})
        )
        responses = answers.complete(path, show_progress=not disable_tqdm and self.rank == 0)
        return [
            Reply(response.text, response.finish, response.tokens, len(job.sequence.prompt))
            for job, response in zip(jobs, responses, strict=True)
        ]

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Score]:
        if not all(isinstance(request, TrialRequest) for request in requests):
            self._refuse_under_intervention()
        if not any(isinstance(request, TrialRequest) for request in requests):
            return super().loglikelihood(requests, disable_tqdm)
        seed = self._run_seed(is_sampled=False)
        journal = Journal(self, self._record("loglikelihood", requests, seed, disable_tqdm))
        missing = journal.missing(requests)
        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(self, "cache_hook", journal))
            if self.intervention:
                hook = stack.enter_context(self.intervention.applied(self.decoder))
                stack.enter_context(
                    replaced(self, "announcer", Announcer(self, hook, missing, seed, self._encode_pair))
                )
            if missing:
                super().loglikelihood(missing, disable_tqdm)
        return [journal.score_of(request) for request in requests]

    def loglikelihood_rolling(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_under_intervention()
        return super().loglikelihood_rolling(*args, **kwargs)

    def _model_call(self, inps: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if self.announcer:
            self.announcer.announce(inps)
        return super()._model_call(inps, *args, **kwargs)

    def _refuse_under_intervention(self) -> None:
        if self.intervention:
            raise ValueError(
                f"{self.intervention.title} is defined for generation, and for the log-likelihood tasks of any_mless. "
                f"Run this task through any_mless, or without `{self.intervention.name}`."
            )

    def set_cache_hook(self, cache_hook: Any) -> None:
        logger.warning(
            "hf-mless neither reads nor writes --use_cache, whose keys do not name the model. "
            "It resumes from its own record."
        )
        internals.bypass_response_cache(self)

    def get_model_info(self) -> dict[str, Any]:
        """lm-eval calls this as an evaluation ends, so the next one opens a record of its own."""
        self.served.clear()
        link = self.opened.link if self.opened else {}
        return super().get_model_info() | {"mless": describe(self, self.used_path) | link}

    @functools.cached_property
    def path(self) -> DecodingPath:
        return paths.choose_path(self.decoder, "rows" if why_unsupported(self.decoder) else self.decoding)

    def _run_seed(self, is_sampled: bool) -> int | None:
        evaluation = current_call()
        if evaluation and evaluation.seed is not None:
            return evaluation.seed
        # Unless someone set it, torch's seed differs at every start, which must not keep greedy runs from resuming.
        return torch.initial_seed() if is_sampled or (self.intervention and self.intervention.is_random) else None

    def _results_folder(self) -> Path | None:
        evaluation = current_call()
        return evaluation.results_folder if evaluation else None

    def _records_root(self) -> Path | None:
        folder = self._results_folder()
        return self.record_dir or (folder / RECORDS_FOLDER if folder else None)

    def _record(self, kind: str, requests: list[Instance], seed: int | None, disable_tqdm: bool) -> Record | None:
        """The evaluation's record, with the attention of these requests in it."""
        if not self.served or kind in self.served:
            root, self.opened, self.served = self._records_root(), None, set()
            if root:
                self.opened = open_record(
                    self, root, self._results_folder(), self.coverage, self.path.description, seed
                )
            elif not self.has_checked_output:
                logger.warning("No --output_path and no record_dir: no attention is kept, and nothing to restart from.")
        self.served.add(kind)
        if self.opened is None:
            return None
        if self.coverage.layers and (prompts := study_prompts(requests)):
            control = max(1, CONTROL_PROBLEMS // self.world_size) if self.coverage.has_control else 0
            recorder = Recorder(self.decoder, self.encoder, self.opened.record, control)
            recorder.record_all(prompts, self.resume, show_progress=not disable_tqdm and self.rank == 0)
        return self.opened.record


def _check_arguments(
    resume: Any, draft_tokens: Any, decoding: Any, compile_blocks: Any, others: dict[str, Any]
) -> None:
    if resume not in (True, False):
        raise ValueError(f"`resume` must be true or false, not {resume!r}.")
    if compile_blocks not in (True, False, None):
        raise ValueError(f"`compile_blocks` must be true or false, not {compile_blocks!r}.")
    if decoding not in paths.CHOICES:
        raise ValueError(f"`decoding` must be one of {', '.join(paths.CHOICES)}, not {decoding!r}.")
    if type(draft_tokens) is not int or not 0 <= draft_tokens <= 64:
        raise ValueError(f"`draft_tokens` must be a whole number from 0 to 64, not {draft_tokens!r}.")
    if str(others.get("batch_size", 1)).startswith(("0", "-")):
        raise ValueError("`batch_size` must be 1 or more, or auto.")
    if others.get("tp_plan") is not None:
        raise UnsupportedModel(
            "With `tp_plan` no process sees every head. Use parallelize=True, or --model hf and mless-probe."
        )
    ours = [*_OWN_ARGUMENTS, *registry.ARGUMENTS]
    prefixes = ("record_", *(name.partition("_")[0] + "_" * ("_" in name) for name in registry.INTERVENTIONS))
    for name in others:
        if name.startswith(prefixes):
            raise ValueError(f"Unknown model argument `{name}`. hf-mless adds: {', '.join(ours)}.")
