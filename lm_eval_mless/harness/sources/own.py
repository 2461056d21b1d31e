"""Our own problem sets, which ask with our instruction and are marked by our grader."""

from dataclasses import asdict
from typing import Any

import datasets
import numpy as np
from lm_eval.api.task import ConfigurableTask

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.conditions import Condition, Example
from lm_eval_mless.experiment.examples import draw_examples
from lm_eval_mless.experiment.grades import grade_response
from lm_eval_mless.experiment.metric import Metric
from lm_eval_mless.experiment.problems.sets import load_problems
from lm_eval_mless.experiment.prompts import PROMPT_VERSION, Question
from lm_eval_mless.experiment.settings import Settings
from lm_eval_mless.experiment.templates import possible_columns
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.experiment.wordings import STYLES, instructions
from lm_eval_mless.grading import GRADER_VERSION, Grade
from lm_eval_mless.grading.metrics import metric_names, samples_for, score
from lm_eval_mless.harness.backends import generation
from lm_eval_mless.harness.backends.requests import TrialRequest
from lm_eval_mless.harness.backends.thought import Reasoning
from lm_eval_mless.harness.sources.source import Source, prompt_fields, reply_fields
from lm_eval_mless.results.documents import fingerprint

TASK_VERSION = PROMPT_VERSION + GRADER_VERSION - 1
"""The one version that lm-eval prints. It rises with either."""

_DOCUMENT_FIELDS = ("problem_id", "problem", "answer", "subject", "level")
_NEVER_CAME = {"correct": False, "answer": None, "reason": "failed", "boxed": False}


class ProblemSet(Source):
    """MATH-500, a user's file, or another of the sets in `experiment/problems`."""

    prompt_version, grader_version = PROMPT_VERSION, GRADER_VERSION

    def __init__(self, name: str, settings: Settings) -> None:
        templates = [condition.text for condition in settings.conditions if condition.template_name]
        used = {column for template in templates for column in possible_columns(template)}
        self.problems = load_problems(name, settings.problems, settings.columns, used, settings.where)
        self.problems_id = digest(sorted((p.problem_id, p.problem, p.answer) for p in self.problems))
        self.columns = frozenset(column for problem in self.problems for column in problem.columns)
        self.style, self.wording_seed = settings.conditions[0].style, settings.seed
        if (needed := samples_for(settings.metric)) > settings.repeats:
            raise ValueError(
                f"{settings.metric} needs at least {needed} answers to each problem. Pass --metadata "
                f"""'{{"repeats": {needed}}}'."""
            )
        self.metric = Metric(settings.metric) if settings.metric and needed else Metric()
        self._logged = metric_names(settings.repeats, self.metric.name)
        documents = [self._document(index) for index in range(len(self.problems))]
        self.task = _ProblemsTask(name, documents, settings.repeats, self._logged)

    def problem_id(self, index: int) -> str:
        return self.problems[index].problem_id

    def gold(self, index: int) -> str:
        return self.problems[index].answer

    def question(self, index: int, text: str, wording: int | None) -> Question:
        problem, separator = self.problems[index], STYLES[self.style].separator
        columns = dict.fromkeys(self.columns, "") | problem.columns
        return Question(problem.problem_id, text, self._instruction(index, wording), separator, columns=columns)

    def examples(
        self, index: int, condition: Condition, wording: int | None, seed: int | None
    ) -> list[Example | dict[str, Any]]:
        asked, wanted = self.problems[index], self.examples_wanted(condition)
        chosen = draw_examples(self.problems, asked, wanted, seed) if isinstance(wanted, int) else wanted
        head = self.question(index, "", wording).head
        return [Example(head + one.problem, one.solution) for one in chosen if one.problem.strip() != asked.problem]

    def prefill_separator(self) -> str:
        return STYLES[self.style].separator

    def finish_request(self, request: TrialRequest, index: int, has_plain_examples: bool) -> None:
        request.idx, request.doc = request.trial.wording or 0, request.doc | prompt_fields(request)
        if has_plain_examples:
            # A base model goes on to make up the next example, whose box would be taken for its answer.
            next_example = f"\n\n{self._instruction(index, request.trial.wording)}"
            request.late_stops.append(next_example)
            if request.trial.wording is None:  # Requests that differ in their stop strings cannot share a batch.
                until = request.args[1].get("until") or []
                request.args[1]["until"] = [*([until] if isinstance(until, str) else until), next_example]

    def document_hashes(self, index: int) -> tuple[str, str]:
        return fingerprint(self.problems[index].problem, self.problems[index].answer), ""

    def text_to_score(self, request: TrialRequest, reply: Reply, reasoning: Reasoning) -> str:
        return reply.text  # The grader knows thought when it sees it.

    def score(
        self, index: int, condition: Condition, requests: list[TrialRequest], filter_name: str, reasoning: Reasoning
    ) -> dict[str, Any]:
        if "bypass" in self.task._metric_fn_list:  # --predict_only
            return {"bypass": 0}
        return self._scores(self._logged, index, condition, requests, reasoning)

    def trial_scores(
        self, index: int, condition: Condition, requests: list[TrialRequest], reasoning: Reasoning
    ) -> np.ndarray:
        graded = [self._grades(index, condition, request, reasoning) for request in requests]
        scores = np.array([[grade.correct if grade else np.nan for grade in grades] for grades in graded], float)
        name = self.metric.name
        for row, request in zip(scores, requests, strict=True) if self.metric != Metric() else ():
            # Any other metric belongs to the problem, so each of its answers gets that.
            row[~np.isnan(row)] = self._scores([name], index, condition, [request], reasoning).get(name)
        return scores

    def answers(self, requests: list[TrialRequest]) -> list[list[str | None]]:
        return [[grade.answer if grade else None for grade in request.grades] for request in requests]

    def _scores(
        self, names: list[str], index: int, condition: Condition, requests: list[TrialRequest], reasoning: Reasoning
    ) -> dict[str, float]:
        grades = [grade for request in requests for grade in self._grades(index, condition, request, reasoning)]
        texts = [reply.text for request in requests for reply in request.replies if not reply.failure]
        problem = self.problems[index]
        return score(names, texts, list(filter(None, grades)), problem.answer, problem.problem) if texts else {}

    def logged_document(self, index: int, requests: list[TrialRequest], **more: Any) -> dict[str, Any]:
        grades = [
            (asdict(grade) if grade else _NEVER_CAME) | {"cut_off": reply.is_cut_off}
            for request in requests
            for grade, reply in zip(request.grades, request.replies, strict=False)
        ]
        replies = [reply_fields(request, reply) for request in requests for reply in request.replies]
        return self._document(index) | prompt_fields(requests[0]) | {"grades": grades, "replies": replies} | more

    def _document(self, index: int) -> dict[str, str]:
        return {name: getattr(self.problems[index], name) for name in _DOCUMENT_FIELDS}

    def _instruction(self, index: int, wording: int | None) -> str:
        if wording is None:
            return STYLES[self.style].instruction
        return instructions(self.style, max(2, wording + 1), self.problem_id(index), self.wording_seed)[wording]

    def _grades(
        self, index: int, condition: Condition, request: TrialRequest, reasoning: Reasoning
    ) -> list[Grade | None]:
        problem = self.problems[index]
        for reply in request.replies[len(request.grades) :]:
            thinking = reasoning.begins_as_thought(request, reply)
            graded = (reply.text, problem.answer, problem.problem, condition, reply.is_cut_off, thinking)
            request.grades.append(None if reply.failure else grade_response(*graded))
        return request.grades


class _ProblemsTask(ConfigurableTask):
    """The problems as a plain lm-eval task, which gives them its system prompt, chat template and few-shot layout."""

    def __init__(self, name: str, documents: list[dict[str, str]], repeats: int, logged: list[str]) -> None:
        self.documents = documents
        self.chosen_generation: set[str] = set()
        """The generation settings that the user gave."""
        metrics = [{"metric": name, "aggregation": "mean", "higher_is_better": True} for name in logged]
        keep = {"function": "take_first"} if repeats == 1 else {"function": "take_first_k", "k": repeats}
        super().__init__(
            config={
                "task": name,
                "test_split": "test",
                "output_type": "generate_until",
                "doc_to_text": "problem",
                "doc_to_target": "answer",
                "target_delimiter": "\n",
                "repeats": repeats,
                "generation_kwargs": dict(generation.DEFAULTS),
                "process_results": "lm_eval_mless.grade",
                "filter_list": [{"name": "none", "filter": [keep]}],
                "metric_list": metrics,
                "metadata": {"version": TASK_VERSION},
            }
        )

    def download(self, *args: Any, **kwargs: Any) -> None:
        self.dataset = {"test": datasets.Dataset.from_list(self.documents)}

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        if key == "generation_kwargs":
            value = generation.completed(value)
            self.chosen_generation.update(value)
        super().set_config(key, value, update)
