"""Compares each condition of a study with its baseline."""

from dataclasses import dataclass

from . import statistics
from .entries import Entry, Measured


@dataclass(frozen=True)
class Comparison:
    treated: Measured
    baseline: Measured
    ids: list[str]
    """The problems that both ran. Empty where samples are missing, which makes it unpaired."""
    difference: statistics.Difference
    p_adjusted: float
    detectable: float

    @property
    def entry(self) -> Entry:
        return self.treated.entry

    @property
    def verdict(self) -> str:
        if self.p_adjusted >= statistics.ALPHA:
            return "inconclusive"
        return "helps" if self.difference.value > 0 else "hurts"

    def difference_on(self, ids: list[str]) -> statistics.Difference:
        return statistics.paired_difference(self.entry.scores(ids), self.baseline.entry.scores(ids))


def choose_baseline(entry: Entry, baselines: list[Entry]) -> Entry | None:
    """The newest of those that share the most problems with the entry."""

    def fitness(baseline: Entry) -> tuple[int, bool]:
        if entry.problems and baseline.problems:
            return len(entry.problems & baseline.problems), False
        return 0, (entry.leaf.problems_id, entry.leaf.size) == (baseline.leaf.problems_id, baseline.leaf.size)

    return max((b for b in baselines if any(fitness(b))), key=lambda b: (fitness(b), b.run.date), default=None)


def compare_all(pairs: list[tuple[Entry, Entry]]) -> list[Comparison]:
    """Pairs of an entry and its baseline, corrected as one family."""
    tested = [_test(entry, baseline) for entry, baseline in pairs]
    adjusted = statistics.holm([difference.p_value for *_, difference in tested])
    return [
        Comparison(treated, baseline, ids, difference, p, statistics.detectable(difference, treated.n, len(pairs)))
        for (treated, baseline, ids, difference), p in zip(tested, adjusted, strict=True)
    ]


def _test(entry: Entry, baseline: Entry) -> tuple[Measured, Measured, list[str], statistics.Difference]:
    ids = sorted(problem_id for problem_id, *_ in entry.problems & baseline.problems)
    treated, plain = entry.measure(ids), baseline.measure(ids)
    if ids:
        return treated, plain, ids, statistics.paired_difference(entry.scores(ids), baseline.scores(ids))
    return (
        treated,
        plain,
        ids,
        statistics.unpaired_difference(treated.accuracy.value, plain.accuracy.value, treated.n),
    )
