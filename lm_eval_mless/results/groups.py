"""Joins the subtasks of a group into one result, in which every document has the same weight."""

from collections.abc import Mapping
from dataclasses import replace

from lm_eval_mless.common.digest import digest
from lm_eval_mless.results.run import Result, Sample


def can_be_joined(parts: list[Result]) -> bool:
    """Subtasks must share their metric, unless the run itself compared their mean under some conditions."""
    metrics = {part.metric for part in parts if not part.damage}
    if len(parts[0].experiment.conditions) > 1:
        return len({(metric.higher_is_better, metric.aggregation) for metric in metrics}) < 2
    return len(metrics) < 2


def joined(name: str, parts: Mapping[str, Result]) -> Result:
    """Make one result of subtasks, which are given by their names."""
    scored = [part for part in parts.values() if part.size]
    first = next(iter(scored or parts.values()))
    names = sorted({part.metric.name for part in scored or [first]})
    metric = replace(first.metric, name="+".join(names))
    cautions = [caution for part in parts.values() for caution in part.cautions]
    if len(names) > 1:
        cautions.append(f"The subtasks have different metrics, which are averaged: {', '.join(names)}.")
    samples = [
        _in_its_group(sample, subtask, part.metric.name, metric.name)
        for subtask, part in parts.items()
        for sample in part.samples.values()
    ]
    size = sum(part.size for part in scored)
    total = sum(part.scores[part.metric.name] * part.size for part in scored)
    experiment = replace(
        first.experiment,
        problems_id=digest(sorted(part.experiment.problems_id for part in parts.values())),
        metric=metric,
        generation=next((part.experiment.generation for part in scored if part.experiment.generation), {}),
    )
    return replace(
        first,
        task=name,
        experiment=experiment,
        size=size,
        available=sum(part.available for part in parts.values()),
        scores={metric.name: total / size} if size else {},
        samples={sample.problem_id: sample for sample in samples} if all(part.samples for part in scored) else {},
        cautions=list(dict.fromkeys(cautions)),
        damage=next((part.damage for part in parts.values() if part.damage), ""),
        other_metrics=list(dict.fromkeys(one for part in scored for one in part.other_metrics)),
        unguarded_metrics=list(dict.fromkeys(one for part in scored for one in part.unguarded_metrics)),
        parts=list(parts.values()),
        other_seeds=list(dict.fromkeys(run for part in parts.values() for run in part.other_seeds)),
        earlier_runs={f"{name}/{key}": run for name, part in parts.items() for key, run in part.earlier_runs.items()},
    )


def _in_its_group(sample: Sample, subtask: str, own_metric: str, metric: str) -> Sample:
    scores = {metric: sample.scores[own_metric]} if sample.scores else {}
    problem_id = sample.problem_id if sample.subject else f"{subtask}/{sample.problem_id}"
    return replace(sample, problem_id=problem_id, subject=subtask, scores=scores)
