"""Asks a server through one of lm-eval's HTTP backends, which builds and posts each request."""

import copy
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Any

import requests
from lm_eval.api.model import LM
from tqdm import tqdm

from lm_eval_mless.digest import digest, seed_from
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness import internals
from lm_eval_mless.harness.backends.local import with_estimated_length
from lm_eval_mless.harness.backends.queries import Keep, Query
from lm_eval_mless.harness.backends.replies import failed, read_replies
from lm_eval_mless.redaction import without_credentials

_PENALTY_FIELDS = {"llamacpp": "repeat_penalty", "vllm": "repetition_penalty", "sglang": "repetition_penalty"}
"""By the owner that a server names in its list of models."""
_WORTH_ANOTHER_TRY = (408, 409, 425, 429)
_FAILURES_AT_THE_START = 3
_FAILURES_IN_AN_OUTAGE = 8
_LONGEST_WAIT = 60


class ServerError(OSError):
    """The server cannot be reached, or refuses the run's requests as such."""


def is_asked_directly(model: LM) -> bool:
    """Whether the backend posts its requests in lm-eval's usual way, so that we can read the answers whole."""
    return internals.is_http_backend(model) and type(model).generate_until.__qualname__ == "TemplateAPI.generate_until"


class Server:
    """The server behind an HTTP backend."""

    def __init__(self, model: Any) -> None:
        self.model, self.name = model, str(model.model)
        self.has_answered = False
        self._wants_text = False
        self._failures_in_a_row = 0
        self._refused: dict[str, Reply] = {}
        _ = (
            model.eos_string
        )  # It is cached, and warns the first time. The copies that post requests must not each warn.

    @functools.cached_property
    def listing(self) -> list[dict[str, Any]]:
        """What the server says that it serves: our model's entry, or all of them if it goes by another name there."""
        root, is_usual, _ = str(self.model.base_url).partition("/v1/")
        try:
            options = {"headers": self.model.header, "verify": self.model.verify_certificate, "timeout": 10}
            entries = list(map(dict, requests.get(f"{root}/v1/models", **options).json()["data"])) if is_usual else []
        except (requests.RequestException, ValueError, KeyError, TypeError):
            return []
        return [entry for entry in entries if entry.get("id") == self.name] or entries

    @property
    def identity(self) -> list[Any]:
        """llama.cpp's server answers to any name, so the name alone would not tell two of its models apart."""
        served = [[entry.get(field) for field in ("id", "root", "meta")] for entry in self.listing]
        return [self.name, without_credentials(self.model.base_url), served]

    @property
    def penalty_field(self) -> str | None:
        """What this server calls the repetition penalty, if it is known to take one."""
        return _PENALTY_FIELDS.get(str(self.listing[0].get("owned_by"))) if self.listing else None

    @property
    def width(self) -> int:
        """How many queries it is asked at a time."""
        return self.model._concurrent * self.model._batch_size

    def send(self, queries: list[Query], keep: Keep, show_progress: bool) -> None:
        """Ask queries of one type once, and keep each reply or failure as it comes."""
        bar, lock = tqdm(total=len(queries), desc="Asking the server", disable=not show_progress), threading.Lock()

        def ask(batch: list[Query]) -> None:
            replies = self._replies(batch)
            with lock:
                for query, reply in zip(batch, replies, strict=True):
                    keep(query, reply)
                bar.update(len(batch))

        pool = ThreadPoolExecutor(self.model._concurrent)
        try:
            for future in as_completed([pool.submit(ask, batch) for batch in self._batches(queries)]):
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)
            bar.close()

    def _batches(self, queries: list[Query]) -> list[list[Query]]:
        """The conditions of a problem go side by side, so that a server that changes over time treats them alike."""
        alike = defaultdict[str, list[Query]](list)
        for query in sorted(queries, key=lambda query: (query.request.trial.wording or 0, query.request.doc_id)):
            alike[digest(self._settings(query)) if query.request.generates else ""].append(query)
        size = self.model._batch_size
        return [group[start : start + size] for group in alike.values() for start in range(0, len(group), size)]

    def _settings(self, query: Query) -> dict[str, Any]:
        settings, trial = dict(query.request.args[1]), query.request.trial
        body = internals.request_body(self.model, settings)
        if None in body.get("stop_sequences", ()):
            del settings["until"]  # Anthropic's backend turns an empty list into one that its server refuses.
        if self.penalty_field and "repetition_penalty" in settings:
            settings[self.penalty_field] = settings.pop("repetition_penalty")
        if body.get("temperature") and body.get("seed") is not None:
            # lm-eval's one seed would give every wording and repeat the same luck. Conditions do share theirs.
            seed = settings.get("seed", self.model._seed)
            settings["seed"] = seed_from(seed, trial.problem_id, trial.wording, query.repeat) % 2**31
        return settings

    def _replies(self, batch: list[Query]) -> list[Reply]:
        if refusal := self._refused.get(batch[0].key):
            return [refusal] * len(batch)
        try:
            replies = self._generate(batch) if batch[0].request.generates else self._score(batch)
        except requests.RequestException as error:
            return [self._failure(error, batch)] * len(batch)
        self.has_answered, self._failures_in_a_row = True, 0
        return replies

    def _generate(self, batch: list[Query]) -> list[Reply]:
        model, contexts = self.model, [query.request.args[0] for query in batch]
        body = self._post(contexts, self._settings(batch[0]))
        replies = read_replies(body, len(batch)) or self._read_as_the_backend_does(body, contexts)
        if end := getattr(model, "think_end_token", None):
            replies = [replace(reply, text=_without_thought(reply, end)) for reply in replies]
        return [with_estimated_length(model, query, reply) for query, reply in zip(batch, replies, strict=True)]

    def _post(self, contexts: list[Any], settings: dict[str, Any]) -> Any:
        """Post prompts as the backend would, less what `transformers serve` refuses: `stop: []` and token ids."""
        backend = copy.copy(self.model)
        backend._create_payload = functools.partial(_without_empty_stop, self.model._create_payload)
        if not backend.tokenized_requests:
            return backend.model_call(messages=contexts, generate=True, gen_kwargs=settings)
        prompts = backend.tok_encode(contexts, add_special_tokens=backend.add_bos_token)
        if not self._wants_text:
            try:
                return backend.model_call(messages=prompts, generate=True, gen_kwargs=settings)
            except requests.HTTPError as error:
                if error.response is None or "prompt must be a string" not in error.response.text:
                    raise
                self._wants_text = True
        if len(prompts) > 1:
            raise ServerError("This server takes one prompt at a time. Pass --batch_size 1, and raise num_concurrent.")
        backend.tokenized_requests = False
        return backend.model_call(messages=[self._as_text(contexts[0], prompts[0])], generate=True, gen_kwargs=settings)

    def _as_text(self, context: str, tokens: list[int]) -> str:
        """Find the text of which a server makes these very tokens. It may add a BOS token of its own."""
        tokenizer = self.model.tokenizer
        for text in (context, context.removeprefix(tokenizer.bos_token or "")):
            if tokenizer(text).input_ids == tokens:
                return text
        raise ServerError(
            "This server takes only text, and would add a BOS token that lm-eval leaves out. Pass add_bos_token=True "
            "in --model_args."
        )

    def _read_as_the_backend_does(self, body: Any, contexts: list[Any]) -> list[Reply]:
        """A backend for another protocol knows how to read it. lm-eval's own make an empty text of what they cannot."""
        try:
            texts = self.model.parse_generations(outputs=body, contexts=contexts)
        except (KeyError, IndexError, TypeError):
            texts = []
        if len(texts) == len(contexts) and all(texts):
            return list(map(Reply.of, texts))
        return [failed(f"the server's answer could not be read: {body}")] * len(contexts)

    def _score(self, batch: list[Query]) -> list[Reply]:
        model, pairs = self.model, [query.request.args[:2] for query in batch]
        if "chat" in type(model).__name__.lower():
            model.loglikelihood([query.request for query in batch])  # It refuses, with its reason.
        encoded = [
            model._encode_pair(*pair) if pair[0] else ([model.prefix_token_id], model.tok_encode(pair[1]))
            for pair in pairs
        ]
        tokens, lengths = [context + choice for context, choice in encoded], [len(context) for context, _ in encoded]
        body = model.model_call(messages=tokens, generate=False)
        choices = body.get("choices") if isinstance(body, dict) and not body.get("error") else None
        if not choices or len(choices) != len(batch) or not all(choice.get("logprobs") for choice in choices):
            return [failed(f"the server's answer has no log-probabilities: {body}")] * len(batch)
        if any(len(choice["logprobs"].get("token_logprobs") or ()) <= min(lengths) for choice in choices):
            raise ServerError(
                "This server gives no log-probabilities for a prompt, as llama.cpp's does not, so it cannot score "
                "choices. Use a version of the task that generates its answer, or --model hf-mless."
            )
        return list(map(Reply.of, model.parse_logprobs(outputs=body, tokens=tokens, ctxlens=lengths)))

    def _failure(self, error: requests.RequestException, batch: list[Query]) -> Reply:
        """Describe a failed request, after any wait that it calls for. Raises ServerError if going on is pointless."""
        response = error.response
        status = response.status_code if response is not None else None
        reply = failed(
            f"HTTP {status}: {response.text}" if response is not None else f"no answer ({type(error).__name__})"
        )
        is_refused = status is not None and status < 500 and status not in _WORTH_ANOTHER_TRY
        is_unreachable = isinstance(error, requests.ConnectionError | requests.Timeout)
        if is_refused:
            self._refused |= dict.fromkeys((query.key for query in batch), reply)
        if is_unreachable or (is_refused and not self.has_answered):
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= (_FAILURES_IN_AN_OUTAGE if self.has_answered else _FAILURES_AT_THE_START):
                raise ServerError(self.explained(reply)) from None
        if status == 429 or is_unreachable:
            named = response.headers.get("Retry-After", "") if response is not None else ""
            time.sleep(min(int(named) if named.isdecimal() else 2**self._failures_in_a_row / 4, _LONGEST_WAIT))
        return reply

    def explained(self, failure: Reply) -> str:
        """Word a failure that ends the run."""
        advice = "Finished answers are kept: mend this, and run the same command again."
        if "temperature" in str(failure.failure):
            advice = "Some models, such as newer Claude models, take only --gen_kwargs temperature=1."
        return f"{without_credentials(self.model.base_url)} gives {failure.failure}. {advice}"


def _without_empty_stop(create_payload: Callable[..., dict[str, Any]], *args: Any, **options: Any) -> dict[str, Any]:
    return {key: value for key, value in create_payload(*args, **options).items() if (key, value) != ("stop", [])}


def _without_thought(reply: Reply, end: str) -> str:
    """Do what `think_end_token` asks for. A reply that was cut off before that token is all thought."""
    if end not in reply.text and reply.finish == "length" and not reply.text.startswith("<think>"):
        return f"<think>{reply.text}"
    return reply.text.split(end)[-1].lstrip()
