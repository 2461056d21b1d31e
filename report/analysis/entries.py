"""An entry: one condition as one run measured it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lm_eval_mless.experiment.conditions import DEFAULT_LENGTH, KINDS, POSITIONS, Condition
from lm_eval_mless.interventions.protocol import Intervention
from lm_eval_mless.records.format import Metric
from lm_eval_mless.records.run import Leaf, Run
from lm_eval_mless.statistics import fixed as statistics

Problem = tuple[str, str, str]
"""Its id, text and gold answer. Problems are paired only where all three agree."""


@dataclass(eq=False)
class Entry:
    run: Run
    leaf: Leaf
    names_settings: bool = False
    """Whether its study has several settings of its intervention to tell apart."""
    text_rank: int = 0
    """Which of the report's user-given units and templates this is, for its colour."""

    @property
    def condition(self) -> Condition:
        return self.leaf.condition

    @property
    def metric(self) -> Metric:
        return self.leaf.info.metric

    @property
    def intervention(self) -> Intervention | None:
        """None also where the run's had no filler to act on."""
        applied = self.run.intervention
        return None if applied and applied.acts_on_filler and self.condition.is_baseline else applied

    @property
    def is_baseline(self) -> bool:
        return self.condition.is_baseline and not self.intervention

    @property
    def task(self) -> str:
        """The leaf's name, with any intervention's settings, since the plain run has a leaf of that name too."""
        return f"{self.leaf.name}_{self.intervention.identity}" if self.intervention else self.leaf.name

    @property
    def label(self) -> str:
        if (applied := self.intervention) is None:
            return self.condition.label
        label = f"w/ {applied.title}" if self.condition.is_baseline else f"{self.condition.label} + {applied.title}"
        return f"{label} ({applied.settings})" if self.names_settings or applied.acts_on_filler else label

    @property
    def order(self) -> tuple[Any, ...]:
        c, applied = self.condition, self.intervention
        intervention = (applied.name, applied.settings) if applied else ()
        return intervention, KINDS.index(c.kind), c.template_name, c.text, POSITIONS.index(c.position), c.length, c.seed

    @property
    def distance_from_default(self) -> tuple[int, int]:
        return POSITIONS.index(self.condition.position), abs(self.condition.length - DEFAULT_LENGTH)

    @cached_property
    def problems(self) -> frozenset[Problem]:
        return frozenset((s.problem_id, s.problem, s.gold) for s in self.leaf.samples.values())

    @cached_property
    def kind(self) -> statistics.Kind:
        if not self.leaf.info.is_wrapped:
            return statistics.Kind.BINARY if self.leaf.responses_per_problem == 1 else statistics.Kind.AVERAGED
        return statistics.kind_of(self.scores(list(self.leaf.samples)) if self.problems else None)

    @cached_property
    def is_share(self) -> bool:
        """Whether its scores lie between 0 and 1, so that differences are in points."""
        scores = self.scores(list(self.leaf.samples)) if self.problems else np.array(self.leaf.scores[self.metric.name])
        return bool(((scores >= 0) & (scores <= 1)).all())

    def scores(self, ids: list[str], metric: str | None = None) -> np.ndarray:
        name = metric or self.metric.name
        return np.array([self.leaf.samples[problem].scores.get(name, np.nan) for problem in ids])

    def scores_by_wording(self, ids: list[str]) -> np.ndarray:
        """[problems, wordings]"""
        if self.leaf.info.wordings == 1:
            return self.scores(ids)[:, None]
        rights = np.array([[attempt.correct for attempt in self.leaf.samples[problem].attempts] for problem in ids])
        return rights.reshape(len(ids), self.leaf.info.wordings, -1).mean(2)

    def measure(self, ids: list[str] | None = None) -> "Measured":
        """On these problems, or on all."""
        leaf, ids = self.leaf, ids or list(self.leaf.samples)
        means = {name: float(self.scores(ids, name).mean()) for name in leaf.scores} if ids else leaf.scores
        n = len(ids) or leaf.size
        if self.kind is not statistics.Kind.NUMBER:
            accuracy = statistics.wilson(means[self.metric.name], n)
        else:
            accuracy = statistics.mean_interval(self.scores(ids) if ids else [means[self.metric.name]])
        samples = [leaf.samples[problem] for problem in ids]
        reasons = Counter(attempt.reason for sample in samples for attempt in sample.attempts)
        if samples:
            finishes = [finish for sample in samples for finish in self.run.finishes_of(leaf, sample)]
        else:
            finishes = [finish for known in self.run.finishes.get(leaf.name, {}).values() for finish in known]
        is_known = None not in finishes and len(finishes) >= n
        cut_off = finishes.count("length") / len(finishes) if is_known else None
        return Measured(self, n, accuracy, cut_off, means, reasons)


@dataclass(frozen=True)
class Measured:
    entry: Entry
    n: int
    accuracy: statistics.Estimate
    """The mean of the metric that counts."""
    cut_off: float | None
    metrics: dict[str, float]
    reasons: Counter[str]
    """Numbers of responses."""

    @property
    def no_answer(self) -> float | None:
        return 1 - self.metrics["answered"] if "answered" in self.metrics else None

    def share_of(self, reason: str) -> float | None:
        """None where the grader gave no reasons."""
        is_known = self.reasons and self.entry.leaf.info.grader_version > 1
        return self.reasons[reason] / self.reasons.total() if is_known else None


def featured(entries: list[Entry]) -> list[Entry]:
    """Of each filler, and of each intervention alone, the entry nearest to the default settings."""
    nearest: dict[tuple[str, str], Entry] = {}
    for entry in sorted(entries, key=lambda entry: (entry.distance_from_default, -entry.run.date)):
        if entry.condition.is_baseline or not entry.intervention:
            nearest.setdefault(
                (entry.condition.filler_label, entry.intervention.name if entry.intervention else ""), entry
            )
    return sorted(nearest.values(), key=lambda entry: entry.order)
