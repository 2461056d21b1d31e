"""`--best`: chooses a winner on half of the problems, by successive halving (Karnin, Koren and Somekh 2013)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from lm_eval_mless.results.format import Selection
from lm_eval_mless.run.scores import PLAIN, ScoreTable, spread

_FEWEST_PAIRS = 50


def halving_rounds(candidates: int, most_pairs: int) -> Iterator[tuple[int, int, int]]:
    """Yield, for each round, how many candidates take part, the answers that each reaches, and how many go on."""
    pairs = max(most_pairs // 8, _FEWEST_PAIRS)
    while candidates > 1:
        is_last = pairs >= 0.9 * most_pairs
        kept = 1 if is_last else (candidates + 1) // 2
        yield candidates, most_pairs if is_last else pairs, kept
        candidates, pairs = kept, 2 * pairs


def cost_of_choosing(candidates: int, most_pairs: int, problems: int) -> int:
    """The most answers that choosing among candidates takes on this many problems, for one repeat."""
    cost = reached = 0
    for taking_part, pairs, _ in halving_rounds(candidates, most_pairs):
        cost, reached = cost + taking_part * (pairs - reached), pairs
    return cost + min(reached, problems)


@dataclass
class Contest:
    """The candidates for the best prompt."""

    wordings: Mapping[str, int]
    """By candidate, the most that it can be asked in."""
    problems: range
    most_pairs: int
    higher_is_better: bool = True
    selections: dict[str, Selection] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.remaining = list(self.wordings)

    def run(self, table: ScoreTable) -> Iterator[None]:
        """Drop the worse half of the candidates in each round, until one remains, and yield after each."""
        for _, pairs, kept in halving_rounds(len(self.remaining), self.most_pairs):
            counts = spread(pairs, self.problems, table.problems)
            wanted = {name: np.minimum(counts, self.wordings[name]) for name in self.remaining}
            # The baseline takes no part, but a recording of attention needs its prompt.
            table.reach(wanted | {PLAIN: np.minimum(counts, 1)})
            means = {name: table.mean(name, wanted[name]) for name in self.remaining}
            sign = -1 if self.higher_is_better else 1
            ranked = sorted(self.remaining, key=lambda name: np.nan_to_num(sign * means[name], nan=np.inf))
            for rank, name in enumerate(ranked, 1):
                self.selections[name] = Selection(rank, float(np.nan_to_num(means[name])), int(wanted[name].max()))
            self.remaining = ranked[:kept]
            yield
