"""Parses the tasks that lm-eval ran without this package, so that any two runs can be compared."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.records import lines
from lm_eval_mless.records.format import FORMAT_VERSION, Metric, TaskInfo, UnusableFile
from lm_eval_mless.records.parsing import Skipped, skipping, typed
from lm_eval_mless.records.run import Sample, TaskResult
from lm_eval_mless.records.tasks import (
    LoggedTask,
    Size,
    TaskConfig,
    is_called,
    is_mean,
    joined,
    logged_score,
    metrics_of,
)

_QUESTION_FIELDS = ("question", "Question", "problem", "query", "input", "prompt", "sentence", "ctx", "goal", "text")
_SHOWN_CONTEXT = 2000
_USUAL_MEANS = ("acc", "acc_norm", "exact_match", "perplexity")

_Lines = list[tuple[lines.Line, dict[str, Any], str]]


class _StockConfig(TaskConfig, kw_only=True):
    metric_list: list[dict[str, Any]] | None = None
    filter_list: list[dict[str, Any]] | None = None
    metadata: Any = None


class _Versioned(Struct):
    version: int | float | str = "unknown"


def read_stock_tasks(
    path: Path, logged: list[LoggedTask], groups: dict[str, list[str]], metric: str | None, skipped: list[Skipped]
) -> dict[str, TaskResult]:
    """Parse each task, and join each group whose tasks share a metric. A task that cannot be paired is skipped."""
    in_groups = {child for children in groups.values() for child in children}
    tasks = {}
    for task in logged:
        with skipping(path, skipped):
            tasks[task.name] = _read_task(task, task.name in in_groups, metric, skipped)
    roots = [name for name in dict.fromkeys([*groups, *tasks]) if name not in in_groups]
    return {task.name: task for root in roots for task in _largest_groups(root, groups, tasks, frozenset())}


def _largest_groups(
    name: str, groups: dict[str, list[str]], tasks: dict[str, TaskResult], above: frozenset[str]
) -> list[TaskResult]:
    if name in tasks:
        return [tasks[name]]
    children = [child for child in groups.get(name, []) if child not in above]
    parts = [part for child in children for part in _largest_groups(child, groups, tasks, above | {name})]
    # A subtask whose samples file is missing has been noted, and should not cost the others their pairing.
    parts = [part for part in parts if part.samples] or parts
    if len({part.info.metric for part in parts}) != 1:
        return parts
    group = joined(name, parts)
    return [replace(group, info=replace(group.info, problem_set=name))]


def _read_task(logged: LoggedTask, is_subtask: bool, asked: str | None, skipped: list[Skipped]) -> TaskResult:
    logged.check()
    config = typed(logged.config, _StockConfig, f"{logged.name}: ")
    found: _Lines = logged.read_samples(lambda source: _read_lines(source, logged, config), skipped) or []
    size = typed(logged.size or {"effective": len({line.doc_id for line, *_ in found})}, Size, "n-samples: ")
    if not size.effective:
        raise UnusableFile(f"{logged.name} has no samples. Run it with --log_samples, on lm-eval 0.4.3 or later")
    for metric in _in_order_of_preference(logged, config, asked):
        task = TaskResult(
            name=logged.name,
            info=TaskInfo(
                FORMAT_VERSION, logged.name, digest(logged.name), Condition(), is_wrapped=True, metric=metric
            ),
            version=typed(config.metadata if isinstance(config.metadata, dict) else {}, _Versioned).version,
            generation=config.generation,
            repeats=config.repeats,
            size=size.effective,
            scores={metric.name: logged_score(logged, metric.name, metric.filter)},
            samples={},
            fewshot=config.num_fewshot or 0,
            available=size.original,
            is_stock=True,
        )
        if not found and _is_declared_a_mean(metric, config) and abs(task.scores[metric.name]) < 1e100:
            return task
        own = [found_line for found_line in found if found_line[0].filter == metric.filter]
        if any(isinstance(values.get(metric.name), int | float) for _, values, _ in own):
            samples = {sample.problem_id: sample for sample in _samples(own, task, is_subtask)}
            if is_mean(task := replace(task, samples=samples, size=len(samples))):
                return task
    if found and len({line.doc_id for line, *_ in found}) < size.effective:
        raise UnusableFile(f"the samples of {logged.name} are cut off")
    raise UnusableFile(f"{logged.name} has no metric that is a mean over its documents, so it cannot be paired")


def _read_lines(source: lines.SampleSource, logged: LoggedTask, config: _StockConfig) -> _Lines:
    """Read a task's lines. Where they do not name their filters, a document has one for each filter, in order."""
    found, seen = list(lines.read_sample_lines(source)), Counter[int]()
    filters = [str(given.get("name")) for given in config.filter_list or ()] or ["none"]
    for line, *_ in found:
        line.filter = line.filter or filters[seen[line.doc_id] % len(filters)]
        seen[line.doc_id] += 1
    size = typed(logged.size or {"effective": len(seen)}, Size, "n-samples: ")
    # Some releases count all documents as effective, although --samples chose a few.
    if len(seen) < size.effective and (size.effective != size.original or not seen):
        raise UnusableFile(f"cut off or corrupt: {len(seen)} documents, where the results have {size.effective}")
    return found


def _in_order_of_preference(logged: LoggedTask, config: _StockConfig, asked: str | None) -> list[Metric]:
    """Put first the metric that was asked for, and then the task's own first."""
    declared = [given.get("metric") for given in config.metric_list or ()]

    def rank(metric: Metric) -> tuple[bool, int]:
        place = declared.index(metric.name) if metric.name in declared else len(declared)
        return not (asked and is_called(metric, asked)), place

    return sorted(metrics_of(logged), key=rank)


def _is_declared_a_mean(metric: Metric, config: _StockConfig) -> bool:
    aggregations = [
        given.get("aggregation") for given in config.metric_list or () if given.get("metric") == metric.name
    ]
    return metric.name in _USUAL_MEANS or "mean" in aggregations


def _samples(found: _Lines, task: TaskResult, is_subtask: bool) -> Iterator[Sample]:
    metric = task.info.metric
    for line, values, place in sorted(found, key=lambda found_line: found_line[0].doc_id):
        problem_id = f"{task.name}/{line.doc_id}" if is_subtask else str(line.doc_id)
        score, context = lines.number_in(values, metric.name, f"{task.name}, {place}"), lines.context_of(line, place)
        document_id = line.document_id
        yield Sample(
            problem_id=problem_id,
            problem=_question(line.doc) or str(context)[-_SHOWN_CONTEXT:],
            gold=_gold(line),
            subject=task.name if is_subtask else "",
            level="",
            context=context,
            prompt="",
            spans={},
            baseline_task=task.name,
            prompt_hash=line.prompt_hash,
            outcomes=[lines.scored_outcome(line, metric, score, bool(task.generation), place)],
            scores={metric.name: score},
            requests=(line.requests_id,),
            document_id=document_id,
            question_id=document_id if is_subtask else problem_id,
        )


def _question(doc: dict[str, Any]) -> str:
    """Find a document's question, for showing only."""
    return next((doc[name] for name in _QUESTION_FIELDS if isinstance(doc.get(name), str)), "")


def _gold(line: lines.Line) -> str:
    """Give the target, or in multiple choice the choice that it numbers."""
    choices = lines.choices_of(line)
    numbered = {str(number): choice for number, choice in enumerate(choices) if choice and len(choices) > 1}
    return numbered.get(str(line.target), str(line.target).strip())
