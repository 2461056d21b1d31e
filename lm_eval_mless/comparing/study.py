"""What the findings are made of: studies, the leaderboards that they stand in, and what could not be tested."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from lm_eval_mless.comparing.causal import CausalTest
from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.measured import Measured
from lm_eval_mless.results.run import Result, Run
from lm_eval_mless.statistics.ranks import Place


@dataclass(frozen=True)
class Untested:
    """A comparison that was called for and could not be made. It fails every requirement."""

    model: str
    task: str
    reason: str
    """Whole sentences, which say what to do."""


@dataclass(eq=False)
class Study:
    """One baseline and all that is set against it: one model's conditions, or with `--baseline`, all runs of a task."""

    baseline: Measured | None
    """On all of its problems. Each comparison has its own baseline, on the trials that it shares."""
    comparisons: list[Comparison]
    notes: list[str]
    uncompared: list[Measured] = field(default_factory=list)
    """The conditions that have scores, but nothing to be set against."""
    contenders: list[Result] = field(default_factory=list)
    """Under `mless-run --best`, the prompts that the winner was chosen from, the winner first."""
    contrasts: list[Comparison] = field(default_factory=list)
    """Those that `--against` asked for."""
    causal_tests: list[CausalTest] = field(default_factory=list)
    title: str = ""
    """Short, and unique among the findings."""

    @property
    def measured(self) -> list[Measured]:
        return [*filter(None, [self.baseline]), *(c.treated for c in self.comparisons), *self.uncompared]

    @property
    def results(self) -> list[Result]:
        return [measured.result for measured in self.measured]

    @property
    def first(self) -> Result:
        """Its baseline, or whatever stands in for that where a name or a setting is wanted."""
        return self.measured[0].result

    @property
    def model(self) -> str:
        return self.first.model

    @cached_property
    def by_trials(self) -> list[tuple[Measured, list[Comparison]]]:
        """The comparisons that share their trials, with the baseline's figures on just those. The largest come first.

        Only figures on the same trials may be set side by side.
        """
        found: dict[tuple[object, ...], tuple[Measured, list[Comparison]]] = {}
        for comparison in self.comparisons:
            found.setdefault(comparison.baseline.trials, (comparison.baseline, []))[1].append(comparison)
        # A run that stopped by itself has no score of its own to be ranked by, unless it raced the other models.
        is_ranked = self.first.race and not self.first.race.has_baseline
        if self.baseline and (is_ranked or not (found and self.is_sequential)):
            found.setdefault(self.baseline.trials, (self.baseline, []))
        return sorted(found.values(), key=lambda group: -group[0].n)

    @property
    def rows(self) -> list[tuple[Measured, Comparison | None]]:
        """All that was measured, with each baseline before the comparisons that share its trials."""
        rows: list[tuple[Measured, Comparison | None]] = []
        for baseline, comparisons in self.by_trials:
            rows += [(baseline, None), *((one.treated, one) for one in comparisons)]
        return rows + [(measured, None) for measured in self.uncompared]

    @property
    def by_importance(self) -> list[Comparison]:
        return sorted(self.comparisons, key=lambda comparison: comparison.importance)

    @property
    def runs(self) -> list[Run]:
        results = [*self.results, *(comparison.other for comparison in self.comparisons)]
        return list(dict.fromkeys(run for result in results for run in result.runs))

    @property
    def is_share(self) -> bool:
        return all(result.is_share for result in self.results)

    @property
    def is_sequential(self) -> bool:
        return self.first.experiment.design.is_sequential

    @property
    def has_raced_before(self) -> bool:
        """Whether an earlier run in the folder had tested some of the same models against each other, differently."""
        return any(result.race and result.race.stopping.is_second_chance for result in self.results)


@dataclass(frozen=True)
class Leaderboard:
    """Studies that were asked alike, and so may stand in one table. The best baseline comes first."""

    problems: str
    """Their description."""
    studies: list[Study]
    matches: list[Comparison] = field(default_factory=list)
    """Every model against every model below it, tested as one family."""
    places: dict[Study, Place] = field(default_factory=dict)
    """Each model's rank with its range, best first. It is empty unless there are two models to rank."""

    @property
    def neighbours(self) -> list[Comparison]:
        """Each model against the one below it."""
        adjacent = set(pairwise(study.first for study in self.places))
        return [
            match for match in self.matches if {(match.result, match.other), (match.other, match.result)} & adjacent
        ]

    @property
    def facts(self) -> dict[str, str]:
        return {"problems": self.problems} | self.studies[0].first.candidate.protocol.facts
