"""Sets whole runs against a baseline run. This is what `--baseline` compares.

Every entrant is due on every task of the baseline, and the baseline on every task of an entrant. That list comes from
the names in the results files, so no missing or damaged sample can shorten it.
"""

from collections import defaultdict
from dataclasses import replace

from lm_eval_mless.comparing import notes
from lm_eval_mless.comparing.candidates import Entrant, entrants_of, newest_by_task
from lm_eval_mless.comparing.comparison import Comparison, judge
from lm_eval_mless.comparing.measured import Measured
from lm_eval_mless.comparing.pairing import pair_runs
from lm_eval_mless.comparing.races import drawn_from
from lm_eval_mless.comparing.study import Leaderboard, Study, Untested
from lm_eval_mless.results.groups import joined
from lm_eval_mless.results.run import Result

LEAST_SHARE_PAIRED = 0.9
_OR_LEAVE_IT_OUT = "or name the tasks to compare with --tasks."


def compare_runs(
    given: list[Result], given_baselines: list[Result], margin: float | None
) -> tuple[list[Leaderboard], list[Untested], list[str]]:
    """Make a table for each of the baseline's tasks and groups. All comparisons are one family."""
    results, baselines = newest_by_task(given), newest_by_task(given_baselines)
    entrants = entrants_of(results, baselines)
    by_group = defaultdict[str, dict[str, Result]](dict)
    raced_groups, baseline_drew_from = drawn_from(results), drawn_from(baselines)
    for name, baseline in one_for_each_task(baselines).items():
        by_group[raced_groups.get(name, baseline.group_name)][name] = baseline
    comparisons, untested = defaultdict[str, list[Comparison]](list), list[Untested]()
    for entrant in entrants:
        counterparts = _counterparts(entrant, baselines)
        unreached = drawn_from(entrant.results.values()).keys() - entrant.results.keys()
        for group, all_subtasks in by_group.items():
            subtasks = {name: baseline for name, baseline in all_subtasks.items() if name not in unreached}
            reasons = {name: _why_untested(counterparts.get(name), baseline) for name, baseline in subtasks.items()}
            untested += [Untested(entrant.model, subtasks[name].task, why) for name, why in reasons.items() if why]
            if tested := [name for name in subtasks if not reasons[name]]:
                ours, theirs = (_whole(group, side, tested, len(subtasks)) for side in (counterparts, subtasks))
                comparisons[group].append(pair_runs(ours, theirs))
        for result in entrant.results.values():
            if result not in counterparts.values() and result.subtask not in baseline_drew_from:
                reason = f"The baseline has no run of this task. Run it there too, {_OR_LEAVE_IT_OUT}"
                untested.append(Untested(entrant.model, result.subtask if result.race else result.task, reason))
    if not comparisons and not any(_counterparts(entrant, baselines) for entrant in entrants):
        raise ValueError(
            f"Nothing can be paired. The runs have {_tasks(results)}, and the baseline {_tasks(baselines)}. "
            "Run both with the same --tasks."
        )
    family = [comparison for of_group in comparisons.values() for comparison in of_group]
    untested += [Untested(one.result.model, one.result.task, why) for one in family if (why := _why_partial(one))]
    # A sequential comparison has taken its share of the 5% already.
    judge(family, margin, unmade=sum(bool(comparison.stopping) for comparison in family))
    tables = [table for group in sorted(by_group) if (table := _table(group, by_group[group], comparisons[group]))]
    parts = [part for result in given + given_baselines for part in result.parts or [result]]
    return tables, untested, list(notes.on_reruns(parts, results + baselines))


def one_for_each_task(baselines: list[Result]) -> dict[str, Result]:
    by_task: dict[str, Result] = {}
    for result in baselines:
        if (other := by_task.setdefault(result.subtask, result)) is not result:
            raise ValueError(
                f"The baseline has runs of {result.task} with different models or settings. "
                f"Name one results file, such as {other.run.path} or {result.run.path}."
            )
    return by_task


def _counterparts(entrant: Entrant, baselines: list[Result]) -> dict[str, Result]:
    """Find the entrant's result for each task of the baseline: the one of that name, or else with its documents."""
    found = {one.subtask: entrant.results[one.subtask] for one in baselines if one.subtask in entrant.results}
    for baseline in baselines:
        for name, result in entrant.results.items():
            is_free = baseline.subtask not in found and name not in found and result not in found.values()
            if is_free and result.condition == baseline.condition and result.documents & baseline.documents:
                found[baseline.subtask] = result
    return found


def _why_untested(result: Result | None, baseline: Result) -> str:
    """Give the reason why one task cannot be compared, or nothing if it can."""
    if result is None:
        return (
            baseline.damage
            or f"The baseline has this task, but the candidate has no run of it. Run it, {_OR_LEAVE_IT_OUT}"
        )
    for side, whose in ((result, "candidate"), (baseline, "baseline")):
        if side.damage:
            return side.damage
        if not side.size:
            return f"Every reply of the {whose} failed. Run it again."
    if (
        result.is_graded
        and baseline.is_graded
        and result.experiment.grader_version != baseline.experiment.grader_version
    ):
        return "The runs had different versions of the grader, and one has no samples to grade again. Run it again."
    if result.metric != baseline.metric:
        metrics = " and ".join(f"{side.metric.name},{side.metric.filter}" for side in (result, baseline))
        return f"The two runs have different metrics, {metrics}. Choose one that both have with --metric."
    comparison = pair_runs(result, baseline)
    if not (result.samples and baseline.samples):
        return "" if comparison.can_be_tested else "A run has no samples to pair. Run both with --log_samples."
    if not comparison.can_be_tested or 2 * len(comparison.pairs) < min(len(result.samples), len(baseline.samples)):
        return (
            f"Only {len(comparison.ids)} documents are the same, with the same target, in both runs. Run both on one "
            "version of the task."
        )
    return ""


def _why_partial(comparison: Comparison) -> str:
    """One run may have asked fewer problems. But if both have many that the other lacks, the task has changed."""
    lacking = min(map(len, comparison.unmatched)) if comparison.pairs else 0
    if len(comparison.pairs) >= LEAST_SHARE_PAIRED * (len(comparison.pairs) + lacking):
        return ""
    return f"{lacking} documents of each run are not in the other. Run both on one version of the task."


def _whole(group: str, results: dict[str, Result], tested: list[str], of: int) -> Result:
    """Join the subtasks that can be tested. If that is only a part of the group, its name says so."""
    if of == 1:
        return replace(results[tested[0]], task=group)
    whole = joined(group, {name: results[name] for name in tested})
    problem_set = group if len(tested) == of else f"{len(tested)} of the {of} subtasks of {group}"
    return replace(whole, experiment=replace(whole.experiment, problem_set=problem_set))


def _table(group: str, subtasks: dict[str, Result], comparisons: list[Comparison]) -> Leaderboard | None:
    if not (usable := [name for name, baseline in subtasks.items() if baseline.size and not baseline.damage]):
        return None
    baseline = _whole(group, subtasks, usable, len(subtasks))
    results = [baseline, *(comparison.result for comparison in comparisons)]
    found = [*notes.on_unmatched_documents(comparisons), *notes.on_pairs(comparisons), *notes.on_results(results)]
    study = Study(main := Measured.of(baseline), comparisons, found, title=baseline.task_name)
    return Leaderboard(f"{baseline.task_name}, {main.n} problems", [study])


def _tasks(results: list[Result]) -> str:
    return ", ".join(dict.fromkeys(result.group for result in results))
