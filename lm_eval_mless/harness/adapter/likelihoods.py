"""Answers log-likelihood requests. `hf` computes the scores, and this adds restarts and interventions."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from lm_eval_mless.common.digest import digest
from lm_eval_mless.harness.adapter.jobs import filler_tokens, seed_of
from lm_eval_mless.harness.adapter.loading import LoadedLM
from lm_eval_mless.model.decoder import replaced
from lm_eval_mless.model.passes import BatchRow, padded_pass
from lm_eval_mless.results.answers import ReuseNotices
from lm_eval_mless.results.format import Likelihood
from lm_eval_mless.results.record import Record

Score = tuple[float, bool]
"""A continuation's log-likelihood, and whether greedy decoding would have produced it."""


class Likelihoods:
    """Holds the scores of this run and of earlier ones, and computes those that are missing."""

    def __init__(self, lm: LoadedLM, record: Record | None) -> None:
        self.lm, self.record = lm, record
        earlier = record.log.likelihoods_of_all_runs() if record and lm.arguments.resume else {}
        self.scores = {key: (float(line.log_likelihood), line.is_greedy) for key, line in earlier.items()}
        self.notices = ReuseNotices(record.folder) if record and earlier else None

    def complete(self, requests: list[Instance], run_seed: int | None, is_quiet: bool) -> list[Score]:
        """Return the score of each request."""
        missing = [request for request in requests if self._key(request.args) not in self.scores]
        if self.notices:
            self.notices.tell(len(requests) - len(missing), len(requests))
        if missing:
            with replaced(self.lm, "cache_hook", self), _intervening(self.lm, missing, run_seed):
                HFLM.loglikelihood(self.lm, missing, is_quiet)
        return [self.scores[self._key(request.args)] for request in requests]

    def add_partial(self, request_type: str, arguments: tuple[str, str], score: Score) -> None:
        """Save a score. This is the method of lm-eval's cache hook, which `hf` calls as soon as it has one."""
        key = self._key(arguments)
        self.scores[key] = score
        if self.record:
            self.record.log.append(Likelihood(key, repr(score[0]), score[1]), self.lm.rank)

    def _key(self, arguments: tuple[Any, ...]) -> str:
        return digest(arguments, [self.lm.max_length, self.lm.softmax_dtype, self.lm.prefix_token_id], length=32)


@contextlib.contextmanager
def _intervening(lm: LoadedLM, requests: list[Instance], run_seed: int | None) -> Iterator[None]:
    """Apply the run's intervention to the batches of `hf`, whose rows are known again by their tokens."""
    if not lm.intervention:
        yield
        return
    rows: dict[tuple[int, ...], BatchRow] = {}
    for request in requests:
        if request.args[0]:
            context, continuation = lm._encode_pair(*request.args)
            row = BatchRow(seed_of(request, run_seed), filler_tokens(request, lm.encoder), len(context))
            rows.setdefault(_unpadded([*context, *continuation][:-1]), row)

    def tell_hook(model: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        (batch,) = inputs
        in_batch = [rows.get(_unpadded(tokens), BatchRow()) for tokens in batch.tolist()]
        assert hook
        hook.expect(padded_pass(in_batch, batch.shape[1], batch.device))

    with lm.intervened() as hook, lm.model.register_forward_pre_hook(tell_hook):
        yield


def _unpadded(tokens: list[int]) -> tuple[int, ...]:
    """Remove the zeros with which `hf` pads on the right."""
    while tokens and tokens[-1] == 0:
        tokens.pop()
    return tuple(tokens)
