"""Compares and ranks by the mean over the tasks, each with the same weight. This is `--overall`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from lm_eval_mless.comparing.comparison import Comparison, judge
from lm_eval_mless.comparing.leaderboards import ranked
from lm_eval_mless.comparing.measured import Measured
from lm_eval_mless.comparing.study import Leaderboard, Study
from lm_eval_mless.experiment.metric import Metric
from lm_eval_mless.results.groups import joined
from lm_eval_mless.results.run import Result, Sample

OVERALL = "overall"
_PROBLEMS = "the mean over the tasks"
_MEAN_SCORE = Metric("mean over tasks")


def can_be_averaged(*results: Result) -> bool:
    """Only shares with samples have a common scale. A perplexity, for one, is judged by itself."""
    return all(result.samples and result.is_share and result.metric.higher_is_better for result in results)


def overall_tables(leaderboards: list[Leaderboard], margin: float | None) -> list[Leaderboard]:
    """Make a table of each candidate's mean against its baseline, and one that ranks the models by their means."""
    comparisons = [one for table in leaderboards for study in table.studies for one in study.comparisons]
    tables = [_comparisons_of_means(comparisons, margin), _ranks_by_mean(leaderboards, margin)]
    if not any(table.studies for table in tables):
        raise ValueError("--overall needs a task whose scores lie between 0 and 1, with samples on both sides.")
    return [table for table in tables if table.studies]


def _comparisons_of_means(comparisons: list[Comparison], margin: float | None) -> Leaderboard:
    by_candidate = defaultdict[tuple[str, str], list[Comparison]](list)
    for one in comparisons:
        if can_be_averaged(one.result, one.other):
            by_candidate[one.result.model, one.result.name].append(one)
    by_baseline = defaultdict[str, list[Comparison]](list)
    for mean in judge(list(map(_paired_means, by_candidate.values())), margin):
        by_baseline["" if mean.result.is_whole_run else mean.other.model].append(mean)
    studies = [Study(own[0].baseline, own, [], title=model or OVERALL) for model, own in by_baseline.items()]
    return Leaderboard(_PROBLEMS, studies)


def _paired_means(tasks: list[Comparison]) -> Comparison:
    result = _mean_of((task.result, [ours for ours, _ in task.pairs]) for task in tasks)
    other = _mean_of(
        (task.other, [replace(theirs, problem_id=ours.problem_id) for ours, theirs in task.pairs]) for task in tasks
    )
    return Comparison(result, other, list(zip(result.samples.values(), other.samples.values(), strict=True)))


def _ranks_by_mean(leaderboards: list[Leaderboard], margin: float | None) -> Leaderboard:
    """Rank the models that have a place on every task."""
    tables = [table for table in leaderboards if table.places and can_be_averaged(*(s.first for s in table.places))]
    by_model = defaultdict[str, list[Result]](list)
    for study in (study for table in tables for study in table.places):
        by_model[study.model].append(study.first)
    studies = [
        Study(Measured.of(_mean_of((one, one.samples.values()) for one in results)), [], [], title=model)
        for model, results in by_model.items()
        if len(results) == len(tables)
    ]
    return ranked(_PROBLEMS, studies, margin)


def _mean_of(tasks: Iterable[tuple[Result, Iterable[Sample]]]) -> Result:
    """Join these samples of each task into one result, in which the tasks are the subjects."""
    parts: dict[str, Result] = {}
    for result, samples in tasks:
        name, metric = result.problem_set_name, result.metric.name
        own = {
            one.problem_id: replace(
                one, subject="", scores={_MEAN_SCORE.name: one.scores[metric]} if one.scores else {}
            )
            for one in samples
        }
        experiment = replace(result.experiment, metric=_MEAN_SCORE, grader_version=0, problem_set=OVERALL)
        scores = {_MEAN_SCORE.name: result.scores[metric]}
        unique = f"{name} ({len(parts) + 1})" if name in parts else name
        parts[unique] = replace(result, samples=own, experiment=experiment, scores=scores)
    mean = joined(OVERALL, parts)
    race = mean.race and replace(mean.race, stopping=replace(mean.race.stopping, looks=mean.race.overall))
    return replace(mean, parts=[], own_baseline=None, stopping=None, race=race, averaged_tasks=len(parts))
