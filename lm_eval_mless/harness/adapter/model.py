"""`--model hf-mless`: takes lm-eval's requests, and hands each to the run that it belongs to."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
from lm_eval.models.huggingface import HFLM
from transformers import PreTrainedModel

from lm_eval_mless.common.log import logger
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.adapter.likelihoods import Score
from lm_eval_mless.harness.adapter.loading import LoadedLM
from lm_eval_mless.harness.adapter.run import RecordedRun
from lm_eval_mless.harness.backends.requests import TrialRequest
from lm_eval_mless.harness.call import bypass_response_cache, current_call
from lm_eval_mless.harness.dates import asks_the_date, with_the_first_date
from lm_eval_mless.harness.saving import keep_secrets_out_of_results, warn_of_missing_output
from lm_eval_mless.model.decoding.caches.rows import RowPath
from lm_eval_mless.model.fingerprints import weights_fingerprint


class MlessLM(LoadedLM):
    """Adds recording, continuous batching, restarts and interventions to `hf`. docs/backends.md has the arguments."""

    def __init__(self, pretrained: str | PreTrainedModel, **arguments: Any) -> None:
        call = current_call()
        warn_of_missing_output(call)  # Before minutes go into loading.
        keep_secrets_out_of_results()
        self._has_warned_of_output = call is not None
        self._run: RecordedRun | None = None
        self._description: dict[str, Any] = {}
        self._dated_templates: dict[Path | None, Callable[..., str]] = {}
        super().__init__(pretrained, **arguments)

    @property
    def weights(self) -> str:
        """A hash of the weights. It is computed once in an evaluation, since they may be trained between two."""
        if current_call() is None:
            return weights_fingerprint(self.model)
        with self._running() as run:
            return run.weights

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        return [reply.text for reply in self.reply_to(requests, disable_tqdm=disable_tqdm)]

    def reply_to(
        self, requests: list[Instance], expected_requests: int | None = None, disable_tqdm: bool = False
    ) -> list[Reply]:
        """Answer generation requests, and tell of each answer why it ended and how long it was.

        `mless-run` calls this once a round, and gives as `expected_requests` how many its whole run may make.
        """
        with self._running("generate_until") as run:
            return run.reply_to(requests, expected_requests, is_quiet=disable_tqdm)

    def sequences_at_once(self, requests: list[Instance]) -> int:
        """Return how many generation requests like these would be in flight, so that a round can fill the device."""
        with self._running() as run:
            return run.sequences_at_once(requests)

    @contextlib.contextmanager
    def rounding_as_in_generation(self) -> Iterator[None]:
        """Have the model's own forward pass use the kernels that it generates with on a CPU."""
        with self._running() as run:
            rows = run.paths[-1]
            assert isinstance(rows, RowPath)
            with rows.rounding_as_in_generation(self.decoder):
                yield

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Score]:
        if not all(isinstance(request, TrialRequest) for request in requests):
            self._refuse_under_intervention()
        if not any(isinstance(request, TrialRequest) for request in requests):
            self._release_cache()
            return super().loglikelihood(requests, disable_tqdm)
        with self._running("loglikelihood") as run:
            return run.score(requests, is_quiet=disable_tqdm)

    def loglikelihood_rolling(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_under_intervention()
        self._release_cache()
        return super().loglikelihood_rolling(*args, **kwargs)

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> str:
        """Apply the chat template as `hf` does, but with the date of the folder's first run if it asks for one."""
        if not asks_the_date(self):
            return super().apply_chat_template(*args, **kwargs)
        call = current_call()
        root = self.arguments.records_root(call.results_folder if call else None)
        if root not in self._dated_templates:
            self._dated_templates[root] = with_the_first_date(HFLM.apply_chat_template, self, root)
        return self._dated_templates[root](self, *args, **kwargs)

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        logger.warning(
            "hf-mless neither reads nor writes --use_cache, whose keys do not name the model. "
            "It resumes from its own record."
        )
        bypass_response_cache(self)

    def get_model_info(self) -> dict[str, Any]:
        """Describe the run for the results. lm-eval calls this last, so the evaluation ends here."""
        if self._run or not self._description:
            self._description = (self._run or RecordedRun(self, None)).describe()
        self._end_run()
        return super().get_model_info() | {"mless": self._description}

    @contextlib.contextmanager
    def _running(self, request_type: str | None = None) -> Iterator[RecordedRun]:
        """Yield the run that the caller is part of. A new one begins if the last has ended or failed."""
        call = current_call()
        if not (self._run and self._run.includes(call, request_type)):
            self._end_run()
        run = self._run = self._run or RecordedRun(self, call)
        run.call = call
        if request_type and not self._has_warned_of_output and not run.records_root:
            self._has_warned_of_output = True
            logger.warning("No --output_path and no record_dir: no attention is kept, and nothing to restart from.")
        try:
            yield run
        except BaseException:
            self._end_run()
            raise
        if not (call and call.saves_itself):
            run.release_cache()  # Outside `simple_evaluate`, nothing will tell us of the end.

    def _end_run(self) -> None:
        self._release_cache()
        self._run = None

    def _release_cache(self) -> None:
        if self._run:
            self._run.release_cache()

    def _refuse_under_intervention(self) -> None:
        if self.intervention:
            raise ValueError(
                f"{self.intervention.title} is defined for generation, and for the log-likelihood tasks of any_mless. "
                f"Run this task through any_mless, or without `{self.intervention.name}`."
            )
