"""Any other lm-eval task, which `any_mless` runs with its own prompts, examples, filters and metrics."""

import contextlib
import functools
import json
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from lm_eval.api.task import ConfigurableTask, Task
from lm_eval.utils import handle_non_serializable, sanitize_list

from lm_eval_mless.common.digest import digest
from lm_eval_mless.experiment.conditions import Condition, Example
from lm_eval_mless.experiment.metric import WHICHEVER_APPLIES, Metric
from lm_eval_mless.experiment.problems.problem import column_name
from lm_eval_mless.experiment.prompts import Question, cue_length, shared_ending
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.backends.requests import TrialRequest
from lm_eval_mless.harness.backends.thought import Reasoning
from lm_eval_mless.harness.sources.examples import ExampleFinder, stand_in_order
from lm_eval_mless.harness.sources.metrics import names_its_results_later, paired_scores
from lm_eval_mless.harness.sources.source import Source, prompt_fields, reply_fields
from lm_eval_mless.results.documents import document_hash, word_hashes
from lm_eval_mless.results.logged import Line

ANY_PROMPT_VERSION = 2
"""Rises whenever some settings would give another task's documents another prompt."""

_SAMPLED_DOCUMENTS = 100
"""How many of a task's first documents are read to learn what its documents have in common."""
_REPLACED_AN_EXAMPLE = (
    "Where lm-eval drew the question itself as one of its few-shot examples, another took its place. In those prompts "
    "the baseline differs from the stock task."
)
_KEPT_A_COPY = (
    "The task's few-shot split holds copies of its questions, so some prompts show the question's own answer among "
    "their examples, as the stock task does."
)


class OtherTask(Source):
    """One task of `any_mless`: the whole `base_task`, or a subtask of it."""

    prompt_version, grader_version = ANY_PROMPT_VERSION, 0

    def __init__(self, task: ConfigurableTask, metric: Metric, is_subtask: bool) -> None:
        self.task, self.metric, self.is_subtask = task, metric, is_subtask
        first = [task.task_docs[index] for index in range(min(len(self), _SAMPLED_DOCUMENTS))]
        self.problems_id = digest(task.task_name, str(task.VERSION), len(self), first)
        self.columns = frozenset(map(column_name, first[0]))
        self.ending = "" if task.multiple_input else shared_ending([self._text_and_gold(doc)[0] for doc in first[:20]])
        self.question_column: str | None = None
        """Set where the subtasks of a group ask the same questions in different forms."""
        self._cautions: set[str] = set()
        self._question_ids: dict[int, str] = {}
        self._asked: dict[int, str] = {}
        self._examples: dict[str, tuple[str, str]] = {}
        self._scores: dict[tuple[int, str], dict[str, Any]] = {}
        self._earlier_prompts: Mapping[int, str] = {}
        self._is_as_stock = False

    def problem_id(self, index: int) -> str:
        return f"{self.task.task_name}/{index}" if self.is_subtask else str(index)

    def question_id(self, index: int) -> str:
        if index not in self._question_ids:
            self._question_ids[index] = self._hash_of_the_question(index)
        return self._question_ids[index]

    def _hash_of_the_question(self, index: int) -> str:
        doc = self.task.task_docs[index]
        if self.question_column:
            return digest(str(doc[self.question_column]).strip())
        with keeping_random_state():
            choices = self.task.doc_to_choice(doc) if self.task.config.doc_to_choice is not None else []
            text = choices[0] if self.task.multiple_input else self.task.doc_to_text(doc)
        return digest(text, self._gold(doc), choices)

    def document_hashes(self, index: int) -> tuple[str, str]:
        doc = self.task.task_docs[index]
        with keeping_random_state():
            return document_hash(saved := as_saved(doc), self.task.doc_to_target(doc)), word_hashes(saved)[0]

    def question(self, index: int, text: str, wording: int | None) -> Question:
        self._asked.setdefault(index, text)
        cells = self.task.task_docs[index].items()
        columns = {column_name(name): str(cell) if isinstance(cell, str | int | float) else "" for name, cell in cells}
        return Question(self.problem_id(index), text, cue_length=cue_length(text, self.ending), columns=columns)

    def examples(
        self, index: int, condition: Condition, wording: int | None, seed: int | None
    ) -> list[Example | dict[str, Any]]:
        """Draw as lm-eval would. Where that gives the question itself, another document takes its place.

        Only a copy that the data set holds in another split stays, in the task's own examples: the stock score has it.
        """
        task, doc, wanted = self.task, self.task.task_docs[index], self.examples_wanted(condition)
        own = self._text_and_gold(doc)
        if not isinstance(wanted, int):
            forms = {own[0].strip(), *(cell.strip() for cell in doc.values() if isinstance(cell, str))}
            return [example for example in wanted if example.problem.strip() not in forms]

        def is_fit(example: dict[str, Any]) -> bool:
            return example != doc and self._example_text_and_gold(example) != own

        try:
            is_from_test_split = task.fewshot_cfg.split == task.config.test_split
            drawn = task.sampler.sample(n=wanted, eval_doc=doc if is_from_test_split else None)
            if condition.examples is None and (earlier := self._earlier_examples(index, drawn, own[0])):
                return list(earlier)
            spare = (example for example in task.sampler.fewshot_docs() if example not in drawn and is_fit(example))
            if all(map(is_fit, drawn)):
                return list(drawn)
            if condition.examples is None and (self._is_as_stock or not self._draws_from_its_own_split):
                self._cautions.add(_KEPT_A_COPY)
                return list(drawn)
            if condition.examples is None:
                self._cautions.add(_REPLACED_AN_EXAMPLE)
            return [example if is_fit(example) else next(spare) for example in drawn]
        except (AssertionError, ValueError, StopIteration) as error:
            raise ValueError(f"{task.task_name} has too few documents to show {wanted} examples.") from error

    def _earlier_examples(self, index: int, drawn: list[dict[str, Any]], question: str) -> list[dict[str, Any]] | None:
        """Find the examples that the baseline was shown, if they are not those just drawn.

        They are not if it had another seed, or ran in several processes, each of which drew for its own problems.
        """
        prompt = self._earlier_prompts.get(index, "")
        before = prompt.rpartition(question.strip())[0] or prompt
        if not prompt or stand_in_order([self._example_text_and_gold(one)[0] for one in drawn], before):
            return None
        found = self._example_finder.examples_in(before)
        return found if len(found) == len(drawn) else None

    @functools.cached_property
    def _example_finder(self) -> ExampleFinder:
        return ExampleFinder([(*self._example_text_and_gold(one), one) for one in self.task.sampler.fewshot_docs()])

    def prefill_separator(self) -> str:
        return " "

    def text_to_score(self, request: TrialRequest, reply: Reply, reasoning: Reasoning) -> str:
        return reasoning.answer_in(request, reply) or ""

    def score(
        self, index: int, condition: Condition, requests: list[TrialRequest], filter_name: str, reasoning: Reasoning
    ) -> dict[str, Any]:
        if any(reply.failure for request in requests for reply in request.replies):
            return {}
        results = [request.filtered_resps[filter_name] for request in requests]
        # Kept, because a metric may run code, and `mless-run` must save the very score that it tested.
        key = index, digest(results, length=32)
        if key not in self._scores:
            self._scores[key] = self.task.process_results(self.task.task_docs[index], results)
        scores = self._scores[key]
        is_misnamed = scores and self.metric.name not in scores and "bypass" not in scores
        if is_misnamed and names_its_results_later(self.task, self.metric.name):
            self.metric = replace(self.metric, name=next(iter(scores)))
        return scores

    def trial_scores(
        self, index: int, condition: Condition, requests: list[TrialRequest], reasoning: Reasoning
    ) -> np.ndarray:
        logged = self.score(index, condition, requests, self.metric.filter, reasoning)
        scores = paired_scores(self.task, self.metric.filter, logged)
        # Where the documents have different metrics, each counts by whichever applies.
        alike = {one.name: score for one, score in scores.items() if one.aggregation == self.metric.aggregation}
        return np.array([[alike.get(self.metric.name, next(iter(alike.values()), np.nan))]], float)

    def answers(self, requests: list[TrialRequest]) -> list[list[str | None]]:
        filtered = sanitize_list([request.filtered_resps[self.metric.filter] for request in requests])
        sent, replies = ([as_saved(getattr(one, name)) for one in requests] for name in ("args", "resps"))
        return [[Line({}, sent, replies, filtered_resps=filtered).answer(self.metric, requests[0].generates)]]

    def all_scores(
        self, index: int, condition: Condition, requests: list[TrialRequest], reasoning: Reasoning
    ) -> dict[Metric, float]:
        scores: dict[Metric, float] = {}
        for name in requests[0].filtered_resps:
            scores |= paired_scores(self.task, name, self.score(index, condition, requests, name, reasoning))
        return scores

    def follow(self, prompts: Mapping[int, str], metric: Metric | None, is_as_stock: bool) -> None:
        self._earlier_prompts, self._is_as_stock = prompts, is_as_stock
        if metric and WHICHEVER_APPLIES in (metric.name, self.metric.name):
            self.metric = replace(self.metric, name=metric.name)  # Only all its problems show which metrics apply.

    def logged_document(self, index: int, requests: list[TrialRequest], **more: Any) -> dict[str, Any]:
        doc, replies = self.task.task_docs[index], [reply for request in requests for reply in request.replies]
        counts = [reply.tokens for reply in replies if reply.tokens is not None]
        together = replace(
            replies[0],
            tokens=sum(counts) if len(counts) == len(replies) else None,
            failure=next((reply.failure for reply in replies if reply.failure), None),
        )
        fields = {
            "problem_id": self.problem_id(index),
            "question_id": self.question_id(index),
            "problem": self._asked[index],
            "answer": self.gold(index),
            "subject": self.task.task_name if self.is_subtask else "",
            "replies": [reply_fields(requests[0], together)],
        }
        return {**doc, "mless": fields | prompt_fields(requests[0]) | more}

    def cautions(self) -> list[str]:
        return sorted(self._cautions)

    @property
    def _draws_from_its_own_split(self) -> bool:
        config, examples = self.task.config, self.task.fewshot_cfg
        fallback = config.training_split or config.validation_split or config.test_split
        split = examples.split or (fallback if examples.samples is None else None)
        return split == (config.test_split or config.validation_split)

    def gold(self, index: int) -> str:
        return self._gold(self.task.task_docs[index])

    def _gold(self, doc: dict[str, Any]) -> str:
        task = self.task
        with keeping_random_state():
            target = task.doc_to_target(doc)
            choices = task.doc_to_choice(doc) if task.config.doc_to_choice is not None else []
        return str(choices[target] if isinstance(target, int) and 0 <= target < len(choices) else target).strip()

    def _text_and_gold(self, doc: dict[str, Any]) -> tuple[str, str]:
        with keeping_random_state():
            text = self.task.doc_to_text(doc)
            return str(self.task.doc_to_choice(doc)[text] if self.task.multiple_input else text), self._gold(doc)

    def _example_text_and_gold(self, example: dict[str, Any]) -> tuple[str, str]:
        key = repr(example)
        if key not in self._examples:
            try:
                self._examples[key] = self._text_and_gold(example)
            except Exception:  # Examples in a form of their own need not have the columns of a question.
                self._examples[key] = "", ""
        return self._examples[key]

    @functools.cached_property
    def _bare_questions(self) -> tuple[str | None, set[str]]:
        column = next((name for name in self.task.features if name.lower() == "question"), None)
        return column, {str(text).strip() for text in self.task.task_docs[column]} if column else set()


def find_shared_questions(sources: list[OtherTask]) -> None:
    """Notice a group whose subtasks ask the same questions in different forms, as those of GPQA and TruthfulQA do.

    A few stems such as "Which is true?" recur in any group, and are no copies. So a fifth of the questions must recur.
    """
    counts = Counter(text for source in sources for text in source._bare_questions[1])
    if 5 * sum(count > 1 for count in counts.values()) >= len(counts) > 0:
        for source in sources:
            column, distinct = source._bare_questions
            source.question_column = column if len(distinct) > 0.9 * len(source) else None


def why_it_cannot_run(task: Task) -> str | None:
    """Give the reason why a task cannot take conditions, or None if it can."""
    if not isinstance(task, ConfigurableTask):
        return "it builds its prompts in code of its own"
    if task.OUTPUT_TYPE == "loglikelihood_rolling":
        return "it scores whole documents, and has no question to change"
    text = task.doc_to_text(task.task_docs[0])
    if not task.multiple_input and not (isinstance(text, str) and text.strip()):
        return "its documents have no question as text"
    return None


def as_saved(value: Any) -> Any:
    """Give a value as it is read back from lm-eval's files."""
    return json.loads(json.dumps(value, default=handle_non_serializable))


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """Some tasks shuffle options with Python's generator, and a look at a document must not change what they draw."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
