"""Tests paired conditions, by the design that their runs had."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from statistics import fmean

import numpy as np

from lm_eval_mless.experiment.conditions import DEFAULT_LENGTH
from lm_eval_mless.records.format import Stopping
from lm_eval_mless.records.run import Sample
from lm_eval_mless.statistics import fixed, sequential
from lm_eval_mless.statistics.fixed import ScoreKind
from lm_eval_mless.statistics.looks import plan_looks
from lm_eval_mless.statistics.verdicts import Evidence, Judgement, Verdict, judge

from .measured import Measured
from .pairs import Pairs, is_asked_alike
from .planning import Plan, plan
from .results import ConditionResult


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two conditions' outcomes, joined on the trial's key, and what may be concluded from them."""

    pairs: Pairs
    judgement: Judgement

    @property
    def treated(self) -> Measured:
        return self.pairs.measured[0]

    @property
    def baseline(self) -> Measured:
        """The other side, on the same trials. It is not always the plain prompt."""
        return self.pairs.measured[1]

    @property
    def result(self) -> ConditionResult:
        return self.pairs.treated

    @cached_property
    def ids(self) -> list[str]:
        """The problems that both answered. Empty where a run logged no samples, which makes it unpaired."""
        return list(self.treated.samples) if self.pairs.samples else []

    @property
    def difference(self) -> fixed.Difference:
        return self.judgement.difference

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @property
    def importance(self) -> tuple[float, ...]:
        """A key that sorts the primary comparison first, then verdicts by size, then bounds, then the open ones."""
        judgement, length = self.judgement, self.result.condition.length
        size = 0 if self.verdict == "inconclusive" else abs(self.difference.value)
        is_usual = length in (0, DEFAULT_LENGTH) and not self.result.intervention
        return not judgement.is_primary, -size, judgement.is_open, -judgement.n, not is_usual

    @property
    def stopping(self) -> Stopping | None:
        """How `mless-run` tested this very comparison, if it did."""
        return _design_of(self.pairs)

    @property
    def kind(self) -> ScoreKind:
        return max(self.treated.kind, self.baseline.kind)

    @property
    def cautions(self) -> list[str]:
        return list(dict.fromkeys(self.result.task.info.cautions + self.baseline.result.task.info.cautions))

    @property
    def crosses_runs(self) -> bool:
        """Whether the other side has outcomes from a run in which this condition did not take part."""
        return not {run.path for run in self.baseline.result.runs} <= {run.path for run in self.result.runs}

    @cached_property
    def prompts_that_differ(self) -> int:
        return sum(not is_asked_alike(*pair) for pair in self.pairs.samples)

    @cached_property
    def wordings(self) -> int:
        """The most wordings in which a problem was paired."""
        if self.result.has_one_wording:
            return 1
        paired = (len({outcome.wording for outcome in sample.outcomes}) for sample in self.treated.samples.values())
        return max(paired, default=self.result.task.info.wordings)

    @property
    def boxed_delta(self) -> float | None:
        ours, theirs = (measured.metrics.get("boxed_match") for measured in (self.treated, self.baseline))
        return None if ours is None or theirs is None else ours - theirs

    @cached_property
    def plan(self) -> Plan | None:
        if not self.ids or self.judgement.margin is None:
            return None
        if self.wordings == 1:
            return plan(self.changes()[:, None], self.judgement.margin)
        changes = np.full((len(self.ids), self.wordings), np.nan)
        for row, key in zip(changes, self.ids, strict=True):
            by_wording = _by_wording(self.treated.samples[key]) - _by_wording(self.baseline.samples[key])
            row[: len(by_wording)] = by_wording
        return plan(changes, self.judgement.margin)

    def changes(self, ids: list[str] | None = None) -> np.ndarray:
        """Give each question's change in score, of all problems or of these."""
        return self.treated.scores(ids) - self.baseline.scores(ids)

    def difference_on(self, ids: list[str]) -> fixed.Difference:
        return fixed.paired_difference(self.changes(ids), self.kind)


def compare_all(
    family: list[Pairs], margin: float | None, primary: ConditionResult | None = None, untested: int = 0
) -> list[Comparison]:
    """Test a family of pairings together. `margin` is in points, and overrides the runs' own."""
    tests = [replace(_test(pairs, margin), is_primary=pairs.treated is primary) for pairs in family]
    return [Comparison(*pair) for pair in zip(family, judge(tests, untested), strict=True)]


def possible_looks(*results: ConditionResult) -> int:
    """Count the sizes that the samples of these results could have had when they stopped."""
    designs = [task.info.stopping for result in results for task in result.run.tasks.values() if task.info.stopping]
    return len({look.pairs for design in designs for look in (*design.looks, *plan_looks(design.most_pairs))}) or 1


def _design_of(pairs: Pairs) -> Stopping | None:
    return pairs.treated.stopping if pairs.baseline is pairs.treated.own_baseline else None


def _test(pairs: Pairs, margin_in_points: float | None) -> Evidence:
    (treated, baseline), result = pairs.measured, pairs.treated
    is_share = result.is_share and pairs.baseline.is_share
    margin = (margin_in_points or result.task.info.margin) / 100 if is_share else None
    means = treated.accuracy.value, baseline.accuracy.value
    is_at_limit = margin is not None and fixed.is_at_floor_or_ceiling(*means, margin)
    if not pairs.samples:
        difference = fixed.unpaired_difference(*means, treated.n)
        return Evidence(
            difference, treated.n, 1, margin, result.metric.higher_is_better, is_at_floor_or_ceiling=is_at_limit
        )

    responses, design = len(treated.outcomes) / treated.n, _design_of(pairs)
    looks = 1 if design else possible_looks(result, pairs.baseline)

    def test_of(changes: np.ndarray) -> Evidence:
        settings = len(changes), responses, margin, result.metric.higher_is_better
        if design:
            p_value = sequential.adjusted_p(changes, design.looks, is_share)
            return Evidence(sequential.difference(changes, design.looks, is_share), *settings, sequential_p=p_value)
        kind = max(treated.kind, baseline.kind)
        if kind is ScoreKind.BINARY and not fixed.is_binary(np.abs(changes)):  # Filled-in failures can make it so.
            kind = ScoreKind.AVERAGED
        return Evidence(fixed.paired_difference(changes, kind, looks), *settings, changes=changes, looks=looks)

    extremes = tuple(map(test_of, pairs.extreme_changes())) if pairs.failed else ()
    return replace(test_of(treated.scores() - baseline.scores()), is_at_floor_or_ceiling=is_at_limit, extremes=extremes)


def _by_wording(sample: Sample) -> np.ndarray:
    wordings = groupby(sample.outcomes, key=lambda outcome: outcome.wording)
    return np.array([fmean(outcome.correct for outcome in repeats) for _, repeats in wordings])
