"""Parses lm-eval's results file, with its samples files."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.conditions import KINDS, POSITIONS
from lm_eval_mless.experiment.settings import MAX_LENGTH
from lm_eval_mless.interventions.registry import stored_intervention
from lm_eval_mless.records.format import Count, Date, RunId, TaskInfo, UnusableFile
from lm_eval_mless.records.parsing import check_version, typed
from lm_eval_mless.records.run import Environment, Run, Sample, TaskResult
from lm_eval_mless.records.samples import read_samples

TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?")

_Positive = Annotated[int, Meta(ge=1, le=10**7)]


class _Link(Struct):
    run_id: RunId | None = None
    record: str = ""
    weights: str = ""
    device: str = ""
    dtype: str = ""
    decoding: str = ""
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


class _Size(Struct):
    effective: _Positive


class _Results(Struct):
    results: dict[str, dict[str, Any]]
    config: _Config
    date: Date
    sizes: dict[str, Any] = field(name="n-samples")
    task_hashes: dict[str, str] = {}
    model_name: str | None = None
    chat_template: Any = None
    system_instruction: str | None = None
    lm_eval_version: str | None = None
    transformers_version: str | None = None


class _Metadata(Struct):
    version: Count
    mless: TaskInfo


class _Task(Struct):
    metadata: _Metadata
    generation_kwargs: dict[str, Any] = {}
    repeats: _Positive = 1
    num_fewshot: Count = 0
    output_type: str = "generate_until"


class _Budgeted(Struct):
    max_gen_toks: Annotated[float, Meta(ge=0, le=10**9)]


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


@contextlib.contextmanager
def skipping(path: Path, skipped: list[Skipped]) -> Iterator[None]:
    """Note why `path` could not be used, and carry on."""
    try:
        yield
    except UnusableFile as error:
        skipped.append(Skipped(path, str(error)))
    except OSError as error:
        skipped.append(Skipped(path, f"cannot be read: {error.strerror}"))


def is_results(content: Any) -> bool:
    return isinstance(content, dict) and "results" in content and ("configs" in content or "config" in content)


def read_run(path: Path, content: dict[str, Any], skipped: list[Skipped]) -> Run:
    configs = _our_tasks(content)
    results = typed(content, _Results)
    config, link = results.config, results.config.mless or _Link()
    arguments = _model_arguments(config.model_args)
    named = (arguments.get(key) for key in ("pretrained", "model", "path", "engine"))
    model = str(next(filter(None, named), None) or results.model_name or config.model)
    try:
        intervention = stored_intervention(content["config"].get("mless") or {})
    except ValueError as error:
        raise UnusableFile(f"cut off or corrupt: config.mless: {error}") from None

    parts: dict[str, list[TaskResult]] = {}
    for name, described in configs.items():
        task = _read_task(path, results, name, described, skipped)
        task = _migrated(task, config.model, model) if task.info.format_version == 1 else task
        parts.setdefault(task.condition.task_name(task.problem_set), []).append(task)
    tasks = {name: _joined(name, same) for name, same in parts.items()}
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
        # An API backend logs an empty template where the server applies its own, and `sglang` logs none.
        chat_template=results.chat_template is not None or any(task.info.chat_template for task in tasks.values()),
        system_instruction=results.system_instruction,
        versions={name: version for name, version in versions.items() if version},
        tasks=tasks,
        intervention=intervention,
        environment=Environment(
            dtype=str(config.model_dtype or arguments.get("dtype") or "").removeprefix("torch."),
            commit=config.model_sha or "",
            adapter_commit=config.peft_sha or "",
            weights=link.weights,
            device=", ".join(filter(None, (link.device, link.dtype))),
            decoding=link.decoding,
            batch_size=str(config.batch_size or ""),
            seed=config.torch_seed,
            fewshot_seed=config.fewshot_seed,
            record=link.record,
            libraries=link.versions,
        ),
    )


def _our_tasks(content: dict[str, Any]) -> dict[str, _Task]:
    tasks = {}
    for name, described in typed(content.get("configs", {}), dict[str, dict[str, Any]], "configs: ").items():
        metadata = described.get("metadata")
        info = metadata.get("mless") if isinstance(metadata, dict) else None
        if isinstance(info, dict) and "condition" in info:
            check_version(info, f"{name}: ")
            tasks[name] = typed(described, _Task, f"{name}: ")
            condition = tasks[name].metadata.mless.condition
            if not (
                condition.kind in KINDS and condition.position in POSITIONS and 0 <= condition.length <= MAX_LENGTH
            ):
                raise UnusableFile(f"{name} has a `condition` that this release does not know")
            if re.search(r"[/\\\0\ud800-\udfff]", name):
                raise UnusableFile(f"the task name {name!a} cannot be a part of a file's name")
    if not tasks:
        raise UnusableFile("lm-eval results with no *_mless task")
    return tasks


def _model_arguments(logged: str | dict[str, Any] | None) -> dict[str, Any]:
    if isinstance(logged, str):
        return {k.strip(): v.strip() for k, _, v in (pair.partition("=") for pair in logged.split(",") if pair)}
    return dict(logged or {})


def _read_task(path: Path, results: _Results, name: str, described: _Task, skipped: list[Skipped]) -> TaskResult:
    info, logged = described.metadata.mless, results.results.get(name, {})
    if any(key.startswith("bypass,") for key in logged):
        raise UnusableFile("made with --predict_only, so nothing was graded")
    generation = described.generation_kwargs if described.output_type == "generate_until" else {}
    if not info.is_wrapped:
        budget = typed(generation, _Budgeted, f"{name}.generation_kwargs: ").max_gen_toks
        generation = generation | {"max_gen_toks": int(budget)}
    task = TaskResult(
        name=name,
        info=info,
        version=described.metadata.version,
        generation=generation,
        repeats=described.repeats,
        size=typed(results.sizes.get(name), _Size, f"n-samples.{name}: ").effective,
        scores=_scores(name, logged, info),
        samples={},
        fewshot=described.num_fewshot,
    )
    samples_path = _samples_path(path, name)
    with skipping(samples_path, skipped):
        if samples_path.exists():
            return replace(task, samples=read_samples(samples_path, task))
        if name in results.task_hashes:
            raise UnusableFile("missing, though the run logged samples")
    return task


def _scores(name: str, logged: dict[str, Any], info: TaskInfo) -> dict[str, float]:
    metric, suffix = info.metric.name, f",{info.metric.filter}"
    found = {key.removesuffix(suffix): v for key, v in logged.items() if key.endswith(suffix) and "_stderr" not in key}
    wanted = (metric,) if info.is_wrapped else (metric, "answered", *found)
    scores = {key: typed(found.get(key), float, f"results.{name}.{key}: ") for key in wanted}
    if not all(abs(score) < 1e100 if info.is_wrapped else 0 <= score <= 1 for score in scores.values()):
        raise UnusableFile(f"results.{name} has a score that is out of range")
    if metric == "perplexity" and scores[metric] > 0:  # Its per-document value is the log-likelihood.
        scores[metric] = -math.log(scores[metric])
    return scores


def _samples_path(results_path: Path, task: str) -> Path:
    """Samples carry their results' time stamp. No other is accepted: it would be another run's."""
    stamps = TIMESTAMP.findall(results_path.name) or ["(time stamp of the results' name)"]
    return results_path.with_name(f"samples_{task}_{stamps[-1]}.jsonl")


def _migrated(task: TaskResult, backend: str, model: str) -> TaskResult:
    """Format 1 had one version for prompts and grades, and did not say what the backend really did."""
    sample = next(iter(task.samples.values()), None)
    is_templated = sample and not (isinstance(sample.context, str) and sample.context.endswith(sample.prompt))
    is_overruled = "openai-chat" in backend and any(part in model for part in ("5", "o1", "o3", "o4"))
    sent = {"do_sample": True, "temperature": 1.0, "until": []} if is_overruled else {}
    return replace(
        task, info=replace(task.info, prompt_version=task.version, chat_template=bool(is_templated), sent=sent)
    )


def _joined(name: str, parts: list[TaskResult]) -> TaskResult:
    """A group is paired over all its documents."""
    if len(parts) == 1:
        return replace(parts[0], name=name)
    size = sum(part.size for part in parts)
    samples: dict[str, Sample] = {key: sample for part in parts for key, sample in part.samples.items()}
    metrics = [metric for metric in parts[0].scores if all(metric in part.scores for part in parts)]
    if any(part.info.metric.name not in metrics for part in parts):
        raise UnusableFile(f"the tasks of {name} do not share a metric")
    return replace(
        parts[0],
        name=name,
        info=replace(parts[0].info, problems_id=digest(sorted(part.problems_id for part in parts))),
        size=size,
        scores={metric: sum(part.scores[metric] * part.size for part in parts) / size for metric in metrics},
        samples=samples if len(samples) == size else {},
    )
