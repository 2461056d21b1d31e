"""Parses the parts of a line in lm-eval's samples file that every task has, ours or not."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import xxhash
from msgspec import Meta, Struct

from lm_eval_mless.records.format import Metric, UnusableFile
from lm_eval_mless.records.parsing import parse_json, read_lines, typed
from lm_eval_mless.records.run import Context, Outcome

SampleSource = Path | list[Any]
"""A samples file, or a task's samples as `simple_evaluate` returns them."""

_Number = Annotated[float, Meta(ge=-1e100, le=1e100)]
_Listed = Annotated[list[Any], Meta(min_length=1)]
_SHOWN_CONTEXT = 80


class _Arguments(Struct):
    arg_0: str | list[Any]
    arg_1: Any = None


class Request(NamedTuple):
    context: Any
    continuation: str | None
    """What a log-likelihood request scores. A generation request has none."""


class Line(Struct, dict=True):
    """One document under one filter."""

    doc: dict[str, Any]
    arguments: Annotated[dict[str, _Arguments], Meta(min_length=1)] | Annotated[list[_Listed], Meta(min_length=1)]
    resps: Annotated[list[_Listed], Meta(min_length=1)]
    doc_id: int = 0
    target: Any = ""
    prompt_hash: str = ""
    filtered_resps: list[Any] = []
    filter: str | None = None
    """Older releases of lm-eval do not say."""

    @cached_property
    def requests(self) -> list[Request]:
        if isinstance(self.arguments, dict):
            pairs = [(given.arg_0, given.arg_1) for given in self.arguments.values()]
        else:
            pairs = [(given[0], given[1] if len(given) > 1 else None) for given in self.arguments]
        return [Request(context, second if isinstance(second, str) else None) for context, second in pairs]

    @property
    def document_id(self) -> str:
        """A hash of another task's document and target, the same whether `any_mless` or lm-eval alone ran it."""
        document = {key: value for key, value in self.doc.items() if key != "mless"}
        return fingerprint(json.dumps(document, sort_keys=True), self.target)

    @property
    def requests_id(self) -> str:
        """A hash of all the text that was sent."""
        return fingerprint(*(part for request in self.requests for part in request))


def read_sample_lines(source: SampleSource) -> Iterator[tuple[Line, dict[str, Any], str]]:
    """Yield each line, parsed and as it was logged, with the words that place it in a message."""
    for number, content in enumerate(read_lines(source) if isinstance(source, Path) else source, 1):
        place = f"line {number}: "
        logged = parse_json(content, place) if isinstance(content, bytes) else content
        yield typed(logged, Line, place), logged, place


def fingerprint(*parts: object) -> str:
    """Hash values by their text. It is quicker than `digest`, and is only ever compared, never stored."""
    return xxhash.xxh3_64_hexdigest("\0".join(map(str, parts)).encode(errors="surrogatepass"))


def number_in(logged: dict[str, Any], name: str, place: str) -> float:
    value = logged.get(name)
    kind: Any = _Number
    return typed(int(value) if isinstance(value, bool) else value, kind, f"{place}{name}: ")


def context_of(line: Line, place: str) -> Context:
    """Give the first request's text, or its chat messages."""
    logged = line.requests[0].context
    if isinstance(logged, str):
        return logged
    if isinstance(logged, list) and logged and isinstance(logged[0], str):  # As lm-eval's API backends log messages.
        logged = parse_json(logged[0].encode(errors="replace"), place)
    return typed(logged, list[dict[str, Any]], f"{place}arguments: ")


def scored_outcome(line: Line, metric: Metric, score: float | None, generates: bool, place: str) -> Outcome:
    """Make the outcome of another task, which scores a document once, however many requests it makes."""
    if score is None:
        return Outcome("", None, False, "failed", failure="no reply came")
    correct = score == (1 if metric.higher_is_better else 0)
    reason = "right" if correct else "wrong"
    if generates:
        return Outcome(str(line.resps[0][0]), str((line.filtered_resps or [""])[0]), correct, reason)
    options = _options(line, place)
    by_length = metric.name in ("acc_norm", "acc_bytes")
    best = max(options, key=lambda option: option[1] / (max(len(option[0]), 1) if by_length else 1), default=None)
    text = "\n".join(f"{value:.2f}  {choice}" for choice, value in options)
    return Outcome(f"Log-likelihoods:\n{text}", best[0] if best else None, correct, reason)


def choices_of(line: Line) -> list[str]:
    """Name the choices of a multiple-choice document. In a task like WinoGrande, it is their contexts that differ."""
    requests = line.requests
    if len(requests) > 1 and len({request.continuation for request in requests}) == 1:
        return [f"{str(context)[-_SHOWN_CONTEXT:]}{ending or ''}".strip() for context, ending in requests]
    return [(request.continuation or "").strip() for request in requests]


def _options(line: Line, place: str) -> list[tuple[str, float]]:
    # The requests of `acc_mutual_info` come again without a context.
    has_context = any(request.context for request in line.requests)
    asked = zip(choices_of(line), line.requests, line.resps, strict=False)
    try:
        return [(choice, float(reply[0][0])) for choice, request, reply in asked if request.context or not has_context]
    except (TypeError, ValueError, OverflowError, LookupError):
        raise UnusableFile(f"cut off or corrupt: {place}`resps` are not log-likelihoods") from None
