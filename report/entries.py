"""An entry: one condition as one run measured it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lm_eval_mless.records.run import Leaf, Run
from lm_eval_mless.study.conditions import DEFAULT_LENGTH, FILLERS, POSITIONS, Condition

from . import statistics

Problem = tuple[str, str, str]
"""Its id, text and gold answer. Problems are paired only where all three agree."""

_KINDS = ("none", *FILLERS, "text")


@dataclass(eq=False)
class Entry:
    run: Run
    leaf: Leaf
    names_arm_settings: bool = False
    """Whether its study has several ARM settings to tell apart."""
    text_rank: int = 0
    """Which of the report's user-given units this is, for its colour."""

    @property
    def condition(self) -> Condition:
        return self.leaf.condition

    @property
    def arm(self) -> dict[str, Any]:
        return self.run.link.get("arm") or {}

    @property
    def is_baseline(self) -> bool:
        return self.condition.is_baseline and not self.arm

    @property
    def arm_strength(self) -> str:
        return f"c={self.arm['c']:g}" if self.arm["fraction"] is None else f"fraction={self.arm['fraction']:g}"

    @property
    def arm_settings(self) -> str:
        return f"{self.arm_strength}, p={self.arm['percentile']:g}" if self.arm else ""

    @property
    def task(self) -> str:
        """The leaf's name; under ARM with its settings, since the plain run has a leaf of that name too."""
        suffix = self.arm_settings.replace("=", "").replace(", ", "_")
        return f"{self.leaf.name}_arm_{suffix}" if self.arm else self.leaf.name

    @property
    def label(self) -> str:
        if not self.arm:
            return self.condition.label
        label = "w/ ARM" if self.condition.is_baseline else f"{self.condition.label} + ARM"
        return f"{label} ({self.arm_settings})" if self.names_arm_settings else label

    @property
    def order(self) -> tuple[Any, ...]:
        c = self.condition
        return self.arm_settings, _KINDS.index(c.kind), c.text, POSITIONS.index(c.position), c.length, c.seed

    @property
    def distance_from_default(self) -> tuple[int, int]:
        return POSITIONS.index(self.condition.position), abs(self.condition.length - DEFAULT_LENGTH)

    @cached_property
    def problems(self) -> frozenset[Problem]:
        return frozenset((s.problem_id, s.problem, s.gold) for s in self.leaf.samples.values())

    def scores(self, ids: list[str], metric: str = "exact_match") -> np.ndarray:
        return np.array([self.leaf.samples[problem].scores.get(metric, np.nan) for problem in ids])

    def measure(self, ids: list[str] | None = None) -> "Measured":
        """On these problems, or on all."""
        ids = ids or list(self.leaf.samples)
        means = {name: float(self.scores(ids, name).mean()) for name in self.leaf.scores} if ids else self.leaf.scores
        n = len(ids) or self.leaf.size
        accuracy = statistics.accuracy(self.scores(ids)) if ids else statistics.wilson(means["exact_match"], n)
        finishes = self.run.finishes.get(self.leaf.name, {})
        endings = [finishes[problem] for problem in ids or finishes if problem in finishes]
        cut_off = float(np.mean([e.count("length") / len(e) for e in endings])) if len(endings) == n else None
        return Measured(self, n, accuracy, cut_off, means)


@dataclass(frozen=True)
class Measured:
    entry: Entry
    n: int
    accuracy: statistics.Estimate
    cut_off: float | None
    metrics: dict[str, float]

    @property
    def no_answer(self) -> float:
        return 1 - self.metrics["answered"]


def featured(entries: list[Entry]) -> list[Entry]:
    """Of each filler, and of ARM alone, the entry nearest to the default settings."""
    nearest: dict[tuple[str, bool], Entry] = {}
    for entry in sorted(entries, key=lambda entry: (entry.distance_from_default, -entry.run.date)):
        if entry.condition.is_baseline or not entry.arm:
            nearest.setdefault((entry.condition.filler_label, bool(entry.arm)), entry)
    return sorted(nearest.values(), key=lambda entry: entry.order)
