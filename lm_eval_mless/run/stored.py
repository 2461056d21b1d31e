"""The stored baseline of a gate: its answers, scored as the new model's will be, and what it has that the run lacks."""

import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from statistics import fmean

import numpy as np

from lm_eval_mless.common.digest import digest
from lm_eval_mless.comparing.agreement import why_agreeing_shows_nothing
from lm_eval_mless.comparing.findings import baseline_by_subtask
from lm_eval_mless.comparing.whole_runs import LEAST_SHARE_PAIRED, is_a_random_sample, why_too_few
from lm_eval_mless.experiment.metric import SAME_ANSWER, Metric, code_of
from lm_eval_mless.experiment.plan import Plan
from lm_eval_mless.harness.asking import Problem
from lm_eval_mless.harness.groups import ExperimentGroup
from lm_eval_mless.harness.loading import LoadedTasks
from lm_eval_mless.harness.rescoring import scored_again
from lm_eval_mless.harness.tasks import ConditionTask
from lm_eval_mless.results.copies import NewScores, copy_run
from lm_eval_mless.results.format import RECORDS_FOLDER
from lm_eval_mless.results.run import Outcome, Result, Run, Sample


@dataclass(frozen=True)
class BaselineAnswers:
    """What a stored baseline has of one experiment."""

    samples: dict[str, dict[Problem, Sample]]
    """By condition."""
    subtasks: dict[str, list[str]]
    """By condition, those that it can be compared on."""
    results: dict[int, Result]
    """By the number of the experiment's source."""

    @property
    def problems(self) -> set[Problem]:
        """Those that it has answered under all of its conditions."""
        return set.intersection(*map(set, self.samples.values()))


class StoredBaseline:
    """The run of `--baseline PATH`."""

    def __init__(self, path: Path, metric: str | None) -> None:
        self.path, self.metric, self.results = path, metric, baseline_by_subtask(path, metric)
        self.rescored: list[str] = []
        self._hash_of_new_scores = ""

    def score_again(self, tasks: LoadedTasks) -> None:
        """Score its responses with today's tasks. Where that gives other scores, those count from here on."""
        new_scores = defaultdict[Run, dict[str, NewScores]](dict)
        for subtask, task in tasks.stock_tasks().items():
            if self.why_it_lacks(subtask) or (result := self.results[subtask]).is_graded:
                continue
            try:
                found = {run: new for run in result.runs if (new := scored_again(task, result, run))}
            except Exception as error:  # It is the task's own code, on documents that may be of another version.
                reason = f"Today's task cannot score the responses in {self.path} ({error!r}). Run the baseline again."
                self.results[subtask] = replace(result, damage=reason)
                continue
            self.rescored += [subtask] if found else []
            for run, new in found.items():
                new_scores[run][result.task] = new
        if new_scores:
            self._hash_of_new_scores = digest([new.lines for own in new_scores.values() for new in own.values()])
            self._scratch = tempfile.TemporaryDirectory()  # A dry run must leave nothing in the output folder.
            self._copy(
                [name for name in self.results if not self.why_it_lacks(name)], Path(self._scratch.name), new_scores
            )
            self.results |= baseline_by_subtask(Path(self._scratch.name), self.metric)

    def members_that_are_gone(self, tasks: LoadedTasks) -> dict[str, str]:
        """Find its subtasks of the command's groups and tags that those no longer list, each with a reason."""
        names = {*tasks.call.task_names, *map(str, tasks.config.tasks)}
        return {
            subtask: f"{self.path} has it as a part of {min(groups)}, which no longer lists it. Restore it there, or "
            "name the other parts in --tasks."
            for subtask, result in self.results.items()
            if result.condition.is_baseline and not result.is_graded and subtask not in names
            if (groups := names & {*result.listed_under, result.group_name})
        }

    @property
    def dates(self) -> tuple[float, ...]:
        return tuple(sorted({run.date for result in self.results.values() for run in result.runs}))

    def why_it_lacks(self, subtask: str) -> str:
        """Say why nothing can be compared with it on a subtask. It is empty if something can."""
        if (result := self.results.get(subtask)) is None:
            return f"{self.path} has no run of this task. Run it there too, or leave it out of --tasks."
        if result.has_only_reread:
            return f"{self.path} has only reread another run's responses, and has none of its own. Name that run."
        if not (result.damage or result.samples):
            return f"{self.path} has no samples of it. Run it there with --log_samples."
        return result.damage

    def answers_to(
        self, group: ExperimentGroup, indices: list[list[int]]
    ) -> tuple[BaselineAnswers | None, dict[str, str]]:
        """Find its answers to these problems of an experiment, and give the reason for each subtask that lacks some."""
        samples, subtasks = defaultdict[str, dict[Problem, Sample]](dict), defaultdict[str, list[str]](list)
        results, reasons = dict[int, Result](), {}
        for task in group.get_all_tasks():
            source = group.sources.index(task.source)
            try:
                matched = self._matched_samples(task, indices[source])
            except LookupError as reason:
                reasons[task.subtask] = str(reason)
                continue
            result = results[source] = self.results[task.subtask]
            if len(matched) < LEAST_SHARE_PAIRED * len(indices[source]) and not is_a_random_sample(result):
                reasons[task.subtask] = why_too_few(len(matched), len(indices[source]))
            samples[task.condition.name] |= {(source, index): sample for index, sample in matched.items()}
            subtasks[task.condition.name].append(task.subtask)
        if not results:
            return None, reasons
        if why := why_agreeing_shows_nothing([self.results[name] for names in subtasks.values() for name in names]):
            return None, reasons | {group.problem_set: why}
        answers = BaselineAnswers(dict(samples), dict(subtasks), results)
        if not answers.problems:
            return None, reasons | {group.problem_set: f"In {self.path}, its conditions have no problem in common."}
        return answers, reasons

    def name_of_its_copy(self, plan: Plan) -> str:
        return (
            f"baseline-{digest(self.dates, self._hash_of_new_scores, [task.subtasks for task in plan.tasks.values()])}"
        )

    def copy_into(self, folder: Path, plan: Plan) -> None:
        """Copy what the plan needs of it into the output folder, so that the findings outlast the baseline's own."""
        subtasks = [name for task in plan.tasks.values() for names in task.subtasks.values() for name in names]
        self._copy(subtasks, folder / RECORDS_FOLDER / plan.baseline_folder, {})

    def _copy(self, subtasks: list[str], folder: Path, new_scores: Mapping[Run, Mapping[str, NewScores]]) -> None:
        needed = defaultdict[Run, set[str]](set)
        for subtask in subtasks:
            for run in self.results[subtask].runs:
                needed[run].add(self.results[subtask].task)
        for run, tasks in needed.items():
            copy_run(run, tasks, folder, new_scores.get(run, {}))

    def _matched_samples(self, task: ConditionTask, indices: Sequence[int]) -> dict[int, Sample]:
        """Match a task's problems by their documents. A LookupError says why the task cannot be compared."""
        if reason := self.why_it_lacks(task.subtask):
            raise LookupError(reason)
        result = self.results[task.subtask]
        stored = list(result.tested_samples.values())
        by_document = {sample.document_id: sample for sample in reversed(stored)}
        words = Counter(sample.word_hashes[0] for sample in stored if sample.word_hashes)
        by_words = {one.word_hashes[0]: one for one in stored if one.word_hashes and words[one.word_hashes[0]] == 1}
        samples = {}
        for index in indices:
            document_id, own_words = task.source.document_hashes(index)
            if sample := by_document.get(document_id) or by_words.get(own_words):
                samples[index] = sample
        if len(samples) < LEAST_SHARE_PAIRED * min(len(result.tested_samples), len(indices)) or not samples:
            raise LookupError(
                f"{self.path} has answers to only {len(samples)} of its problems. Run both on one version of the task."
            )
        return samples


def scores_in_order(samples: Sequence[Sample | None], metric: Metric | None = None) -> np.ndarray:
    """Lay out scores as [pairs, repeats]: each sample's first wording, then its second, up to the first gap."""

    def score(outcome: Outcome) -> float | None:
        return (
            code_of(outcome.answer) if metric and metric.name == SAME_ANSWER and not outcome.failure else outcome.score
        )

    trials = (
        [score(outcome) for outcome in sample.outcomes if outcome.wording == wording] if sample else []
        for wording in count()
        for sample in samples
    )
    answered = list(takewhile(bool, trials))
    repeats = math.lcm(*map(len, answered))
    return np.array([trial * (repeats // len(trial)) for trial in answered], float).reshape(-1, repeats)


def scores_by_metric(samples: Sequence[Sample]) -> dict[Metric, np.ndarray]:
    """Lay out the scores by each other metric, with one for each sample, and NaN where it has none."""
    scores = defaultdict[Metric, np.ndarray](lambda: np.full(len(samples), np.nan))
    for place, sample in enumerate(samples):
        for metric in {metric for outcome in sample.outcomes for metric in outcome.other_scores}:
            scores[metric][place] = fmean(
                one.other_scores[metric] for one in sample.outcomes if metric in one.other_scores
            )
    return dict(scores)
