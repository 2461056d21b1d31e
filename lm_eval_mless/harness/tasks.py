"""The lm-eval tasks: a group with one leaf per condition. The YAML files in tasks/ name `Study`."""

from dataclasses import asdict
from typing import Any

import datasets
from lm_eval.api.group import Group
from lm_eval.api.task import ConfigurableTask

from lm_eval_mless.digest import digest
from lm_eval_mless.grading import grade
from lm_eval_mless.grading.metrics import metric_names, score
from lm_eval_mless.harness import internals as harness
from lm_eval_mless.harness.backends import completed, default_generation, refuse_truncation, warn_of_identical_repeats
from lm_eval_mless.records.format import FORMAT_VERSION
from lm_eval_mless.study.conditions import Condition
from lm_eval_mless.study.problems.sets import load_problems
from lm_eval_mless.study.prompts import build_prompt
from lm_eval_mless.study.settings import parse_settings

TASK_VERSION = 1


class Study(Group):
    """A problem set under every condition, with no aggregate score."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(name=config["task"], metadata={"version": TASK_VERSION})
        problem_set = config["task"].removesuffix("_mless")
        settings = parse_settings(config["metadata"])
        problems = load_problems(problem_set, settings.problems)
        generation = default_generation(_evaluated_model())
        for condition in settings.conditions:
            self.add(ConditionTask(problem_set, problems, condition, settings.repeats, generation))


class ConditionTask(ConfigurableTask):
    """One condition on one problem set."""

    def __init__(
        self,
        problem_set: str,
        problems: list[dict[str, str]],
        condition: Condition,
        repeats: int,
        generation: dict[str, Any],
    ) -> None:
        self.documents = [_document(problem_set, problem, condition) for problem in problems]
        # Built anew: the metadata that lm-eval hands over holds the model's arguments, secrets included.
        study = {
            "format_version": FORMAT_VERSION,
            "problem_set": problem_set,
            "problems_id": digest(sorted((p["problem_id"], p["problem"], p["answer"]) for p in problems)),
            "condition": asdict(condition),
        }
        super().__init__(
            config={
                "task": condition.task_name(problem_set),
                "test_split": "test",
                "output_type": "generate_until",
                "doc_to_text": "prompt",
                "doc_to_target": "answer",
                "num_fewshot": 0,
                "repeats": repeats,
                "generation_kwargs": dict(generation),
                "process_results": _score_document,
                "filter_list": [{"name": "none", "filter": [_response_filter(repeats)]}],
                "metric_list": [
                    {"metric": name, "aggregation": "mean", "higher_is_better": True} for name in metric_names(repeats)
                ],
                "metadata": {"version": TASK_VERSION, "mless": study},
            }
        )

    def download(self, *args: Any, **kwargs: Any) -> None:
        self.dataset = {"test": datasets.Dataset.from_list(self.documents)}

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        super().set_config(key, completed(value) if key == "generation_kwargs" else value, update)

    def build_all_requests(self, **kwargs: Any) -> None:
        # lm-eval's request cache knows neither the problems nor the generation settings.
        super().build_all_requests(**kwargs | {"cache_requests": False})
        model = _evaluated_model()
        refuse_truncation(self.instances, model)
        warn_of_identical_repeats(self.task_name, self.config.repeats, self.config.generation_kwargs, model)

    def apply_filters(self) -> Any:
        # With several processes, lm-eval pads the shorter lists by asking the last request again.
        for instance in self.instances:
            del instance.resps[instance.repeats :]
        return super().apply_filters()


def _evaluated_model() -> Any:
    evaluation = harness.current_evaluation()
    return evaluation.model if evaluation else None


def _document(problem_set: str, problem: dict[str, str], condition: Condition) -> dict[str, Any]:
    spans = asdict(build_prompt(problem["problem"], problem["problem_id"], condition))
    baseline = Condition(style=condition.style).task_name(problem_set)
    return problem | {"prompt": spans.pop("text"), "mless_spans": spans, "mless_baseline": baseline}


def _response_filter(repeats: int) -> dict[str, Any]:
    return {"function": "take_first"} if repeats == 1 else {"function": "take_first_k", "k": repeats}


def _score_document(doc: dict[str, Any], results: list[Any]) -> dict[str, float]:
    responses = results[0] if isinstance(results[0], list) else results
    responses = [response or "" for response in responses]  # An API may answer with null.
    grades = [grade(response, doc["answer"]) for response in responses]
    # The document is the only part of a logged sample that can take something other than a metric.
    doc["grades"] = [asdict(verdict) for verdict in grades]
    return score(responses, grades, doc["answer"], len(grades))
