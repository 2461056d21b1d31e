"""Finds a stored run's answers to the problems that a new model is about to be asked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lm_eval_mless.comparing.findings import baselines_by_task
from lm_eval_mless.comparing.whole_runs import LEAST_SHARE_PAIRED
from lm_eval_mless.harness.tasks import ConditionTask
from lm_eval_mless.results.run import Result, Sample


@dataclass(frozen=True)
class StoredAnswers:
    """What the stored run has of one task."""

    result: Result
    samples: dict[int, Sample]
    """By the problem's index in the task that is being run."""


class StoredRun:
    """The run of `--baseline PATH`."""

    def __init__(self, path: Path, metric: str | None) -> None:
        self.path, self.results = path, baselines_by_task(path, metric)

    def answers_to(self, task: ConditionTask, indices: Sequence[int]) -> StoredAnswers:
        """Match a task's problems by their documents. A LookupError says why the task cannot be compared."""
        result = self.results.get(task.subtask)
        if result is None:
            raise LookupError(f"{self.path} has no run of this task. Run it there too, or leave it out of --tasks.")
        if result.damage or not result.samples:
            raise LookupError(result.damage or f"{self.path} has no samples of it. Run it there with --log_samples.")
        stored = [sample for sample in result.tested_samples.values() if sample.scores]
        by_document = {sample.document_id: sample for sample in reversed(stored)}
        words = Counter(sample.word_hashes[0] for sample in stored if sample.word_hashes)
        by_words = {one.word_hashes[0]: one for one in stored if one.word_hashes and words[one.word_hashes[0]] == 1}
        samples = {}
        for index in indices:
            document_id, own_words = task.source.document_hashes(index)
            if sample := by_document.get(document_id) or by_words.get(own_words):
                samples[index] = sample
        if len(samples) < LEAST_SHARE_PAIRED * min(len(result.tested_samples), len(indices)) or not samples:
            raise LookupError(
                f"{self.path} has answers to only {len(samples)} of its problems. Run both on one version of the task."
            )
        return StoredAnswers(result, samples)


def scores_by_wording(samples: list[Sample]) -> np.ndarray:
    """Lay out scores as [problems, wordings], in the wordings that all problems have. Repeats are averaged."""
    wordings = min(1 + max(outcome.wording for outcome in sample.outcomes) for sample in samples)
    return np.array(
        [
            [
                np.array([one.score for one in sample.outcomes if one.wording == wording], float).mean()
                for wording in range(wordings)
            ]
            for sample in samples
        ]
    )
