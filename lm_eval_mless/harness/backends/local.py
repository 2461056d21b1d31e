"""Asks a backend through lm-eval's own interface, which returns only text, and recovers what that leaves out."""

import contextlib
import inspect
import sys
from collections import defaultdict, deque
from dataclasses import replace
from typing import Any

from lm_eval.api.model import LM

from lm_eval_mless.common.activity import Activity, busy_with
from lm_eval_mless.common.digest import digest, seed_from
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.backends import internals
from lm_eval_mless.harness.backends.generation import budget_of
from lm_eval_mless.harness.backends.requests import Keep, Query
from lm_eval_mless.harness.backends.thought import special_markers
from lm_eval_mless.harness.patches import replacing
from lm_eval_mless.results.format import RETOKENIZING_SLACK

_AT_ONCE = {"generate_until": 1024, "loglikelihood": 65536}
"""Some backends tell of no answer until a call returns, so a crash can lose this many."""


def send(model: LM, queries: list[Query], keep: Keep, show_progress: bool, is_resuming: bool) -> None:
    """Ask queries of one type, and keep each reply as soon as the backend tells of it."""
    if is_resuming and (torch := sys.modules.get("torch")):
        # `hf` samples from one stream. Begun again, it would give a later repeat the draws of a stored one.
        torch.manual_seed(seed_from(queries[0].run_seed, queries[0].key))
    kind = queries[0].request.request_type
    method = getattr(model, kind)
    options = {"disable_tqdm": not show_progress} if "disable_tqdm" in inspect.signature(method).parameters else {}
    with busy_with(Activity("Asking the model", len(queries), "requests", is_visible=show_progress)) as activity:

        def keep_and_count(query: Query, reply: Reply) -> None:
            keep(query, reply)
            activity.advance()

        for start in range(0, len(queries), _AT_ONCE[kind]):
            hook = _EarlyResults(model, queries[start : start + _AT_ONCE[kind]], keep_and_count)
            with replacing(model, cache_hook=hook), _keeping_thought_markers(model):
                results = method([query.request for query in hook.queries], **options)
            hook.keep_the_rest(results)


def with_estimated_length(model: LM, query: Query, reply: Reply) -> Reply:
    """Count the tokens of a reply whose backend does not tell them, and judge by that whether it was cut off."""
    if reply.failure or reply.tokens is not None:
        return reply
    tokens = internals.count_tokens(model, reply.text, add_special_tokens=False)
    if tokens is None:
        return reply
    if reply.finish == "unknown" and tokens >= budget_of(query.request.args[1], model) * (1 - RETOKENIZING_SLACK):
        return replace(reply, tokens=tokens, finish="length")
    is_whole_text = getattr(model, "think_end_token", None) is None
    return replace(reply, tokens=tokens) if is_whole_text else reply


class _EarlyResults:
    """Takes the place of lm-eval's cache hook, to which most backends hand each result before their call returns."""

    def __init__(self, model: LM, queries: list[Query], keep: Keep) -> None:
        self.model, self.queries, self.keep = model, queries, keep
        self.waiting = defaultdict[str, deque[Query]](deque)
        for query in queries:
            self.waiting[digest(query.request.args)].append(query)
        self.kept: set[Query] = set()

    def add_partial(self, request_type: str, arguments: object, result: object) -> None:
        if waiting := self.waiting.get(digest(arguments)):
            self._keep(waiting.popleft(), result)

    def keep_the_rest(self, results: list[Any]) -> None:
        """Keep the results of a backend that has not told of them."""
        for query, result in zip(self.queries, results, strict=True):
            if query not in self.kept:
                self._keep(query, result)

    def _keep(self, query: Query, result: object) -> None:
        self.kept.add(query)
        self.keep(query, with_estimated_length(self.model, query, Reply.of(result)))


def _keeping_thought_markers(model: LM) -> contextlib.AbstractContextManager[None]:
    """`hf` drops all special tokens from a response. Without those that mark thought, it would pass for the answer."""
    if not internals.is_backend(model, "huggingface", "HFLM"):
        return contextlib.nullcontext()
    special = {number for number, token in model.tokenizer.added_tokens_decoder.items() if token.special}
    markers = set(special_markers(model))
    own_decode = model.tok_decode

    def tok_decode(tokens: Any, skip_special_tokens: bool = True) -> str:
        if skip_special_tokens and isinstance(tokens, list) and markers.intersection(tokens):
            return own_decode([token for token in tokens if token in markers or token not in special], False)
        return own_decode(tokens, skip_special_tokens)

    return replacing(model, tok_decode=tok_decode)
