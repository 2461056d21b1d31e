"""What a condition scored and cost on some of its trials."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from lm_eval_mless.records.run import Outcome, Sample
from lm_eval_mless.statistics import fixed
from lm_eval_mless.statistics.fixed import ScoreKind

from .results import ConditionResult


@dataclass(frozen=True, eq=False)
class Measured:
    """A condition's figures, on all of its trials or on those that it shares with another."""

    result: ConditionResult
    samples: dict[str, Sample]
    """Only the trials that count, and so no failed one. Empty if the run logged no samples."""
    failed: int = 0
    """The number of replies that never came."""

    @classmethod
    def of(cls, result: ConditionResult) -> "Measured":
        """Measure a condition on all of its trials."""
        samples = {
            key: result.narrowed(sample, [outcome for outcome in sample.outcomes if outcome.failure is None])
            for key, sample in result.samples.items()
            if sample.scores
        }
        return cls(result, samples, count_failures(result.samples.values()))

    def scores(self, ids: Iterable[str] | None = None, metric: str | None = None) -> np.ndarray:
        """Give each question's score, of all problems or of these."""
        samples = self.samples.values() if ids is None else [self.samples[key] for key in ids]
        name = metric or self.result.metric.name
        return by_question(samples, [sample.scores.get(name, np.nan) for sample in samples])

    @cached_property
    def n(self) -> int:
        """The number of distinct questions."""
        return len({sample.question_id for sample in self.samples.values()}) or self.result.task.size

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [outcome for sample in self.samples.values() for outcome in sample.outcomes]

    @cached_property
    def trials(self) -> tuple[object, ...]:
        """A key that is equal where two measurements are of the same trials, and show the same figures."""
        keys = frozenset((key, outcome.key) for key, sample in self.samples.items() for outcome in sample.outcomes)
        return keys, self.n, round(self.accuracy.value, 12), self.characters

    @cached_property
    def kind(self) -> ScoreKind:
        task, name = self.result.task, self.result.metric.name
        if not task.info.is_wrapped:
            has_one_response = len(self.outcomes) == self.n if self.samples else task.responses_per_problem == 1
            return ScoreKind.BINARY if has_one_response else ScoreKind.AVERAGED
        if not self.samples or any(sample.scores[name] not in (0, 1) for sample in self.samples.values()):
            return ScoreKind.NUMBER
        return ScoreKind.BINARY if fixed.is_binary(self.scores()) else ScoreKind.AVERAGED

    @cached_property
    def metrics(self) -> dict[str, float]:
        logged = self.result.task.scores
        return {name: float(self.scores(metric=name).mean()) for name in logged} if self.samples else logged

    @cached_property
    def accuracy(self) -> fixed.Estimate:
        """The mean of the metric that is compared."""
        mean = self.metrics[self.result.metric.name]
        if self.kind is ScoreKind.NUMBER:
            return fixed.mean_interval(self.scores() if self.samples else [mean])
        return fixed.wilson(mean, self.n)

    @cached_property
    def cut_off(self) -> float | None:
        """The share of responses that ran into the token budget, if that is known of all."""
        finishes = [outcome.finish for outcome in self.outcomes]
        if not self.samples:
            recorded = self.result.run.finishes.get(self.result.task.name, {})
            finishes = [finish for of_problem in recorded.values() for finish in of_problem]
        return finishes.count("length") / len(finishes) if None not in finishes and len(finishes) >= self.n else None

    @cached_property
    def tokens(self) -> float | None:
        """The mean number of generated tokens, if that is known of all responses."""
        return _mean_if_known([outcome.tokens for outcome in self.outcomes]) if self.result.task.generation else None

    @cached_property
    def prompt_tokens(self) -> float | None:
        return _mean_if_known([outcome.prompt_tokens for outcome in self.outcomes])

    @cached_property
    def characters(self) -> float | None:
        """The mean length of a response, which shows its cost where tokens were not counted."""
        return _mean_if_known([len(outcome.text) for outcome in self.outcomes]) if self.result.task.generation else None

    @cached_property
    def reasons(self) -> Counter[str]:
        """The number of responses with each of the grader's reasons."""
        return Counter(outcome.reason for outcome in self.outcomes)

    @property
    def no_answer(self) -> float | None:
        return 1 - self.metrics["answered"] if "answered" in self.metrics else None

    def share_of(self, reason: str) -> float | None:
        """Give the share of responses with this reason, or None where the grader gave no reasons."""
        info = self.result.task.info
        is_known = self.reasons and info.grader_version > 1 and not info.is_wrapped
        return self.reasons[reason] / self.reasons.total() if is_known else None


def by_question(samples: Iterable[Sample], values: list[float]) -> np.ndarray:
    """Average the samples' values over the copies of each question, since copies are not independent."""
    numbers: dict[str, int] = {}
    questions = np.array([numbers.setdefault(sample.question_id, len(numbers)) for sample in samples], int)
    return np.bincount(questions, values) / np.bincount(questions)


def count_failures(samples: Iterable[Sample]) -> int:
    return sum(outcome.failure is not None for sample in samples for outcome in sample.outcomes)


def _mean_if_known(counts: list[int | None]) -> float | None:
    known = [count for count in counts if count is not None]
    return fmean(known) if counts and len(known) == len(counts) else None
