"""Our own tasks: a group with one leaf per condition. The YAML files in tasks/ name `Study`."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import datasets
from lm_eval.api.group import Group
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.problems.problem import Problem
from lm_eval_mless.experiment.problems.sets import load_problems
from lm_eval_mless.experiment.prompts import PROMPT_VERSION, build_prompt
from lm_eval_mless.experiment.settings import parse_settings
from lm_eval_mless.experiment.trials import Trial
from lm_eval_mless.experiment.wordings import STYLES, instructions
from lm_eval_mless.grading import GRADER_VERSION, Grade, grade
from lm_eval_mless.grading.metrics import metric_names, score
from lm_eval_mless.grading.thought import is_thinking
from lm_eval_mless.harness import backends
from lm_eval_mless.harness.leaf import StudyLeaf, leaf_info
from lm_eval_mless.harness.requests import TrialRequest, as_logged, with_opening
from lm_eval_mless.records.format import TaskInfo

TASK_VERSION = PROMPT_VERSION + GRADER_VERSION - 1
"""The one version that lm-eval prints: it rises with either."""

Grader = Callable[[str, str, bool | None, bool], Grade]


class Study(Group):
    """A problem set under every condition, with no aggregate score."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(name=config["task"], metadata={"version": TASK_VERSION})
        problem_set = config["task"].removesuffix("_mless")
        settings = parse_settings(config["metadata"])
        problems = load_problems(problem_set, settings.problems, settings.columns)
        problems_id = digest(sorted((p.problem_id, p.problem, p.answer) for p in problems))
        for condition in settings.conditions:
            info = leaf_info(problem_set, problems_id, condition, settings, config["metadata"])
            self.add(ConditionTask(problems, replace(info, grader_version=GRADER_VERSION), grade, settings.repeats))


class ConditionTask(StudyLeaf, ConfigurableTask):
    """One condition on one problem set. A document is a problem, and makes a request for each wording."""

    def __init__(self, problems: list[Problem], info: TaskInfo, grader: Grader, repeats: int) -> None:
        self.problems, self.info, self.grader = problems, info, grader
        self.speaks_for_the_study = info.condition.is_baseline
        self.chosen_generation: set[str] = set()
        self.requests_by_problem: dict[str, list[TrialRequest]] = {}
        metrics = [{"metric": name, "aggregation": "mean", "higher_is_better": True} for name in metric_names(repeats)]
        keep = {"function": "take_first"} if repeats == 1 else {"function": "take_first_k", "k": repeats}
        super().__init__(
            config={
                "task": info.condition.task_name(info.problem_set),
                "test_split": "test",
                "output_type": "generate_until",
                "doc_to_text": "prompt",
                "doc_to_target": "answer",
                "num_fewshot": 0,
                "repeats": repeats,
                "generation_kwargs": dict(backends.DEFAULT_GENERATION),
                "process_results": "ConditionTask.process_results",
                "filter_list": [{"name": "none", "filter": [keep]}],
                "metric_list": metrics,
                "metadata": {"version": TASK_VERSION, "mless": asdict(info)},
            }
        )

    def download(self, *args: Any, **kwargs: Any) -> None:
        documents = [asdict(p) | as_logged(self._asked(p.problem_id, p.problem, most=2)[0]) for p in self.problems]
        for document in documents:
            del document["columns"]
        self.dataset = {"test": datasets.Dataset.from_list(documents)}

    def _asked(self, problem_id: str, problem: str, most: int | None = None) -> list[Trial]:
        """A problem in each of its wordings."""
        info, condition = self.info, self.info.condition
        count = min(info.wordings, most or info.wordings)
        return [
            Trial(
                task=condition.task_name(info.problem_set),
                baseline_task=condition.baseline.task_name(info.problem_set),
                problem_id=problem_id,
                prompt=build_prompt(problem, problem_id, condition, instruction),
                wording=number if count > 1 else None,
                is_graded_by_us=True,
            )
            for number, instruction in enumerate(instructions(condition.style, count, problem_id, info.wording_seed))
        ]

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        if key == "generation_kwargs":
            value = backends.completed(value)
            self.chosen_generation.update(value)
        super().set_config(key, value, update)

    def prepare(self, is_chat: bool) -> None:
        backends.drop_unfit_defaults(self.config.generation_kwargs, self.chosen_generation, self.backend, is_chat)

    def fewshot_context(self, doc: dict[str, Any], *args: Any, **options: Any) -> list[tuple[Trial, Any]]:
        """A context for each wording, which lm-eval hands on to `construct_requests`."""
        joint = "" if options.get("apply_chat_template") else STYLES[self.info.condition.style].separator
        contexts = []
        for asked in self._asked(doc["problem_id"], doc["problem"]):
            context = super().fewshot_context(doc | {"prompt": asked.prompt.text}, *args, **options)
            contexts.append((asked, with_opening(context, asked.prompt.prefill, joint, asked.task)))
        return contexts

    def construct_requests(self, doc: dict[str, Any], ctx: list[tuple[Trial, Any]], **options: Any) -> list[Instance]:
        requests = []
        for number, (asked, context) in enumerate(ctx):
            request = super().construct_requests(doc | as_logged(asked), context, **options)
            requests.append(TrialRequest.of(replace(request, idx=number), asked))
        self.requests_by_problem[doc["problem_id"]] = requests
        return requests

    def apply_filters(self) -> Any:
        # With several processes, lm-eval pads the shorter lists by asking the last request again.
        for request in self.instances:
            del request.resps[request.repeats :]
        return super().apply_filters()

    def process_results(self, doc: dict[str, Any], results: list[Any]) -> dict[str, Any]:
        if "bypass" in self._metric_fn_list:  # --predict_only
            return {"bypass": 0}
        texts, grades = [], []
        # The document is the only part of a logged sample that can take something other than a metric.
        doc["grades"] = []
        for request in self.requests_by_problem[doc["problem_id"]]:
            context = str(request.args[0]).removesuffix(request.trial.prompt.prefill)
            for number, text in enumerate(request.resps):
                cut_off = backends.is_cut_off(request, number, self.backend)
                thinking = is_thinking(context, cut_off, backends.removes_thought(self.backend))
                texts.append(text or "")  # An API may answer with null.
                grades.append(self.grader(texts[-1], doc["answer"], cut_off, thinking))
                doc["grades"].append(asdict(grades[-1]) | {"cut_off": cut_off})
        return score(texts, grades, doc["answer"], self.config.repeats)
