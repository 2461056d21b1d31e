"""Parses lm-eval's results and samples files."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_mless.records.format import NewerFormatError, check_version, from_json
from lm_eval_mless.records.run import Attempt, Leaf, Run, Sample, derived_run_id
from lm_eval_mless.study.conditions import Condition

TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?")


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


class Unusable(ValueError):
    """A sound file that has nothing for us."""


@contextlib.contextmanager
def skipping(path: Path, skipped: list[Skipped]) -> Iterator[None]:
    """Note why `path` could not be used, and carry on."""
    try:
        yield
    except (Unusable, NewerFormatError) as error:
        skipped.append(Skipped(path, str(error)))
    except OSError as error:
        skipped.append(Skipped(path, f"cannot be read: {error.strerror}"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        detail = f"no {error}" if isinstance(error, KeyError) else error
        skipped.append(Skipped(path, f"cut off or corrupt: {detail}"))


def is_results(content: Any) -> bool:
    return isinstance(content, dict) and "results" in content and ("configs" in content or "config" in content)


def read_run(path: Path, results: dict[str, Any], skipped: list[Skipped]) -> Run:
    names = [name for name, task in results.get("configs", {}).items() if "condition" in _study(task)]
    if not names:
        raise Unusable("lm-eval results with no *_mless task")
    config = results["config"]
    arguments = _model_arguments(config.get("model_args"))
    named = (arguments.get(key) for key in ("pretrained", "model", "path", "engine"))
    model = next(filter(None, named), None) or results.get("model_name") or config["model"]
    versions = {name: results.get(f"{name}_version") for name in ("lm_eval", "transformers")}
    return Run(
        path=path,
        run_id=(config.get("mless") or {}).get("run_id") or derived_run_id(results),
        date=float(results["date"]),
        model=str(model),
        backend=str(config["model"]),
        model_args=arguments,
        config=config,
        # An API backend logs an empty template where the server applies its own.
        chat_template=results.get("chat_template") is not None,
        system_instruction=results.get("system_instruction"),
        versions={name: str(version) for name, version in versions.items() if version},
        leaves={name: _read_leaf(path, results, name, skipped) for name in names},
    )


def _study(task: dict[str, Any]) -> dict[str, Any]:
    metadata = task.get("metadata")
    study = metadata.get("mless") if isinstance(metadata, dict) else None
    return study if isinstance(study, dict) else {}


def _model_arguments(logged: str | dict[str, Any] | None) -> dict[str, Any]:
    if isinstance(logged, str):
        return {k.strip(): v.strip() for k, _, v in (pair.partition("=") for pair in logged.split(",") if pair)}
    return dict(logged or {})


def _read_leaf(path: Path, results: dict[str, Any], name: str, skipped: list[Skipped]) -> Leaf:
    task, metrics = results["configs"][name], results["results"][name]
    study = _study(task)
    check_version(study["format_version"])
    if "bypass,none" in metrics:
        raise Unusable("made with --predict_only, so nothing was graded")
    size = int(results["n-samples"][name]["effective"])
    if size < 1:
        raise ValueError(f"{name} has no problems")
    samples: dict[str, Sample] = {}
    samples_path = _samples_path(path, name)
    if samples_path.exists():
        with skipping(samples_path, skipped):
            samples = _read_samples(samples_path, size)
    elif name in results.get("task_hashes", {}):
        skipped.append(Skipped(samples_path, "missing, though the run logged samples"))
    names = [key.removesuffix(",none") for key in metrics if key.endswith(",none") and "_stderr" not in key]
    return Leaf(
        name=name,
        problem_set=study["problem_set"],
        problems_id=study["problems_id"],
        condition=from_json(Condition, study["condition"]),
        version=int(task["metadata"]["version"]),
        generation=task["generation_kwargs"] | {"max_gen_toks": int(task["generation_kwargs"]["max_gen_toks"])},
        repeats=int(task.get("repeats", 1)),
        size=size,
        scores={name: _share(metrics[f"{name},none"]) for name in ("exact_match", "answered", *names)},
        samples=samples,
    )


def _samples_path(results_path: Path, task: str) -> Path:
    """Samples carry their results' time stamp. No other is accepted: it would be another run's."""
    stamps = TIMESTAMP.findall(results_path.name) or ["(time stamp of the results' name)"]
    return results_path.with_name(f"samples_{task}_{stamps[-1]}.jsonl")


def _read_samples(path: Path, size: int) -> dict[str, Sample]:
    with path.open("rb") as file:
        samples = [_sample(json.loads(line)) for line in file if line.strip()]
    by_id = {sample.problem_id: sample for sample in samples}
    if len(by_id) != size or len(samples) != size:
        raise ValueError(f"{len(samples)} lines for {len(by_id)} problems, where the results have {size}")
    return by_id


def _sample(logged: dict[str, Any]) -> Sample:
    doc = logged["doc"]
    context = logged["arguments"]["gen_args_0"]["arg_0"]
    if isinstance(context, list) and isinstance(context[0], str):
        context = json.loads(context[0])  # Chat messages, as lm-eval's API backends log them.
    graded = zip(logged["resps"][0], doc["grades"], strict=True)
    return Sample(
        problem_id=str(doc["problem_id"]),
        problem=str(doc["problem"]),
        gold=str(doc["answer"]),
        subject=str(doc.get("subject", "")),
        level=str(doc.get("level", "")),
        context=context,
        prompt=doc["prompt"],
        spans=doc["mless_spans"],
        baseline_task=doc["mless_baseline"],
        prompt_hash=logged["prompt_hash"],
        attempts=[Attempt(str(text), grade["answer"], grade["correct"]) for text, grade in graded],
        scores={name: _share(logged[name]) for name in ("exact_match", "answered", *logged["metrics"])},
    )


def _share(value: Any) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(f"a score of {value}")
    return float(value)
