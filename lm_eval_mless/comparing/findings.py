"""`find` answers "is B better than A?" for any results. The terminal, the page and the exit status all come from it.

It reads the runs, decides which are one model (naming.py), and sets each candidate against its baseline: a condition
against the plain prompt (conditions.py), or with `--baseline` a whole run against another (whole_runs.py).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lm_eval_mless.comparing.candidates import newest_by_task
from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.conditions import compare_conditions
from lm_eval_mless.comparing.inputs import (
    Input,
    account_for_lost_runs,
    is_among,
    only_wanted,
    read_inputs,
    refuse_unknown_tasks,
    without_copies,
)
from lm_eval_mless.comparing.leaderboards import rank
from lm_eval_mless.comparing.naming import identify_models, name_conditions
from lm_eval_mless.comparing.overall import can_be_averaged, overall_tables
from lm_eval_mless.comparing.pooling import Pooled, pool
from lm_eval_mless.comparing.races import missing_entrants, never_asked
from lm_eval_mless.comparing.regrade import regrade
from lm_eval_mless.comparing.study import Leaderboard, Study, Untested
from lm_eval_mless.comparing.whole_runs import compare_runs, one_for_each_task
from lm_eval_mless.grading import GRADER_VERSION
from lm_eval_mless.results.parsing import Skipped
from lm_eval_mless.results.run import Result, Run
from lm_eval_mless.statistics.judgement import Requirement


@dataclass(frozen=True)
class Inquiry:
    """What a user wants compared. The fields are flags of `mless-report`."""

    inputs: Sequence[Input]
    baseline: Sequence[Input] = ()
    metric: str | None = None
    margin: float | None = None
    """In points; by default each run's own."""
    against: str | None = None
    regrade: bool = False
    tasks: Sequence[str] = ()
    """The tasks to compare; by default all."""
    overall: bool = False


@dataclass
class Findings:
    """Every comparison that an inquiry calls for, and each that could not be made."""

    inquiry: Inquiry
    runs: list[Run]
    leaderboards: list[Leaderboard]
    untested: list[Untested]
    skipped: list[Skipped]
    notes: list[str]
    """Those that belong to no one study."""
    pooled: list[Pooled] = field(default_factory=list)
    overall: list[Comparison] = field(default_factory=list)
    """Under `--overall`, each candidate's mean over the tasks. They make up the first leaderboard."""

    @property
    def studies(self) -> list[Study]:
        return [study for leaderboard in self.leaderboards for study in leaderboard.studies]

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for study in self.studies for comparison in study.comparisons]

    @property
    def contrasts(self) -> list[Comparison]:
        return [comparison for study in self.studies for comparison in study.contrasts]

    @property
    def neighbours(self) -> list[Comparison]:
        return [comparison for leaderboard in self.leaderboards for comparison in leaderboard.neighbours]

    @property
    def is_of_runs(self) -> bool:
        """Whether whole runs are compared, and not the conditions of each."""
        return bool(self.inquiry.baseline)

    def table_of(self, study: Study) -> int:
        """Give the number of a study's leaderboard, counted from 1."""
        return next(number for number, table in enumerate(self.leaderboards, 1) if study in table.studies)

    def study_of(self, result: Result) -> Study:
        return next(study for study in self.studies if result in study.results)

    def is_settled_elsewhere(self, comparison: Comparison) -> bool:
        """Tell whether a run of `mless-run` has settled the question that this comparison leaves open."""

        def question(one: Comparison) -> tuple[object, ...]:
            return one.result.experiment.model, one.result.experiment.problems_id, one.result.task_name

        settled = (one for one in self.comparisons if one.stopping and not one.judgement.is_open)
        return question(comparison) in map(question, settled)

    def falling_short(self, requirement: Requirement) -> list[Comparison]:
        """List the comparisons that do not show what is required. Beside a mean, a task need only not clearly lose."""

        def falls_short(comparison: Comparison) -> bool:
            if self.overall and comparison not in self.overall and can_be_averaged(comparison.result, comparison.other):
                return comparison.judgement.may_not_be_averaged_away or bool(comparison.losing_subtasks)
            return not comparison.shows(requirement)

        return list(filter(falls_short, self._judged))

    def meets(self, requirement: Requirement) -> bool:
        """Decide `--require`: something was compared, nothing is untested, and no comparison falls short."""
        return bool(self._judged) and not self.untested and not self.falling_short(requirement)

    @property
    def _judged(self) -> list[Comparison]:
        return self.contrasts if self.inquiry.against else self.comparisons


def find(inquiry: Inquiry) -> Findings:
    """Read the runs, and make every comparison that they call for. A ValueError says what the user has to mend."""
    if inquiry.baseline and inquiry.against:
        raise ValueError("--baseline compares whole runs, and --against the conditions of one. Give only one of them.")
    if inquiry.overall and inquiry.against:
        raise ValueError("--overall averages the comparisons with the baseline, so it cannot go with --against.")
    baseline_runs, skipped = read_inputs(inquiry.baseline, "baseline", inquiry.metric) if inquiry.baseline else ([], [])
    runs, more_skipped = read_inputs(inquiry.inputs, "results", inquiry.metric)
    skipped = list(dict.fromkeys(skipped + more_skipped))
    # The baseline may lie inside the folder of the candidates.
    if not (runs := [run for run in runs if run.run_id not in {other.run_id for other in baseline_runs}]):
        raise ValueError("Found no run to compare but the baseline itself.")
    all_runs, notes = without_copies(runs + baseline_runs)
    findings = Findings(inquiry, all_runs, [], account_for_lost_runs(all_runs, skipped, inquiry.tasks), skipped, notes)
    # Otherwise what a newer grader accepts would count as the candidate's gain.
    are_graded_unlike = bool(inquiry.baseline) and len(_grader_versions(all_runs)) > 1
    if inquiry.regrade or are_graded_unlike:
        for run in all_runs:
            regrade(run)
    if are_graded_unlike:
        notes.append("The runs had different versions of the grader, so all were graded again with today's.")
    results = [result for run in all_runs for result in run.tasks.values()]
    refuse_unknown_tasks(results, inquiry.tasks)
    _refuse_unfit_metric(inquiry.metric, results)
    candidates = [result for result in results if result.run in runs]
    identify_models(results, candidates if inquiry.baseline else [])
    name_conditions(results)
    if inquiry.baseline:
        baselines = [result for result in results if result.run not in runs]
        _find_between_runs(findings, only_wanted(candidates, inquiry.tasks), only_wanted(baselines, inquiry.tasks))
        known = {untested.task for untested in findings.untested}
        unasked = (one for one in never_asked(candidates) if one.task not in known)
        findings.untested += [one for one in unasked if is_among(inquiry.tasks or ["*"], one.task)]
    else:
        wanted = only_wanted(results, inquiry.tasks)
        _find_between_conditions(
            findings, list(dict.fromkeys([*wanted, *filter(None, (r.own_baseline for r in wanted))]))
        )
    findings.untested += missing_entrants(only_wanted(results, inquiry.tasks), inquiry.inputs)
    if inquiry.overall:
        tables = overall_tables(findings.leaderboards, inquiry.margin)
        findings.overall = [one for table in tables for study in table.studies for one in study.comparisons]
        findings.leaderboards[:0] = tables
    return findings


def baselines_by_task(path: Path, metric: str | None) -> dict[str, Result]:
    """Read a baseline as `find` will, for a run that is yet to be compared with it. Subtasks stand singly."""
    runs, skipped = read_inputs([path], "baseline", metric)
    runs, _ = without_copies(runs)
    account_for_lost_runs(runs, skipped, ())
    if _grader_versions(runs) - {GRADER_VERSION}:
        for run in runs:
            regrade(run)
    results = [result for run in runs for result in run.tasks.values()]
    identify_models(results, [])
    return one_for_each_task(newest_by_task(results))


def _grader_versions(runs: list[Run]) -> set[int]:
    return {result.experiment.grader_version for run in runs for result in run.tasks.values() if result.is_graded}


def _find_between_runs(findings: Findings, candidates: list[Result], baselines: list[Result]) -> None:
    findings.leaderboards, untested, notes = compare_runs(candidates, baselines, findings.inquiry.margin)
    findings.untested += untested
    findings.notes += notes
    _refuse_to_find_nothing(findings)


def _find_between_conditions(findings: Findings, results: list[Result]) -> None:
    inquiry = findings.inquiry
    studies, untested = compare_conditions(results, inquiry.margin, inquiry.against)
    findings.untested += untested
    findings.leaderboards = rank(studies, inquiry.margin)
    _refuse_to_find_nothing(findings)
    findings.pooled = pool(findings.studies)
    findings.notes += [
        "Models that ran until settled are neither pooled nor tested against each other, since each stopped at a size "
        f"that its answers chose: {', '.join(study.model for study in table.studies)}."
        for table in findings.leaderboards
        if len(table.studies) > 1 and table.studies[0].is_sequential and not table.places
    ]
    if inquiry.against and not findings.contrasts:
        names = dict.fromkeys(comparison.result.condition.name for comparison in findings.comparisons)
        raise ValueError(
            f"--against needs a model that ran both {inquiry.against!r} and another filler. "
            f"The conditions are: {', '.join(names) or 'the baseline alone'}."
        )


def _refuse_to_find_nothing(findings: Findings) -> None:
    if not findings.studies:
        reasons = "".join(f"\n  {one.task} of {one.model}: {one.reason}" for one in findings.untested)
        raise ValueError(f"No run has any answers to test.{reasons}")


def _refuse_unfit_metric(asked: str | None, results: list[Result]) -> None:
    if asked and not any(result.metric.is_called(asked) for result in results):
        used = dict.fromkeys(f"{result.metric.name},{result.metric.filter}" for result in results)
        raise ValueError(
            f"No task has a metric {asked!r} that is a mean over its documents. "
            f"Without --metric, these are compared: {'; '.join(used)}."
        )
    sequential = (result for result in results if result.stopping or result.race)
    if asked and not all(result.experiment.settings.get("metric") == asked for result in sequential):
        raise ValueError("mless-run tested its own metric, and its intervals hold for no other. Leave out --metric.")
