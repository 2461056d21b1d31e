"""The scores that a run has so far. The statistics see nothing else, so a simulation can stand in for a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

BASELINE = ""
"""The name under which the baseline's scores are kept."""

Counts = np.ndarray
"""For each problem, in the run's shuffled order, how many of its wordings are meant."""
Fetch = Callable[[Mapping[str, Counts]], Mapping[str, np.ndarray]]
"""Asks what is missing of these counts. Returns all scores so far by condition, as [problems, wordings, repeats]."""


def spread(pairs: int, problems: range, of: int) -> Counts:
    """Spread pairs over a range of all `of` problems: first one wording of each, then a second, and so on."""
    counts = np.zeros(of, int)
    counts[problems.start : problems.stop] = pairs // len(problems) + (np.arange(len(problems)) < pairs % len(problems))
    return counts


@dataclass(frozen=True)
class PairedScores:
    """A condition's scores beside the baseline's, as [problems, trials]. A reply that never came is NaN."""

    ours: np.ndarray
    baseline: np.ndarray
    is_asked: np.ndarray

    @property
    def is_whole(self) -> np.ndarray:
        return self.is_asked & ~np.isnan(self.ours - self.baseline)

    @property
    def failed(self) -> int:
        """The number of pairs that lack a reply."""
        return int((self.is_asked & ~self.is_whole).sum())

    @property
    def is_share(self) -> bool:
        """Whether all scores lie between 0 and 1, so that a difference is in points."""
        return not any(((scores < 0) | (scores > 1))[self.is_asked].any() for scores in (self.ours, self.baseline))

    def changes(self) -> np.ndarray:
        """Each problem's mean change, over its pairs that have both replies."""
        return _problem_means(self.ours - self.baseline, self.is_whole)

    def means(self) -> tuple[float, float]:
        """The condition's mean score and the baseline's, over those same pairs."""
        ours, baseline = (_problem_means(scores, self.is_whole).mean() for scores in (self.ours, self.baseline))
        return float(ours), float(baseline)

    def extreme_changes(self) -> list[np.ndarray]:
        """The changes if every missing reply had gone against the condition, and if every one had gone for it."""
        known = np.concatenate([self.ours[self.is_whole], self.baseline[self.is_whole]])
        lowest, highest = (0, 1) if self.is_share else (known.min(), known.max())
        return [
            _problem_means(np.nan_to_num(self.ours, nan=ours) - np.nan_to_num(self.baseline, nan=theirs), self.is_asked)
            for ours, theirs in ((lowest, highest), (highest, lowest))
        ]


class ScoreTable:
    """What each condition has been asked, and how it scored."""

    def __init__(self, problems: int, repeats: int, fetch: Fetch) -> None:
        self.problems, self.repeats, self.fetch = problems, repeats, fetch
        self.asked: dict[str, Counts] = {}
        self.scores: Mapping[str, np.ndarray] = {}

    @property
    def generations(self) -> int:
        return sum(int(counts.sum()) for counts in self.asked.values()) * self.repeats

    def cost_of(self, wanted: Mapping[str, Counts]) -> int:
        """The generations that it would take to reach these counts."""
        new = (np.maximum(0, counts - self.asked.get(name, 0)) for name, counts in wanted.items())
        return sum(int(counts.sum()) for counts in new) * self.repeats

    def reach(self, wanted: Mapping[str, Counts]) -> None:
        """Ask, in one round, whatever is missing of these counts."""
        if self.cost_of(wanted):
            self.asked |= {name: np.maximum(counts, self.asked.get(name, 0)) for name, counts in wanted.items()}
            self.scores = self.fetch(self.asked)

    def pairs(self, name: str, counts: Counts) -> PairedScores:
        """Line up a condition with the baseline, on these counts alone, however far the rounds have asked ahead."""
        seen, wordings = counts > 0, counts.max()
        ours, baseline = (self.scores[key][seen, :wordings].reshape(seen.sum(), -1) for key in (name, BASELINE))
        return PairedScores(ours, baseline, np.arange(ours.shape[1]) < counts[seen, None] * self.repeats)

    def mean(self, name: str, counts: Counts) -> float:
        """A condition's mean score on these counts, or NaN if no reply came."""
        scores = self.scores[name][:, : counts.max()].reshape(self.problems, -1)
        means = _problem_means(
            scores, (np.arange(scores.shape[1]) < counts[:, None] * self.repeats) & ~np.isnan(scores)
        )
        return float(means.mean()) if len(means) else np.nan


def _problem_means(values: np.ndarray, counts_in: np.ndarray) -> np.ndarray:
    sizes = counts_in.sum(1)
    return np.where(counts_in, values, 0).sum(1)[sizes > 0] / sizes[sizes > 0]
