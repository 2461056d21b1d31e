"""Takes from the output folder what earlier commands have left: their plans, and the scores of unchanged models."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lm_eval_mless.experiment.plan import Candidate, Plan, PlannedModel
from lm_eval_mless.harness.asking import Problems
from lm_eval_mless.harness.loading import LoadedTasks
from lm_eval_mless.results.discovery import find_runs
from lm_eval_mless.results.format import UnusableFile
from lm_eval_mless.results.plans import PLAN_PATTERN, read_plan
from lm_eval_mless.results.read_run import Selector
from lm_eval_mless.results.run import Run
from lm_eval_mless.results.upgrade.plans import fit_to_carry_on, plans_of
from lm_eval_mless.run.stored import scores_in_order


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


def _is_directly_in(run: Run, folder: Path) -> bool:
    """Tell whether a run was saved into this output folder, and not into another one that lies inside it."""
    between = run.path.relative_to(folder).parts[:-2]
    return between in ((), (run.name_in_plan,))


def _read_or_refuse(path: Path) -> Plan:
    try:
        return read_plan(path)
    except UnusableFile as error:
        raise ValueError(f"{path} cannot be used ({error}). Delete it, and run the same command again.") from None
