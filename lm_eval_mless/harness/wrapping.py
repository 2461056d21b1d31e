"""`any_mless`: any lm-eval task or group, once for each condition."""

import copy
import functools
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from lm_eval.api.group import Group
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.experiment.prompts import PROMPT_VERSION, Prompt, Question, apply_condition
from lm_eval_mless.experiment.settings import parse_settings
from lm_eval_mless.experiment.trials import Trial
from lm_eval_mless.harness.call import loading_task_manager
from lm_eval_mless.harness.leaf import StudyLeaf, leaf_info
from lm_eval_mless.harness.metrics import choose_metric
from lm_eval_mless.harness.requests import TrialRequest, as_logged, with_opening
from lm_eval_mless.records.format import TaskInfo

_HASHED_DOCUMENTS = 100


class AnyStudy(Group):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(name=config["task"], metadata={"version": PROMPT_VERSION})
        metadata = config["metadata"]
        settings = parse_settings(metadata, wraps_a_task=True)
        base = _load(str(settings.base_task))
        tasks = base.get_all_tasks() if isinstance(base, Group) else [base]
        for task in tasks:
            _refuse_what_cannot_be_wrapped(task)
        metrics = choose_metric(tasks, settings.metric)
        originals = {task.task_name: _Original(task, is_subtask=isinstance(base, Group)) for task in tasks}

        def wrapped(item: Any, condition: Condition) -> Any:
            if isinstance(item, Group):
                group = Group(
                    condition.task_name(item.name), None, item.aggregate_metric_list, {"version": item.version}
                )
                for child in item:
                    group.add(wrapped(child, condition))
                return group
            original = originals[item.task_name]
            base_name = base.name if isinstance(base, Group) else base.task_name
            info = leaf_info(base_name, original.problems_id, condition, settings, metadata)
            info = replace(info, grader_version=0, is_wrapped=True, metric=metrics[item.task_name])
            leaf = WrappedTask.around(original, info, secret_keys=set(metadata))
            leaf.speaks_for_the_study = condition.is_baseline and item is tasks[0]
            return leaf

        for condition in settings.conditions:
            self.add(wrapped(base, condition))


def _load(name: str) -> Any:
    if name.endswith("_mless"):
        raise ValueError(f"{name} takes conditions itself: run it with --tasks {name}.")
    manager = loading_task_manager()
    if name not in manager.all_tasks and not name.endswith((".yaml", ".yml")):
        raise ValueError(f"`base_task`: lm-eval has no task or group {name!r}. For your own, add --include_path.")
    loaded = manager._load_spec(name)
    if not isinstance(loaded, list):
        return loaded
    tagged = Group(name)
    for task in loaded:
        tagged.add(task)
    return tagged


def _refuse_what_cannot_be_wrapped(task: Any) -> None:
    if not isinstance(task, ConfigurableTask):
        reason = "it builds its prompts in code of its own"
    elif task.OUTPUT_TYPE == "loglikelihood_rolling":
        reason = "it scores whole documents, and has no question to change"
    elif task.multiple_input:
        reason = "each of its choices has a context of its own, so there is no one question to change"
    elif not isinstance(text := task.doc_to_text(task.task_docs[0]), str) or not text.strip():
        reason = "its documents have no question as text"
    else:
        return
    raise ValueError(f"any_mless cannot run {task.task_name}: {reason}.")


@dataclass
class _Original:
    """What the conditions of one task share, so that they differ in nothing else."""

    task: ConfigurableTask
    is_subtask: bool
    random_state: Any = None
    """Of Python's generator when the baseline's prompts were built: some tasks shuffle options with it."""

    @functools.cached_property
    def problems_id(self) -> str:
        documents = self.task.task_docs
        first = [documents[number] for number in range(min(len(documents), _HASHED_DOCUMENTS))]
        return digest(self.task.task_name, str(self.task.VERSION), len(documents), first)


class WrappedTask(StudyLeaf):
    """Mixed into a copy of another task. Only the question being asked passes through the condition."""

    original: _Original
    documents: dict[int, dict[str, Any]]
    """By number: what a logged sample says of the study."""
    numbers: dict[int, int]
    """lm-eval's number for each document object whose requests are being built."""
    asking: tuple[Any, dict[str, Any]] | None = None
    """The document whose context is being built, and its entry in `documents`."""
    conditioned: Prompt | None = None
    """That document's question, under the condition."""
    is_building: bool = False

    @classmethod
    def around(cls, original: _Original, info: TaskInfo, secret_keys: set[str]) -> Any:
        task = original.task
        leaf: Any = object.__new__(type(f"Wrapped{type(task).__name__}", (cls, type(task)), {}))
        vars(leaf).update(vars(task))
        leaf._config = config = copy.copy(task.config)
        config.task, config.task_alias = info.condition.task_name(task.task_name), None
        config.generation_kwargs = copy.deepcopy(config.generation_kwargs)
        own = {key: value for key, value in (config.metadata or {}).items() if key not in secret_keys}
        config.metadata = own | {"version": PROMPT_VERSION, "base_version": own.get("version")}
        if hasattr(task, "sampler"):
            leaf.sampler = copy.copy(task.sampler)
            leaf.sampler.rnd = copy.copy(task.sampler.rnd)
        leaf.original, leaf.documents, leaf.numbers = original, {}, {}
        leaf.describe(info)
        return leaf

    @property
    def eval_docs(self) -> Any:
        return self.original.task.task_docs  # Processed once, in case that shuffles.

    def build_all_requests(self, **options: Any) -> None:
        self.is_building = True
        self.original.random_state = self.original.random_state or random.getstate()
        random.setstate(self.original.random_state)
        super().build_all_requests(**options)
        self.is_building = False

    def doc_iterator(self, **options: Any) -> Iterator[tuple[int, Any]]:
        chosen = sorted(set(options.get("samples") or ()))
        for number, doc in super().doc_iterator(**options):  # type: ignore[misc]
            index = chosen[number] if chosen else number
            if self.is_building:
                # The document itself must stay equal to its twin among the few-shot examples.
                self.documents[number] = {"problem_id": self._problem_id(index)}
                self.numbers[id(doc)] = number
                yield number, doc
            else:
                yield number, {**doc, "mless": self.documents[number]}

    def _problem_id(self, index: int) -> str:
        return f"{self.original.task.task_name}/{index}" if self.original.is_subtask else str(index)

    def fewshot_context(self, doc: Any, *args: Any, **options: Any) -> Any:
        logged = self.documents[self.numbers[id(doc)]]
        self.asking, self.conditioned = (doc, logged), None
        try:
            context = super().fewshot_context(doc, *args, **options)  # type: ignore[misc]
        finally:
            self.asking = None
        if self.conditioned is None:
            raise ValueError(f"any_mless cannot run {self.original.task.task_name}: it does not use `doc_to_text`.")
        if not self.conditioned.prefill:
            return context
        return self._opened(context, options.get("gen_prefix") or "", bool(options.get("apply_chat_template")))

    def doc_to_text(self, doc: Any, *args: Any, **options: Any) -> Any:
        text = super().doc_to_text(doc, *args, **options)  # type: ignore[misc]
        if self.asking is None or doc is not self.asking[0] or args or options:
            return text
        logged = self.asking[1]
        logged["problem"] = text
        self.conditioned = apply_condition(Question.of_another_task(logged["problem_id"], text), self.info.condition)
        return self.conditioned.text

    def _opened(self, context: Any, prefix: str, is_chat: bool) -> Any:
        """The filler goes before any start that the task itself gives the answer."""
        assert self.conditioned
        if not isinstance(context, str):
            return with_opening(context, self.conditioned.prefill, "", self.config.task)
        at = context.rfind(prefix.strip()) if prefix.strip() else len(context)
        before, after = context[:at], context[at:]
        if not is_chat and not before[-1:].isspace():
            # After a cue such as `Answer:`, what follows brings its own delimiter.
            start, _ = self.conditioned.inserted
            opening = self.conditioned.prefill.rstrip() or self.conditioned.prefill
            self.conditioned = replace(self.conditioned, prefill=opening, inserted=(start, start + len(opening)))
            return with_opening(before, self.conditioned.prefill, " ", self.config.task) + after
        return with_opening(before, self.conditioned.prefill, "", self.config.task) + after

    def construct_requests(self, doc: Any, ctx: Any, **options: Any) -> list[Instance]:
        assert self.conditioned
        info, logged = self.info, self.documents[self.numbers[id(doc)]]
        asked = Trial(
            task=info.condition.task_name(info.problem_set),
            baseline_task=info.condition.baseline.task_name(info.problem_set),
            problem_id=logged["problem_id"],
            prompt=self.conditioned,
        )
        subject = self.original.task.task_name if self.original.is_subtask else ""
        logged |= as_logged(asked) | {"answer": self._gold(doc), "subject": subject}
        built = super().construct_requests(doc=doc, ctx=ctx, **options)  # type: ignore[misc]
        return [TrialRequest.of(request, asked) for request in (built if isinstance(built, list) else [built])]

    def _gold(self, doc: Any) -> str:
        task = self.original.task
        target = task.doc_to_target(doc)
        choices = task.doc_to_choice(doc) if task.config.doc_to_choice is not None else []
        return str(choices[target] if isinstance(target, int) and 0 <= target < len(choices) else target).strip()

    def process_results(self, doc: Any, results: Any) -> dict[str, Any]:
        own = {key: value for key, value in doc.items() if key != "mless"}
        scores = super().process_results(own, results)  # type: ignore[misc]
        if scores and self.info.metric.name not in scores and "bypass" not in scores:
            # A metric given as a function names its results only now.
            self.describe(replace(self.info, metric=replace(self.info.metric, name=next(iter(scores)))))
        return scores
