"""Takes from finished runs what need not be asked: a stored baseline's answers, and what the output folder holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from lm_eval_mless.common.digest import digest
from lm_eval_mless.comparing.findings import baseline_by_subtask
from lm_eval_mless.comparing.whole_runs import LEAST_SHARE_PAIRED
from lm_eval_mless.experiment.experiment import Experiment
from lm_eval_mless.experiment.plan import Candidate, Plan, PlannedModel
from lm_eval_mless.harness.asking import Problem, Problems
from lm_eval_mless.harness.groups import ExperimentGroup
from lm_eval_mless.harness.loading import LoadedTasks
from lm_eval_mless.harness.tasks import ConditionTask
from lm_eval_mless.results.discovery import find_runs
from lm_eval_mless.results.format import RECORDS_FOLDER, UnusableFile
from lm_eval_mless.results.plans import PLAN_PATTERN, copy_run, read_plan
from lm_eval_mless.results.read_run import Selector
from lm_eval_mless.results.run import Run, Sample
from lm_eval_mless.results.upgrade.plans import fit_to_carry_on, plans_of


@dataclass(frozen=True)
class BaselineAnswers:
    """What a stored baseline has of one experiment."""

    samples: dict[str, dict[Problem, Sample]]
    """By condition."""
    subtasks: dict[str, list[str]]
    """By condition, those that it can be compared on."""
    experiment: Experiment

    @property
    def problems(self) -> set[Problem]:
        """Those that it has answered under all of its conditions."""
        return set.intersection(*map(set, self.samples.values()))


class StoredBaseline:
    """The run of `--baseline PATH`."""

    def __init__(self, path: Path, metric: str | None) -> None:
        self.path, self.results = path, baseline_by_subtask(path, metric)

    @property
    def dates(self) -> tuple[float, ...]:
        return tuple(sorted({run.date for result in self.results.values() for run in result.runs}))

    def why_it_lacks(self, subtask: str) -> str:
        """Say why nothing can be compared with it on a subtask. It is empty if something can."""
        if (result := self.results.get(subtask)) is None:
            return f"{self.path} has no run of this task. Run it there too, or leave it out of --tasks."
        if not (result.damage or result.samples):
            return f"{self.path} has no samples of it. Run it there with --log_samples."
        return result.damage

    def answers_to(
        self, group: ExperimentGroup, indices: list[list[int]]
    ) -> tuple[BaselineAnswers | None, dict[str, str]]:
        """Find its answers to these problems of an experiment, and give the reason for each subtask that has none."""
        samples, subtasks = defaultdict[str, dict[Problem, Sample]](dict), defaultdict[str, list[str]](list)
        experiments, reasons = [], {}
        for task in group.get_all_tasks():
            source = group.sources.index(task.source)
            try:
                matched = self._matched_samples(task, indices[source])
            except LookupError as reason:
                reasons[task.subtask] = str(reason)
                continue
            samples[task.condition.name] |= {(source, index): sample for index, sample in matched.items()}
            subtasks[task.condition.name].append(task.subtask)
            experiments.append(self.results[task.subtask].experiment)
        answers = BaselineAnswers(dict(samples), dict(subtasks), experiments[0]) if experiments else None
        if answers and not answers.problems:
            return None, reasons | {group.problem_set: f"In {self.path}, its conditions have no problem in common."}
        return answers, reasons

    def name_of_its_copy(self, plan: Plan) -> str:
        return f"baseline-{digest(self.dates, [task.subtasks for task in plan.tasks.values()])}"

    def copy_into(self, folder: Path, plan: Plan) -> None:
        """Copy what the plan needs of it into the output folder, so that the findings outlast the baseline's own."""
        needed = defaultdict[Run, set[str]](set)
        for subtask in (name for task in plan.tasks.values() for names in task.subtasks.values() for name in names):
            for run in self.results[subtask].runs:
                needed[run].add(self.results[subtask].task)
        for run, tasks in needed.items():
            copy_run(run, tasks, folder / RECORDS_FOLDER / plan.baseline_folder)

    def _matched_samples(self, task: ConditionTask, indices: Sequence[int]) -> dict[int, Sample]:
        """Match a task's problems by their documents. A LookupError says why the task cannot be compared."""
        if reason := self.why_it_lacks(task.subtask):
            raise LookupError(reason)
        result = self.results[task.subtask]
        stored = [sample for sample in result.tested_samples.values() if sample.scores]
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


class OutputFolder:
    """What earlier commands have left in the output folder."""

    def __init__(self, path: Path, stored_baseline: PlannedModel | None) -> None:
        runs, _ = find_runs([path], Selector(only_our_tasks=True)) if path.is_dir() else ([], [])
        self.runs = [run for run in runs if run.plan and _is_directly_in(run, path)]
        in_results = (fit_to_carry_on(plan, stored_baseline) for plan in plans_of(self.runs))
        plans = [*map(_read_or_refuse, path.glob(PLAN_PATTERN)), *in_results]
        self.plans = sorted(plans, key=lambda plan: -plan.saved)
        """Newest first."""

    def run_with_the_fingerprint(self, model: str, fingerprint: str) -> Run | None:
        """Find a model's newest run, if its files are unchanged and no reply is missing from it."""
        run = next((run for run in self.runs if run.name_in_plan == model), None)
        if not (fingerprint and run and run.plan and run.plan.models[model].fingerprint == fingerprint):
            return None
        outcomes = (
            one for result in run.tasks.values() for sample in result.samples.values() for one in sample.outcomes
        )
        is_intact = all(result.samples and not result.damage for result in run.tasks.values())
        return run if is_intact and all(outcome.failure is None for outcome in outcomes) else None


def saved_scores(run: Run, tasks: LoadedTasks, problems: Mapping[str, Problems]) -> dict[Candidate, np.ndarray]:
    """Give the scores of a run of `mless-run` on the same problems, as the schedule takes them."""
    scores = {}
    for result in run.tasks.values():
        name = result.experiment.problem_set
        ids = (tasks.experiments[name].sources[source].problem_id(index) for source, index in problems[name].order)
        side = Candidate(run.name_in_plan, result.condition.name, name)
        scores[side] = scores_in_order([result.samples.get(problem_id) for problem_id in ids])
    return scores


def scores_in_order(samples: Sequence[Sample | None]) -> np.ndarray:
    """Lay out scores as [pairs, repeats]: each sample's first wording, then its second, up to the first gap."""
    trials = (
        [outcome.score for outcome in sample.outcomes if outcome.wording == wording] if sample else []
        for wording in count()
        for sample in samples
    )
    answered = list(takewhile(bool, trials))
    repeats = math.lcm(*map(len, answered))
    return np.array([trial * (repeats // len(trial)) for trial in answered], float).reshape(-1, repeats)


def _is_directly_in(run: Run, folder: Path) -> bool:
    """Tell whether a run was saved into this output folder, and not into another one that lies inside it."""
    between = run.path.relative_to(folder).parts[:-2]
    return between in ((), (run.name_in_plan,))


def _read_or_refuse(path: Path) -> Plan:
    try:
        return read_plan(path)
    except UnusableFile as error:
        raise ValueError(f"{path} cannot be used ({error}). Delete it, and run the same command again.") from None
