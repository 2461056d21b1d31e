"""Parses what a results file says of one task, and joins the subtasks of a group."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.conditions import KINDS, POSITIONS
from lm_eval_mless.experiment.settings import MAX_LENGTH
from lm_eval_mless.records.format import Count, Metric, Stopping, TaskInfo, UnusableFile
from lm_eval_mless.records.lines import SampleSource
from lm_eval_mless.records.parsing import Skipped, check_version, skipping, typed
from lm_eval_mless.records.run import Sample, TaskResult
from lm_eval_mless.records.samples import read_samples
from lm_eval_mless.statistics.looks import Look


class Size(Struct):
    """A task's entry in the results' `n-samples`."""

    effective: Count
    original: Count = 0


class TaskConfig(Struct, kw_only=True):
    """The part of a task's entry in the results' `configs` that every task has."""

    generation_kwargs: dict[str, Any] | None = None
    repeats: Annotated[int, Meta(ge=1, le=10**7)] = 1
    num_fewshot: Count | None = None
    output_type: str = "generate_until"

    @property
    def generation(self) -> dict[str, Any]:
        return (self.generation_kwargs or {"until": []}) if self.output_type == "generate_until" else {}


class _Metadata(Struct):
    version: Count
    mless: TaskInfo


class _OurConfig(TaskConfig, kw_only=True):
    metadata: _Metadata


class _Budgeted(Struct):
    max_gen_toks: Annotated[float, Meta(ge=0, le=10**9)]


@dataclass(frozen=True)
class LoggedTask:
    """All that a run logged of one task, before it is parsed."""

    name: str
    config: dict[str, Any]
    results: dict[str, Any]
    """By `metric,filter`."""
    size: Any
    higher_is_better: dict[str, Any]
    samples: SampleSource
    has_logged_samples: bool
    """Whether the results say so."""

    @property
    def is_ours(self) -> bool:
        metadata = self.config.get("metadata")
        info = metadata.get("mless") if isinstance(metadata, dict) else None
        return isinstance(info, dict) and "condition" in info

    def check(self) -> None:
        if re.search(r"[/\\\0\ud800-\udfff]", self.name):
            raise UnusableFile(f"the task name {self.name!a} cannot be a part of a file's name")
        if any(key.startswith("bypass,") for key in self.results):
            raise UnusableFile("made with --predict_only, so nothing was graded")

    def read_samples(self, read: Callable[[SampleSource], Any], skipped: list[Skipped]) -> Any:
        """Call `read` on the samples. Give None if there are none, or if they are unusable, which is noted."""
        if not isinstance(self.samples, Path):
            return read(self.samples)
        with skipping(self.samples, skipped):
            if self.samples.exists():
                return read(self.samples)
            if self.has_logged_samples:
                raise UnusableFile("missing, though the run logged samples")
        return None


def read_our_task(logged: LoggedTask, asked_metric: str | None, skipped: list[Skipped]) -> TaskResult:
    """Parse one condition's task. `asked_metric` replaces the task's own, if the task has it."""
    name = logged.name
    check_version(logged.config["metadata"]["mless"], f"{name}: ")
    logged.check()
    config = typed(logged.config, _OurConfig, f"{name}: ")
    info, generation = config.metadata.mless, config.generation
    condition = info.condition
    if not (condition.kind in KINDS and condition.position in POSITIONS and 0 <= condition.length <= MAX_LENGTH):
        raise UnusableFile(f"{name} has a `condition` that this release does not know")
    if info.stopping and not _is_possible(info.stopping):
        raise UnusableFile(f"cut off or corrupt: {name} has an impossible `stopping`")
    if not info.is_wrapped:
        budget = typed(generation, _Budgeted, f"{name}.generation_kwargs: ").max_gen_toks
        generation = generation | {"max_gen_toks": int(budget)}
    if asked := [metric for metric in metrics_of(logged) if asked_metric and is_called(metric, asked_metric)]:
        info = replace(info, metric=next((one for one in asked if one.filter == info.metric.filter), asked[0]))
    size = typed(logged.size, Size, f"n-samples.{name}: ")
    task = TaskResult(
        name=name,
        info=info,
        version=config.metadata.version,
        generation=generation,
        repeats=config.repeats,
        size=size.effective,
        scores=_scores(logged, info) if size.effective else {},
        samples={},
        fewshot=config.num_fewshot or 0,
        available=size.original,
    )
    samples: dict[str, Sample] = logged.read_samples(lambda source: read_samples(source, task), skipped) or {}
    if not samples:
        return task
    task = replace(task, samples=samples, size=sum(bool(sample.scores) for sample in samples.values()))
    if info.metric != config.metadata.mless.metric and not is_mean(task):
        raise UnusableFile(f"`{info.metric.name}` of {name} is not a mean over documents, so it cannot be paired")
    return task


def _is_possible(stopping: Stopping) -> bool:
    looks = [Look(0, 0, 1), *stopping.looks]
    is_in_order = all(
        a.pairs < b.pairs and a.spent < b.spent < 0.5 and 0 < b.critical_z < 40 for a, b in pairwise(looks)
    )
    return is_in_order and (stopping.selection is None or math.isfinite(stopping.selection.score))


def metrics_of(logged: LoggedTask) -> list[Metric]:
    """List the metrics that a task has a number for, under each of its filters, in the order of the results."""
    metrics = []
    for key, value in logged.results.items():
        name, has_filter, filter_name = key.partition(",")
        if has_filter and not name.endswith("_stderr") and isinstance(value, int | float):
            # What `perplexity` logs for a document is the log-likelihood.
            is_better = name == "perplexity" or logged.higher_is_better.get(name) is not False
            metrics.append(Metric(name, filter_name, is_better))
    return metrics


def is_called(metric: Metric, asked: str) -> bool:
    """Tell whether `asked` names this metric, as `acc_norm` or `exact_match,flexible-extract` do."""
    return asked.replace(" ", "") in (metric.name, f"{metric.name},{metric.filter}".replace(" ", ""))


def logged_score(logged: LoggedTask, name: str, filter_name: str) -> float:
    """Give a task's score, on the scale of its documents' own."""
    score = typed(logged.results.get(f"{name},{filter_name}"), float, f"results.{logged.name}.{name}: ")
    return -math.log(score) if name == "perplexity" and score > 0 else score


def is_mean(task: TaskResult) -> bool:
    """Tell whether the task's score is the mean of its samples', as a paired test needs."""
    name = task.info.metric.name
    scores = [sample.scores[name] for sample in task.samples.values() if sample.scores]
    return bool(scores) and math.isclose(math.fsum(scores) / len(scores), task.scores[name], rel_tol=1e-4, abs_tol=1e-6)


def _scores(logged: LoggedTask, info: TaskInfo) -> dict[str, float]:
    others = [] if info.is_wrapped else ["answered", *(metric.name for metric in metrics_of(logged))]
    scores = {name: logged_score(logged, name, info.metric.filter) for name in (info.metric.name, *others)}
    if not all(abs(score) < 1e100 if info.is_wrapped else 0 <= score <= 1 for score in scores.values()):
        raise UnusableFile(f"results.{logged.name} has a score that is out of range")
    return scores


def joined(name: str, parts: list[TaskResult]) -> TaskResult:
    """Make one task of a group's subtasks, in which every document has the same weight."""
    if len(parts) == 1:
        return replace(parts[0], name=name)
    first, scored = parts[0], [part for part in parts if part.size]
    if len({part.info.metric.higher_is_better for part in parts}) > 1:
        raise UnusableFile(f"the metrics of {name} do not agree on whether higher is better")
    names = sorted({part.info.metric.name for part in parts})
    metric = replace(first.info.metric, name="+".join(names))
    cautions = [caution for part in parts for caution in part.info.cautions]
    if len(names) > 1:
        cautions.append(f"The subtasks have different metrics, which are averaged: {', '.join(names)}.")
    samples = {
        key: replace(sample, scores={metric.name: sample.scores[part.info.metric.name]} if sample.scores else {})
        for part in parts
        for key, sample in part.samples.items()
    }
    size = sum(part.size for part in parts)
    total = sum(part.scores[part.info.metric.name] * part.size for part in scored)
    return replace(
        first,
        name=name,
        info=replace(
            first.info,
            problems_id=digest(sorted(part.problems_id for part in parts)),
            metric=metric,
            cautions=list(dict.fromkeys(cautions)),
            experiment=next((part.info.experiment for part in parts if part.info.experiment), None),
            stopping=next((part.info.stopping for part in parts if part.info.stopping), None),
        ),
        generation=next((part.generation for part in parts if part.generation), {}),
        size=size,
        scores={metric.name: total / size} if size else {},
        samples=samples if all(part.samples for part in scored) else {},
        available=sum(part.available for part in parts),
    )
