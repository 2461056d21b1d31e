"""Tests each condition at its looks, and asks the model only for what the open matches still need."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lm_eval_mless.results.format import StopReason
from lm_eval_mless.run.ledger import Account
from lm_eval_mless.run.scores import PLAIN, Counts, ScoreTable, spread
from lm_eval_mless.statistics.ending import ending, problems_that_would_help
from lm_eval_mless.statistics.judgement import Criteria, Judgement, compare
from lm_eval_mless.statistics.looks import Look


@dataclass
class Match:
    """One condition against the baseline, from its first look to its end."""

    condition: str
    problems: range
    """Its part of the shuffled problems."""
    account: Account
    planned: list[Look]
    """Those of the account's looks that this run can reach."""
    criteria: Criteria
    limit: Literal["budget", "exhausted"]
    """What the last look means, if it is reached."""
    precision: float | None = None
    """In points."""
    is_second_chance: bool = False
    taken: list[Look] = field(default_factory=list)
    judgement: Judgement | None = None
    """That of the latest look, if any pair had both replies."""
    end: StopReason | None = None
    problems_needed: int | None = None
    """Set if it gave up."""

    @property
    def next_pairs(self) -> int:
        return self.planned[len(self.taken)].pairs

    def counts(self, pairs: int, table: ScoreTable) -> Counts:
        return spread(min(pairs, self.planned[-1].pairs), self.problems, table.problems)

    def take_look(self, table: ScoreTable) -> None:
        """Test the answers up to the next look, and end if they settle the question or no later look could."""
        scores = table.pairs(self.condition, self.counts(self.next_pairs, table))
        self.taken = self.planned[: len(self.taken) + 1]
        if not scores.is_whole.any():
            self.end = "exhausted"
            return
        (self.judgement,) = compare([(scores, replace(self.criteria, looks=self.taken))])
        self.end = ending(self.judgement, self.account.planned, table.repeats, self.precision)
        if self.end == "gave_up" and len(self.taken) < min(self.account.taken, len(self.planned)):
            self.end = None  # An earlier run went further, and its answers cost nothing now.
        if self.end == "gave_up":
            self.problems_needed = problems_that_would_help(self.judgement, table.repeats, self.precision)
        if self.end is None and len(self.taken) == len(self.planned):
            self.end = self.limit


def run_until_settled(table: ScoreTable, matches: list[Match], least_round: int = 0) -> Iterator[None]:
    """Ask and look until every match has ended, and yield after each round.

    A round that would have fewer than `least_round` generations asks ahead, for several looks at once, so that it keeps
    a GPU busy. The looks are still taken one by one, so the result is the same on any machine.
    """
    while still_open := [match for match in matches if match.end is None]:
        for pairs in sorted({look.pairs for match in still_open for look in match.planned[len(match.taken) :]}):
            wanted = {match.condition: match.counts(pairs, table) for match in still_open}
            wanted[PLAIN] = np.max(list(wanted.values()), axis=0)
            if table.cost_of(wanted) >= least_round:
                break
        table.reach(wanted)
        for match in still_open:
            while match.end is None and match.next_pairs <= pairs:
                match.take_look(table)
        yield
