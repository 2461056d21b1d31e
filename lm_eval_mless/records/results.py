"""Parses lm-eval's results, from a file or as `simple_evaluate` returns them, into a run."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from lm_eval_mless.digest import digest
from lm_eval_mless.interventions.registry import stored_intervention
from lm_eval_mless.records.format import Date, RunId, UnusableFile
from lm_eval_mless.records.parsing import Skipped, typed
from lm_eval_mless.records.run import DecodingCheck, Environment, Run, TaskResult
from lm_eval_mless.records.stock import read_stock_tasks
from lm_eval_mless.records.tasks import LoggedTask, joined, read_our_task

TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?")  # 2026-01-31T23-59-59.123456
_SERVER_BACKEND = re.compile("completion|chat|anthropic|gguf|litellm", re.IGNORECASE)  # local-chat-completions


@dataclass(frozen=True)
class Reading:
    """What to read of a run."""

    stock_tasks: bool = False
    """Whether to read the tasks that are not ours too."""
    metric: str | None = None
    """The metric to compare, in each task that has it. By default it is each task's own first."""


class _Link(Struct):
    run_id: RunId | None = None
    record: str = ""
    weights: str = ""
    device: str = ""
    dtype: str = ""
    decoding: str = ""
    decoding_checks: list[DecodingCheck] = []
    versions: dict[str, str] = {}


class _Config(Struct):
    model: str
    model_args: str | dict[str, Any] | None = None
    mless: _Link | None = None
    model_dtype: str | None = None
    model_sha: str | None = None
    peft_sha: str | None = None
    batch_size: str | int | None = None
    torch_seed: int | None = None
    fewshot_seed: int | None = None


class _Results(Struct):
    results: dict[str, dict[str, Any]]
    config: _Config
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


def is_results(content: Any) -> bool:
    return isinstance(content, dict) and "results" in content and ("configs" in content or "config" in content)


def read_run(path: Path, content: dict[str, Any], reading: Reading, skipped: list[Skipped]) -> Run:
    """Parse one results file, with its samples. The parts that cannot be used are added to `skipped`."""
    results = typed(content, _Results)
    config, link = results.config, results.config.mless or _Link()
    arguments = _model_arguments(config.model_args)
    named = (arguments.get(key) for key in ("pretrained", "model", "path", "engine"))
    model = str(next(filter(None, named), None) or results.model_name or config.model)
    try:
        intervention = stored_intervention(content["config"].get("mless") or {})
    except ValueError as error:
        raise UnusableFile(f"cut off or corrupt: config.mless: {error}") from None
    tasks = _read_tasks(path, results, model, reading, skipped)
    versions = {"lm_eval": results.lm_eval_version, "transformers": results.transformers_version}
    return Run(
        path=path,
        # For results that carry no id of ours, one that survives moving and renaming the file.
        run_id=link.run_id or digest(*(content.get(key) for key in ("date", "model_name", "task_hashes"))),
        date=results.date,
        model=model,
        backend=config.model,
        model_args=arguments,
        config=content["config"],
        chat_template=_has_chat_template(results, list(tasks.values())),
        system_instruction=results.system_instruction,
        versions={name: version for name, version in versions.items() if version},
        tasks=tasks,
        intervention=intervention,
        environment=Environment(
            dtype=str(config.model_dtype or arguments.get("dtype") or "").removeprefix("torch."),
            commit=config.model_sha or "",
            adapter_commit=config.peft_sha or "",
            weights=link.weights or next((task.info.weights for task in tasks.values() if task.info.weights), ""),
            device=", ".join(filter(None, (link.device, link.dtype))),
            decoding=link.decoding,
            decoding_checks=link.decoding_checks,
            batch_size=str(config.batch_size or ""),
            seed=config.torch_seed,
            fewshot_seed=config.fewshot_seed,
            fewshot_as_multiturn=results.fewshot_as_multiturn,
            record=link.record,
            libraries=link.versions,
        ),
    )


def _has_chat_template(results: _Results, tasks: list[TaskResult]) -> bool:
    """Tell whether a chat template was applied. An API backend logs an empty one, and `sglang` logs none."""
    if all(task.is_stock for task in tasks) and not results.lm_eval_version:
        # Some releases that do not log their version, such as 0.4.5, log an empty template when there was none.
        samples = (sample for task in tasks for sample in task.samples.values())
        return bool(results.chat_template) or any(isinstance(sample.context, list) for sample in samples)
    return results.chat_template is not None or any(task.info.chat_template for task in tasks)


def _read_tasks(
    path: Path, results: _Results, model: str, reading: Reading, skipped: list[Skipped]
) -> dict[str, TaskResult]:
    logged = [_logged_task(path, results, name) for name in results.configs]
    subtasks: dict[str, list[TaskResult]] = {}
    for task in (read_our_task(task, reading.metric, skipped) for task in logged if task.is_ours):
        task = _from_format_1(task, results.config.model, model) if task.info.format_version == 1 else task
        subtasks.setdefault(task.condition.task_name(task.problem_set), []).append(task)
    tasks = {name: joined(name, parts) for name, parts in subtasks.items()}
    if reading.stock_tasks:
        stock = [task for task in logged if not task.is_ours and task.name in results.results]
        tasks = read_stock_tasks(path, stock, results.group_subtasks, reading.metric, skipped) | tasks
    if not tasks:
        lacking = "task that can be compared" if reading.stock_tasks else "*_mless task"
        raise UnusableFile(f"lm-eval results with no {lacking}")
    is_served = _SERVER_BACKEND.search(results.config.model)
    return {name: _with_caution_of_null_replies(task) if is_served else task for name, task in tasks.items()}


def _with_caution_of_null_replies(task: TaskResult) -> TaskResult:
    """Warn of a server's empty responses, where the results do not say which replies failed."""
    if task.info.format_version >= 3 and not task.is_stock:
        return task
    empty = sum(outcome.text in ("", "None") for sample in task.samples.values() for outcome in sample.outcomes)
    caution = f"{empty} responses are empty and count as wrong, although the server may have failed to give them."
    return replace(task, info=replace(task.info, cautions=[caution])) if empty else task


def _logged_task(path: Path, results: _Results, name: str) -> LoggedTask:
    # Samples carry their results' time stamp. No other is accepted: it would be another run's.
    stamps = TIMESTAMP.findall(path.name) or ["(time stamp of the results' name)"]
    return LoggedTask(
        name=name,
        config=results.configs[name],
        results=results.results.get(name, {}),
        size=results.sizes.get(name),
        higher_is_better=results.higher_is_better.get(name) or {},
        samples=(results.samples or {}).get(name) or path.parent / f"samples_{name}_{stamps[-1]}.jsonl",
        has_logged_samples=name in results.task_hashes,
    )


def _model_arguments(logged: str | dict[str, Any] | None) -> dict[str, Any]:
    if isinstance(logged, str):
        return {k.strip(): v.strip() for k, _, v in (pair.partition("=") for pair in logged.split(",") if pair)}
    return dict(logged or {})


def _from_format_1(task: TaskResult, backend: str, model: str) -> TaskResult:
    """Infer what format 1 did not say: the version of its prompts, and what the backend really did."""
    sample = next(iter(task.samples.values()), None)
    is_templated = sample and not (isinstance(sample.context, str) and sample.context.endswith(sample.prompt))
    is_overruled = "openai-chat" in backend and any(part in model for part in ("5", "o1", "o3", "o4"))
    sent = {"do_sample": True, "temperature": 1.0, "until": []} if is_overruled else {}
    info = replace(task.info, prompt_version=int(task.version), chat_template=bool(is_templated), sent=sent)
    return replace(task, info=info)
