"""Takes the place of lm-eval's `evaluate` while one model is loaded: it asks in rounds, and lets lm-eval save."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lm_eval_mless.common.activity import Activity
from lm_eval_mless.harness.backends.internals import replacing, use_global_rank
from lm_eval_mless.harness.call import LmEvalCall, current_call
from lm_eval_mless.harness.groups import ExperimentGroup
from lm_eval_mless.harness.saving import insist_on_saving, keep_secrets_out_of_results
from lm_eval_mless.harness.sources.other import why_it_cannot_run
from lm_eval_mless.run.asking import chosen_problems
from lm_eval_mless.run.conditions import ConditionTests
from lm_eval_mless.run.display import Display
from lm_eval_mless.run.experiment import ExperimentRun, most_wordings
from lm_eval_mless.run.lineup import Lineup
from lm_eval_mless.run.options import Options, UnfitCommand
from lm_eval_mless.run.stock import as_task_dict, sort_tasks, tasks_of
from lm_eval_mless.run.turns import Turns


class NothingToSave(Exception):
    """Leaves lm-eval before it saves anything, as a dry run does."""


@dataclass
class RoundsEvaluator:
    """One load of one model."""

    stock_evaluate: Callable[..., Any]
    lineup: Lineup
    name: str
    options: Options
    display: Display
    turns: Turns | None
    """Set where models are compared."""
    activity: Activity = field(default_factory=lambda: Activity("Loading the model and the tasks"))
    lm: Any = None
    results_files: list[Path] = field(default_factory=list)
    whole_tasks: list[str] = field(default_factory=list)
    """Those that cannot be asked in rounds, such as a perplexity on whole documents."""

    def evaluate(self, lm: Any, task_dict: dict[str, Any], **options: Any) -> Any:
        """Ask until the questions are settled. lm-eval's own `evaluate` then scores the replies, and asks no more."""
        call = current_call()
        assert call and call.model
        self.lm = call.model
        use_global_rank(call.model)
        self.display.is_shown = call.model.rank == 0 and os.environ.get("LOCAL_RANK", "0") == "0"  # As lm-eval has it.
        groups, whole = self._sorted_tasks(task_dict, call)
        self._refuse_unfit_run(groups, whole, call, options)
        building = options | {"chat_template": lm.apply_chat_template if options["apply_chat_template"] else None}
        self.activity.name = "Preparing prompts and grading answers"
        if self.turns:
            runs = self.turns.take(self.name, groups, call, building)
        else:
            runs = [self._test_conditions(group, call, building, len(groups)) for group in groups]
        if self.options.dry_run or not (runs or whole):
            raise NothingToSave
        for run in runs:
            run.hand_back()
        return None if call.model.rank else self._save(runs, whole, call, options)

    def _sorted_tasks(self, task_dict: dict[str, Any], call: LmEvalCall) -> tuple[list[ExperimentGroup], list[Any]]:
        plain_unless_named: dict[str, Any] = {} if self.lineup.names_conditions else {"filler": []}
        metadata = call.model_arguments | self.lineup.metadata | plain_unless_named
        groups, whole = sort_tasks(task_dict, metadata, call.fewshot_seed)
        self.whole_tasks = [task.task_name for item in whole for task in tasks_of(item)]
        if self.turns:
            self.turns.race.whole_tasks = len(whole)
        return groups, [] if self.turns and self.turns.race.lap else whole

    def _test_conditions(
        self, group: ExperimentGroup, call: LmEvalCall, options: dict[str, Any], of: int
    ) -> ExperimentRun:
        indices = chosen_problems(group, call, options["limit"])
        wordings = most_wordings(group, sum(map(len, indices)), self.options.precision)
        run = ExperimentRun(group, call, options, indices, wordings)
        tests = ConditionTests(run, self.options, self.options.budget and max(1, self.options.budget // of))
        self.display.plan(run.asker, tests.plan, shows_prompts=self.options.dry_run)
        if not self.options.dry_run:
            run.asker.prepare(show_progress=self.display.is_terminal)
            tests.settle(self.display)
        return run

    def _save(self, runs: list[ExperimentRun], whole: list[Any], call: LmEvalCall, options: dict[str, Any]) -> Any:
        """Have lm-eval score what was asked, and ask the tasks that are asked whole."""
        for task in (task for item in whole for task in tasks_of(item)):
            self.display.say(f"{task.task_name} is asked whole, because {why_it_cannot_run(task)}.")
            task.config.metadata = (task.config.metadata or {}) | {
                "mless": {}
            }  # It marks the results as ours to clean.
        for run in runs:
            _drop_unasked(run.group)
        task_dict = as_task_dict([*(item for run in runs for item in run.group), *whole])
        keep_secrets_out_of_results()
        insist_on_saving(call, set(task_dict["tasks"]), self.results_files.append)
        samples = {name: indices for name, indices in call.samples.items() if name in self.whole_tasks} or None
        # lm-eval draws a bar of its own for a task that is asked whole.
        self.activity.name, self.activity.is_visible = "Saving the results", bool(whole)
        with replacing(call.model, _world_size=1):  # This process has all the replies.
            return self.stock_evaluate(lm=call.lm, task_dict=task_dict, **options | {"samples": samples})

    def _refuse_unfit_run(
        self, groups: list[ExperimentGroup], whole: list[Any], call: LmEvalCall, options: dict[str, Any]
    ) -> None:
        """lm-eval's own checks come too late, after the rounds."""
        for name, task in as_task_dict([*groups, *whole])["tasks"].items():
            if getattr(task, "UNSAFE_CODE", False) and not options["confirm_run_unsafe_code"]:
                raise UnfitCommand(
                    f"{name} runs code that the model writes. To allow that, pass --confirm_run_unsafe_code."
                )
            if getattr(task, "MULTIMODAL", False) and not getattr(call.model, "MULTIMODAL", False):
                raise ValueError(f"{name} has images or sound, which this backend cannot take.")
        if self.turns:
            stored, folder = self.turns.stored, call.results_folder
            if stored and folder and folder.resolve().is_relative_to(stored.path.resolve()):
                raise ValueError(
                    f"The results would be saved inside the baseline, {stored.path}. Give another --output_path."
                )
            return
        for task in (task for item in whole for task in tasks_of(item)):
            if reason := why_it_cannot_run(task):
                raise ValueError(
                    f"{task.task_name} takes no conditions: {reason}. "
                    "To compare models on it, pass --baseline or --models."
                )
        if bare := [group.problem_set for group in groups if len(group.settings.conditions) == 1]:
            raise ValueError(
                f"There is nothing to compare on {bare[0]}. Give another model with --baseline or --models, or name a "
                """filler or a template, as in --metadata '{"filler": "mless"}'."""
            )
        intervention = getattr(call.model, "intervention", None)
        if intervention and not intervention.acts_on_filler:
            raise ValueError(
                f"`{intervention.name}` changes the plain prompt's answers too. Compare the model with and without it, "
                "as two entries of `models:` in a --config file, or against a stored run with --baseline."
            )


def _drop_unasked(experiment: ExperimentGroup) -> None:
    """A run that settles early may not have reached every subtask of a group, and lm-eval refuses an empty one."""
    for group in (experiment, *experiment.get_all_groups()):
        for task in group.get_all_tasks(recursive=False):
            if not task.requests:
                group.pop(task.task_name)
