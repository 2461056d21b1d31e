"""The shape of what lm-eval logs: its results file, and a line of its samples file."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast, get_args

from msgspec import Meta, Struct, field

from lm_eval_mless.common.digest import text_hash
from lm_eval_mless.common.redaction import harmless, parsed_arguments
from lm_eval_mless.experiment.metric import Aggregation, Metric
from lm_eval_mless.results.documents import document_hash, fingerprint
from lm_eval_mless.results.format import Count, Date, DecodingCheck, RunId, UnusableFile
from lm_eval_mless.results.parsing import parse_json, read_lines, typed
from lm_eval_mless.results.run import Context, Recipe

TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?")  # 2026-01-31T23-59-59.123456

_USUAL_AGGREGATIONS = {
    **dict.fromkeys(("acc", "acc_norm", "exact_match"), "mean"),
    **dict.fromkeys(("word_perplexity", "byte_perplexity"), "weighted_perplexity"),
    **{name: name for name in ("perplexity", "bits_per_byte")},
}

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # As in `<function extract at 0x7f3a>`.

SampleSource = Path | list[Any]
"""A samples file, or a task's samples as `simple_evaluate` returns them."""


def samples_file(results: Path, task: str) -> Path:
    """Name a task's samples file. It has its results' time stamp, and one with any other would be another run's."""
    stamps = TIMESTAMP.findall(results.name) or ["(time stamp of the results' name)"]
    return results.parent / f"samples_{task}_{stamps[-1]}.jsonl"


class Link(Struct):
    """What `hf-mless` says of a run."""

    run_id: RunId | None = None
    record: str = ""
    weights: str = ""
    device: str = ""
    dtype: str = ""
    decoding: str = ""
    decoding_checks: list[DecodingCheck] = []
    versions: dict[str, str] = {}


class RunConfig(Struct):
    model: str
    model_args: str | dict[str, Any] | None = None
    mless: Link | None = None
    model_dtype: str | None = None
    model_sha: str | None = None
    peft_sha: str | None = None
    batch_size: str | int | None = None
    random_seed: int | None = None
    torch_seed: int | None = None
    fewshot_seed: int | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return parsed_arguments(self.model_args)


class PlanLink(Struct):
    """What `mless-run` says of a run."""

    model: str
    """The model's name in the plan."""
    plan: dict[str, Any]


class ResultsFile(Struct):
    results: dict[str, dict[str, Any]]
    config: RunConfig
    configs: dict[str, dict[str, Any]] = {}
    date: Date = 0
    sizes: dict[str, Any] = field(name="n-samples", default_factory=dict)
    group_subtasks: dict[str, list[str]] = {}
    higher_is_better: dict[str, dict[str, Any] | None] = {}
    samples: dict[str, list[Any]] | None = None
    task_hashes: dict[str, str] = {}
    model_name: str | None = None
    chat_template: Any = None
    system_instruction: str | None = None
    fewshot_as_multiturn: bool | None = None
    lm_eval_version: str | None = None
    transformers_version: str | None = None
    mless_run: PlanLink | None = None


class Size(Struct):
    """A task's entry in `n-samples`."""

    effective: Count
    original: Count = 0


class TaskConfig(Struct):
    """A task's entry in `configs`."""

    generation_kwargs: dict[str, Any] | None = None
    repeats: Annotated[int, Meta(ge=1, le=10**7)] = 1
    num_fewshot: Count | None = None
    output_type: str = "generate_until"
    metric_list: list[dict[str, Any]] | None = None
    filter_list: list[dict[str, Any]] | None = None
    metadata: dict[str, Any] | None = None
    tag: str | list[str] | None = None
    process_docs: Any = None
    doc_to_image: Any = None

    @property
    def may_shuffle_choices(self) -> bool:
        """lm-eval logs the source of `process_docs`. Images are left out, since they are logged in another form."""
        return "shuffle" in str(self.process_docs) and not self.doc_to_image

    @property
    def generation(self) -> dict[str, Any]:
        return (self.generation_kwargs or {"until": []}) if self.output_type == "generate_until" else {}


@dataclass(frozen=True)
class LoggedTask:
    """All that a results file says of one task."""

    name: str
    file: ResultsFile
    config: TaskConfig
    samples: SampleSource

    @classmethod
    def of(cls, name: str, file: ResultsFile, path: Path) -> "LoggedTask":
        if re.search(r"[/\\\0\ud800-\udfff]", name):
            raise UnusableFile(f"the task name {name!a} cannot be a part of a file's name")
        if any(key.startswith("bypass,") for key in file.results.get(name, ())):
            raise UnusableFile("made with --predict_only, so nothing was graded")
        samples = (file.samples or {}).get(name) or samples_file(path, name)
        return cls(name, file, typed(file.configs[name], TaskConfig, f"{name}: "), samples)

    @property
    def size(self) -> Size | None:
        """Some releases of lm-eval log none."""
        logged = self.file.sizes.get(self.name)
        return None if logged is None else typed(logged, Size, f"n-samples.{self.name}: ")

    @property
    def groups(self) -> list[str]:
        """The groups that hold it, from the innermost outwards."""
        parents = {child: group for group, children in self.file.group_subtasks.items() for child in children}
        names = [self.name]
        while names[-1] in parents:
            names.append(parents.pop(names[-1]))
        return names[1:]

    @property
    def listed_under(self) -> tuple[str, ...]:
        tags = self.config.tag or []
        return *self.groups, *([tags] if isinstance(tags, str) else tags)

    def recipe(self, metric: Metric) -> Recipe:
        """Hash what its config says of the prompts, and of how this metric is scored."""
        config = self.file.configs[self.name]
        filters = [given for given in self.config.filter_list or () if given.get("name") == metric.filter]
        options = [given for given in self.config.metric_list or () if given.get("metric") == metric.name]
        prompts = [config.get(key) or None for key in ("description", "doc_to_text", "gen_prefix")]
        texts = (
            json.dumps(part, sort_keys=True, default=str)
            for part in (prompts, [harmless(filters), harmless(options), config.get("process_results")])
        )
        return Recipe(*(fingerprint(_ADDRESS.sub("", text)) for text in texts))

    @property
    def has_samples_of_others(self) -> bool:
        """Whether any other task of its run has its samples file."""
        if not isinstance(self.samples, Path):
            return False
        return any(self.samples.parent.glob(f"samples_*{self.samples.name.removeprefix(f'samples_{self.name}')}"))

    @property
    def metrics(self) -> list[Metric]:
        """The metrics that it has a number for, under each of its filters. Its own first metric comes first."""
        metrics, directions = [], self.file.higher_is_better.get(self.name) or {}
        for key, value in self.file.results.get(self.name, {}).items():
            name, has_filter, filter_name = key.partition(",")
            if has_filter and not name.endswith("_stderr") and isinstance(value, int | float):
                aggregation = self._aggregation_of(name)
                if aggregation not in get_args(Aggregation) or aggregation == "mean":
                    metrics.append(Metric(name, filter_name, directions.get(name) is not False))
                else:
                    metrics.append(Metric(name, filter_name, False, cast(Aggregation, aggregation)))
        declared = [given.get("metric") for given in self.config.metric_list or ()]
        return sorted(metrics, key=lambda one: declared.index(one.name) if one.name in declared else len(declared))

    def is_declared_pairable(self, metric: Metric) -> bool:
        return self._aggregation_of(metric.name) in get_args(Aggregation)

    def score(self, metric: Metric) -> float:
        """Give the task's score, on the scale of its documents' own."""
        logged = self.file.results.get(self.name, {}).get(f"{metric.name},{metric.filter}")
        return metric.as_score(typed(logged, float, f"results.{self.name}.{metric.name}: "))

    def has_all_samples(self, lines: Iterable[dict[str, Any]]) -> bool:
        """Check the samples against the hash that lm-eval has logged of them, if it has logged one."""
        hashes = "".join(str(line.get(f"{part}_hash")) for line in lines for part in ("doc", "prompt", "target"))
        return self.file.task_hashes.get(self.name, text_hash(hashes)) == text_hash(hashes)

    def _aggregation_of(self, name: str) -> str:
        declared = (given.get("aggregation") for given in self.config.metric_list or () if given.get("metric") == name)
        return str(next(declared, None) or _USUAL_AGGREGATIONS.get(name))


_LARGEST = 1e100
_Listed = Annotated[list[Any], Meta(min_length=1)]
_SHOWN_CONTEXT = 80


class _Arguments(Struct):
    arg_0: str | list[Any]
    arg_1: Any = None


class LoggedRequest(NamedTuple):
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
    fields: dict[str, Any] = {}
    """All that it holds, since each metric is a field of its own."""
    place: str = ""
    """The words that begin a message about it."""

    @cached_property
    def requests(self) -> list[LoggedRequest]:
        if isinstance(self.arguments, dict):
            pairs = [(given.arg_0, given.arg_1) for given in self.arguments.values()]
        else:
            pairs = [(given[0], given[1] if len(given) > 1 else None) for given in self.arguments]
        return [LoggedRequest(context, second if isinstance(second, str) else None) for context, second in pairs]

    @property
    def context(self) -> Context:
        """The first request's text, or its chat messages."""
        logged = self.requests[0].context
        if isinstance(logged, str):
            return logged
        if isinstance(logged, list) and logged and isinstance(logged[0], str):  # As the API backends log messages.
            logged = parse_json(logged[0].encode(errors="replace"), self.place)
        return typed(logged, list[dict[str, Any]], f"{self.place}arguments: ")

    @cached_property
    def document_id(self) -> str:
        return document_hash(self.doc, self.target)

    @cached_property
    def choices(self) -> list[str]:
        """The choices of a multiple-choice document. In a task like WinoGrande, it is their contexts that differ."""
        if len(self.requests) > 1 and len({request.continuation for request in self.requests}) == 1:
            return [f"{str(context)[-_SHOWN_CONTEXT:]}{ending or ''}".strip() for context, ending in self.requests]
        return [(request.continuation or "").strip() for request in self.requests]

    @property
    def likelihoods(self) -> list[tuple[str, float]]:
        """Each choice with its log-likelihood."""
        # The requests of `acc_mutual_info` come again without a context.
        has_context = any(request.context for request in self.requests)
        asked = zip(self.choices, self.requests, self.resps, strict=False)
        try:
            return [
                (choice, float(reply[0][0] if isinstance(reply[0], list) else reply[0]))
                for choice, one, reply in asked
                if one.context or not has_context
            ]
        except (TypeError, ValueError, OverflowError, LookupError):
            raise UnusableFile(f"cut off or corrupt: {self.place}`resps` are not log-likelihoods") from None

    def answer(self, metric: Metric, is_generated: bool) -> str:
        """Give what its filter made of the response, or else the choice that this metric takes."""
        if is_generated:
            return str((self.filtered_resps or [""])[0])
        by_length = metric.name in ("acc_norm", "acc_bytes")
        return max(
            self.likelihoods, key=lambda one: one[1] / (max(len(one[0]), 1) if by_length else 1), default=("", 0)
        )[0]

    @property
    def has_impossible_likelihoods(self) -> bool:
        values = [value for _, value in self.likelihoods]
        is_impossible = all(value >= 0 for value in values) or len(values) > len(set(values)) == 1
        return is_impossible and self.fields.get("metrics") != []  # Without metrics, its replies never came.

    @property
    def is_of_the_asked_document(self) -> bool:
        """lm-eval reads a document once to ask it and again to score it. It logs the first's hash, and the second."""
        own = text_hash(json.dumps(self.doc, indent=2, default=str, ensure_ascii=False))
        return "mless" in self.doc or self.fields.get("doc_hash", own) == own

    def score_and_weight(self, metric: Metric) -> tuple[float, float]:
        """Give the document's score, which is NaN if the model gave no number, and its weight."""
        try:
            score, weight = metric.score_and_weight(self.fields.get(metric.name))
        except (TypeError, ValueError, OverflowError):
            raise UnusableFile(f"cut off or corrupt: {self.place}{metric.name} is not a number") from None
        return (score, weight) if abs(score) < _LARGEST and 0 <= weight < _LARGEST else (math.nan, 1.0)


def read_sample_lines(source: SampleSource) -> list[Line]:
    lines = []
    for number, content in enumerate(read_lines(source) if isinstance(source, Path) else source, 1):
        place = f"line {number}: "
        fields = parse_json(content, place) if isinstance(content, bytes) else content
        lines.append(line := typed(fields, Line, place))
        line.fields, line.place = fields, place
    return lines
