"""Loads the tasks of an `mless-run`, as `simple_evaluate` would. It needs no model, so that a plan can come first."""

import functools
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import lm_eval.utils
import numpy as np
from lm_eval.api.group import Group
from lm_eval.api.task import Task
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.evaluator_utils import get_sample_size, run_task_tests
from lm_eval.loggers import EvaluationTracker
from lm_eval.utils import set_torch_seed, setup_logging

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.settings import NAMING_CONDITIONS, ONLY_FOR_OUR_TASKS
from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.harness.catalogue import remembering_the_catalogue
from lm_eval_mless.harness.groups import AnyTaskGroup, ExperimentGroup
from lm_eval_mless.harness.patches import patch, refuse_an_unfit_lm_eval
from lm_eval_mless.harness.registration import register
from lm_eval_mless.harness.sources.metrics import choose_metrics, has_metric
from lm_eval_mless.harness.sources.other import why_it_cannot_run


@dataclass(frozen=True)
class LoadedTasks:
    """The tasks of a command, with one model's settings applied to them."""

    config: EvaluatorConfig
    call: LmEvalCall
    """All but the model, which is not loaded yet."""
    experiments: dict[str, ExperimentGroup]
    """By name, the tasks and groups that can be asked problem by problem."""
    whole: dict[str, Task | Group]
    """The others, such as a perplexity over whole documents."""
    unfit: dict[str, str]
    """Those that have no metric to compare, with the reasons."""
    random_state: tuple[Any, ...]
    """That of Python's generator once they were loaded. Some tasks shuffle their options with it."""

    def chosen_problems(self, name: str) -> list[list[int]]:
        """For each source of an experiment, list the indices that `--limit` or `--samples` leave."""
        group = self.experiments[name]
        plain = [task for task in group.get_all_tasks() if task.condition.is_baseline]
        return [list(group.chosen_problems(one, self.call, get_sample_size(one, self.config.limit))) for one in plain]

    def subtasks_of_whole(self, name: str) -> list[str]:
        return [task.task_name for task in tasks_of(self.whole[name])]

    def why_it_is_whole(self, name: str) -> str:
        return next(filter(None, map(why_it_cannot_run, tasks_of(self.whole[name]))))

    def stock_tasks(self) -> dict[str, Task]:
        """List the tasks that score in their own way, by the names under which another run has them."""
        asked = (task for group in self.experiments.values() for task in group.get_all_tasks())
        whole = {task.task_name: task for item in self.whole.values() for task in tasks_of(item)}
        return {task.subtask: task.base for task in asked if not task.source.grader_version} | whole

    def content_hash(self) -> str:
        """Hash every document, and all that the tasks' configs say of how to ask and score them."""
        tasks = [source.task for group in self.experiments.values() for source in group.sources]
        return digest([(task.dump_config() | {"metadata": None}, list(task.task_docs)) for task in tasks])


def load_tasks(settings: Mapping[str, Any]) -> LoadedTasks:
    """Load the tasks that lm-eval's `settings` name. Its own tasks become experiments, under their own names.

    `num_fewshot` may also be a map with a number for each task.
    """
    refuse_an_unfit_lm_eval()
    register()
    _keep_compiled_templates()
    setup_logging(settings.get("verbosity") or "WARNING")
    # lm-eval changes the maps among its settings, so it gets copies.
    copies = {name: dict(value) if isinstance(value, dict) else value for name, value in settings.items()}
    examples = copies.pop("num_fewshot") if isinstance(copies.get("num_fewshot"), dict) else {}
    config = EvaluatorConfig(**copies)._configure()
    with remembering_the_catalogue():
        manager = config.process_tasks(config.metadata)
    set_seeds(config)
    loaded = manager.load(config.tasks)
    for name, task in loaded["tasks"].items():
        _apply_flags(task, config, examples.get(name, config.num_fewshot))
    if config.check_integrity:
        run_task_tests(task_list=config.tasks)
    experiments, whole, unfit = _sorted_tasks(loaded, config)
    for name, task in as_task_dict([*experiments, *whole])["tasks"].items():
        if getattr(task, "UNSAFE_CODE", False) and not config.confirm_run_unsafe_code:
            raise ValueError(f"{name} runs code that the model writes. To allow that, pass --confirm_run_unsafe_code.")
    return LoadedTasks(
        config=config,
        call=_call_of(config, frozenset([*loaded["tasks"], *loaded["groups"]])),
        experiments={group.problem_set: group for group in experiments},
        whole={_name_of(item): item for item in whole},
        unfit=unfit,
        random_state=random.getstate(),
    )


@functools.cache
def _keep_compiled_templates() -> None:
    patch(lm_eval.utils.env, from_string=functools.lru_cache(lm_eval.utils.env.from_string))


def seeds_of(config: EvaluatorConfig) -> list[int | None]:
    """Give the seeds of Python, of NumPy, of torch, and of the few-shot examples."""
    return config.seed or [None] * 4


def set_seeds(config: EvaluatorConfig) -> None:
    setters: list[Callable[[int], None]] = [random.seed, np.random.seed]
    if "base_url" not in config.model_args:  # A server has no use for torch, which takes seconds to import.
        setters.append(set_torch_seed)
    for set_seed, seed in zip(setters, seeds_of(config), strict=False):
        if seed is not None:
            set_seed(seed)


def as_task_dict(items: list[Task | Group]) -> dict[str, Any]:
    """List tasks and groups as lm-eval's `evaluate` takes them."""
    tasks = [task for item in items for task in tasks_of(item)]
    if len(by_name := {task.task_name: task for task in tasks}) < len(tasks):
        raise ValueError("Two of these tasks would save their answers under one name. Run them one at a time.")
    groups = [group for item in items if isinstance(item, Group) for group in (item, *item.get_all_groups())]
    return {"tasks": by_name, "groups": {group.name: group for group in groups}}


def tasks_of(item: Task | Group) -> list[Task]:
    return item.get_all_tasks() if isinstance(item, Group) else [item]


def _name_of(item: Task | Group) -> str:
    return item.name if isinstance(item, Group) else item.task_name


def _apply_flags(task: Task, config: EvaluatorConfig, given_examples: int | None) -> None:
    if config.gen_kwargs and task.get_config("output_type") == "generate_until":
        task.set_config(key="generation_kwargs", value=config.gen_kwargs, update=True)
    own_examples = task.get_config("num_fewshot")
    if own_examples != 0:  # A task that says it takes no examples is never given any.
        examples = own_examples if given_examples is None else given_examples
        task.set_config(key="num_fewshot", value=examples or 0)
    task.set_fewshot_seed(seed=seeds_of(config)[3])


def _call_of(config: EvaluatorConfig, task_names: frozenset[str]) -> LmEvalCall:
    token = {"token": os.environ["HF_TOKEN"]} if os.environ.get("HF_TOKEN") else {}
    tracker = EvaluationTracker(**config.hf_hub_log_args | {"output_path": config.output_path} | token)
    tracker.general_config_tracker.log_experiment_args(
        config.model, config.model_args or "", config.system_instruction, None, config.fewshot_as_multiturn
    )
    _, _, torch_seed, fewshot_seed = seeds_of(config)
    return LmEvalCall(
        samples=config.samples or {},
        task_names=task_names,
        backend=config.model,
        model_arguments=config.model_args,
        seed=torch_seed,
        fewshot_seed=fewshot_seed,
        num_fewshot=config.num_fewshot,
        use_cache=config.use_cache,
        tracker=tracker,
        started=time.time(),
        saves_itself=True,
    )


def _sorted_tasks(
    loaded: dict[str, Any], config: EvaluatorConfig
) -> tuple[list[ExperimentGroup], list[Task | Group], dict[str, str]]:
    """Give the experiments among the loaded tasks, those that can only be asked whole, and those without a metric."""
    children = {name for group in loaded["groups"].values() for name in group.child_names}
    outermost = [item for name, item in (loaded["groups"] | loaded["tasks"]).items() if name not in children]
    experiments, whole, unfit = [item for item in outermost if isinstance(item, ExperimentGroup)], [], {}
    # A stock task gets no filler unless one is named.
    metadata = config.metadata | ({} if config.metadata.keys() & NAMING_CONDITIONS else {"filler": []})
    if experiments:
        metadata = {key: value for key, value in metadata.items() if key not in ONLY_FOR_OUR_TASKS}
    stock, asked = [one for one in outermost if not isinstance(one, ExperimentGroup)], metadata.pop("metric", None)
    in_rounds = [task for item in stock for task in tasks_of(item) if not why_it_cannot_run(task)]
    is_of_ours = any(group.sources[0].metric.name == asked for group in experiments)
    if not (stock or any(isinstance(group, AnyTaskGroup) for group in experiments)):
        for group in experiments:
            group.refuse_unused_settings()
    if (
        asked
        and in_rounds
        and not is_of_ours
        and not any(has_metric(one, asked) for item in stock for one in tasks_of(item))
    ):
        with_its_name = [task for task in in_rounds if has_metric(task, asked.partition(",")[0])]
        choose_metrics(
            with_its_name or in_rounds, asked
        )  # It refuses, and lists the metrics or filters that there are.
    for item in (part for one in stock for part in _with_one_metric(one, asked)):
        if any(map(why_it_cannot_run, tasks_of(item))):
            whole.append(item)
            continue
        metric = _metric_for(tasks_of(item), asked)
        try:
            choose_metrics(tasks_of(item), metric)
        except ValueError as reason:
            unfit[_name_of(item)] = str(reason)
            continue
        settings = metadata | {"base_task": _name_of(item)} | ({"metric": metric} if metric else {})
        experiments.append(AnyTaskGroup({"task": "any_mless", "metadata": settings}, item))
        for task in experiments[-1].get_all_tasks():
            task.set_fewshot_seed(seeds_of(config)[3])
    return experiments, whole, unfit


def _metric_for(tasks: list[Task], asked: str | None) -> str | None:
    """`--metric` applies in the tasks that have it."""
    return asked if asked and any(has_metric(task, asked) for task in tasks) else None


def _with_one_metric(item: Task | Group, asked: str | None) -> Iterator[Task | Group]:
    """Split a group into its members, which may be groups too, unless they share their metric. So does the report."""
    if isinstance(item, Group) and not _share_their_metric(tasks_of(item), asked):
        for member in item:
            yield from _with_one_metric(member, asked)
    else:
        yield item


def _share_their_metric(tasks: list[Task], asked: str | None) -> bool:
    if any(map(why_it_cannot_run, tasks)):
        return all(map(why_it_cannot_run, tasks)) and len({tuple(task.higher_is_better()) for task in tasks}) == 1
    try:
        return len({choose_metrics([task], _metric_for([task], asked))[0] for task in tasks}) == 1
    except ValueError:
        return False
