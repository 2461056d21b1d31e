"""Log-likelihood requests: `hf` computes them, and this adds restarts and interventions."""

from collections.abc import Callable
from typing import Any

import torch
from lm_eval.api.instance import Instance

from lm_eval_mless.adapter.host import Host
from lm_eval_mless.adapter.prompts import filler_tokens, seed_of
from lm_eval_mless.digest import digest
from lm_eval_mless.log import logger
from lm_eval_mless.models.passes import Hook, RowOfPass, padded_pass
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import Likelihood

Score = tuple[float, bool]
EncodePair = Callable[[str, str], tuple[list[int], list[int]]]


class Journal:
    """Takes the place of lm-eval's cache hook, to which `hf` hands each score as soon as it has it."""

    def __init__(self, lm: Host, record: Record | None) -> None:
        self.lm, self.record = lm, record
        earlier = record.likelihoods_of_all_runs() if record and lm.resume else ()
        self.scores: dict[str, Score] = {line.key: (float(line.log_likelihood), line.is_greedy) for line in earlier}

    def missing(self, requests: list[Instance]) -> list[Instance]:
        missing = [request for request in requests if self._key(request.args) not in self.scores]
        if len(missing) < len(requests):
            logger.info(f"Resuming: {len(requests) - len(missing)} of {len(requests)} log-likelihoods are recorded.")
        return missing

    def add_partial(self, request_type: str, arguments: tuple[str, str], score: Score) -> None:
        key = self._key(arguments)
        self.scores[key] = score
        if self.record:
            self.record.append(Likelihood(key, repr(score[0]), score[1]), self.lm.rank)

    def score_of(self, request: Instance) -> Score:
        return self.scores[self._key(request.args)]

    def _key(self, arguments: tuple[Any, ...]) -> str:
        settings = [getattr(self.lm, name) for name in ("max_length", "softmax_dtype", "prefix_token_id")]
        return digest(arguments, settings, length=32)


class Announcer:
    """Tells a hook which requests a batch of `hf` holds, knowing them again by their tokens."""

    def __init__(self, lm: Host, hook: Hook, requests: list[Instance], seed: int | None, encode: EncodePair) -> None:
        self.hook = hook
        self.rows: dict[tuple[int, ...], RowOfPass] = {}
        for request in requests:
            if request.args[0]:
                context, continuation = encode(*request.args)
                row = RowOfPass(seed_of(request, seed), filler_tokens(request, lm.encoder), len(context))
                self.rows.setdefault(_unpadded([*context, *continuation][:-1]), row)

    def announce(self, batch: torch.Tensor) -> None:
        rows = [self.rows.get(_unpadded(tokens), RowOfPass()) for tokens in batch.tolist()]
        self.hook.expect(padded_pass(rows, batch.shape[1], batch.device))


def _unpadded(tokens: list[int]) -> tuple[int, ...]:
    """`hf` pads with zeros on the right."""
    while tokens and tokens[-1] == 0:
        tokens.pop()
    return tuple(tokens)
