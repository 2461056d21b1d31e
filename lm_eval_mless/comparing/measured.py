"""What a candidate scored and cost on some of its trials."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from lm_eval_mless.results.run import Outcome, Result, Sample
from lm_eval_mless.statistics import fixed
from lm_eval_mless.statistics.paired import weighted


@dataclass(frozen=True, eq=False)
class Measured:
    """A candidate's figures, on all of its trials or on those that it shares with another."""

    result: Result
    samples: dict[str, Sample]
    """Only the trials that count, and so no failed one. Empty if the run logged no samples."""
    failed: int = 0
    """The number of replies that never came."""

    @classmethod
    def of(cls, result: Result) -> "Measured":
        """Measure a candidate on all of its trials."""
        samples = {
            key: result.with_outcomes(sample, [outcome for outcome in sample.outcomes if outcome.failure is None])
            for key, sample in result.tested_samples.items()
            if sample.scores
        }
        return cls(result, samples, count_failures(result.tested_samples.values()))

    def on_the_trials_of(self, other: "Measured") -> "Measured":
        """Give its figures on those of its problems and wordings that the other has too."""
        samples = {}
        for key in self.samples.keys() & other.samples.keys():
            wordings = {outcome.wording for outcome in other.samples[key].outcomes}
            if outcomes := [outcome for outcome in self.samples[key].outcomes if outcome.wording in wordings]:
                samples[key] = self.result.with_outcomes(self.samples[key], outcomes)
        return Measured(self.result, dict(sorted(samples.items())), self.failed)

    def scores(self, metric: str | None = None) -> np.ndarray:
        """Give each question's score. Its copies are averaged, since they are not independent."""
        samples, name = self.samples.values(), metric or self.result.metric.name
        questions = question_numbers(samples)
        means = np.bincount(questions, [sample.scores.get(name, np.nan) for sample in samples]) / np.bincount(questions)
        return weighted(means, question_weights(list(samples), self.result))

    @cached_property
    def n(self) -> int:
        """The number of distinct questions."""
        return len({sample.question_id for sample in self.samples.values()}) or self.result.size

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [outcome for sample in self.samples.values() for outcome in sample.outcomes]

    @cached_property
    def trials(self) -> tuple[object, ...]:
        """A key that is equal where two measurements are of the same trials, and show the same figures."""
        keys = frozenset((key, outcome.key) for key, sample in self.samples.items() for outcome in sample.outcomes)
        return keys, self.n, round(self.accuracy.value, 12), self.characters

    @cached_property
    def metrics(self) -> dict[str, float]:
        logged = self.result.scores
        return {name: float(self.scores(metric=name).mean()) for name in logged} if self.samples else logged

    @cached_property
    def accuracy(self) -> fixed.Estimate:
        """The score that is compared, in the metric's own units."""
        metric, mean = self.result.metric, self.metrics[self.result.metric.name]
        is_right_or_wrong = self.samples and self.result.is_share and all(one.score in (0, 1) for one in self.outcomes)
        if (self.result.is_graded or is_right_or_wrong) and self.result.averaged_tasks < 2:
            return fixed.wilson(mean, self.n)
        found = fixed.mean_interval(self.scores() if self.samples else [mean])
        return fixed.Estimate(*map(metric.in_own_units, (found.value, found.low, found.high)))

    @cached_property
    def cut_off(self) -> float | None:
        """The share of responses that ran into the token budget, if that is known of all."""
        finishes = [outcome.finish for outcome in self.outcomes] if self.samples else self.result.recorded_finishes
        return finishes.count("length") / len(finishes) if None not in finishes and len(finishes) >= self.n else None

    @cached_property
    def tokens(self) -> float | None:
        """The mean number of generated tokens, if that is known of all responses."""
        return (
            _mean_if_known([outcome.tokens for outcome in self.outcomes]) if self.result.experiment.generation else None
        )

    @cached_property
    def prompt_tokens(self) -> float | None:
        return _mean_if_known([outcome.prompt_tokens for outcome in self.outcomes])

    @cached_property
    def characters(self) -> float | None:
        """The mean length of a response, which shows its cost where tokens were not counted."""
        return (
            _mean_if_known([len(outcome.text) for outcome in self.outcomes])
            if self.result.experiment.generation
            else None
        )

    @cached_property
    def reasons(self) -> Counter[str]:
        """The number of responses with each of the grader's reasons."""
        return Counter(outcome.reason for outcome in self.outcomes)

    @property
    def no_answer(self) -> float | None:
        return 1 - self.metrics["answered"] if "answered" in self.metrics else None

    def share_of(self, reason: str) -> float | None:
        """Give the share of responses with this reason, or None where the grader gave no reasons."""
        is_known = self.reasons and self.result.experiment.grader_version > 1
        return self.reasons[reason] / self.reasons.total() if is_known else None


def question_numbers(samples: Iterable[Sample]) -> np.ndarray:
    """Number the samples so that the copies of one question share a number."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(sample.question_id, len(numbers)) for sample in samples], int)


def question_weights(samples: list[Sample], result: Result) -> np.ndarray | None:
    """Give each question's weight, in the order of their numbers, or None if all count alike."""
    weights = {sample.question_id: sample.weight for sample in samples}
    if result.averaged_tasks:
        # A question that two tasks ask is one unit of the test, and has the weight of both.
        asked = dict.fromkeys((sample.subject, sample.question_id) for sample in samples)
        sizes, weights = Counter(task for task, _ in asked), dict.fromkeys(weights, 0.0)
        for task, question in asked:
            weights[question] += 1 / sizes[task]
    return None if len(set(weights.values())) < 2 else np.array(list(weights.values()))


def count_failures(samples: Iterable[Sample]) -> int:
    return sum(len({outcome.key for outcome in sample.outcomes if outcome.failure is not None}) for sample in samples)


def _mean_if_known(counts: list[int | None]) -> float | None:
    known = [count for count in counts if count is not None]
    return fmean(known) if counts and len(known) == len(counts) else None
