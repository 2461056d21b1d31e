"""Sorts studies into leaderboards, each of which holds only models that were asked alike."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from lm_eval_mless.digest import digest

from . import identity
from .studies import Study


@dataclass(frozen=True)
class Ranking:
    """Studies that may stand in one table, the best baseline first."""

    facts: identity.Facts
    studies: list[Study]


def rank(studies: list[Study]) -> list[Ranking]:
    """Sort studies into rankings, those of our tasks first and then the largest, and give each study its title."""
    firsts = [study.results[0] for study in studies]
    # Without samples, the file and the count are all that is known of a run's problems.
    known = {(first.task.problems_id, first.task.size): first.problems for first in firsts if first.problems}
    tables = defaultdict[identity.Facts, list[Study]](list)
    for study, first in zip(studies, firsts, strict=True):
        source = first.task.problems_id, first.task.size
        if study.is_sequential:  # Each model stopped at its own number of problems.
            described = f"{study.problem_set}, problems as needed (set {first.task.problems_id[:8]})"
        else:
            problems = digest(sorted(first.problems or known.get(source, frozenset())) or source, length=8)
            described = f"{study.problem_set}, {len(first.samples) or first.task.size} problems (set {problems})"
        tables[("problems", described), *study.protocol].append(study)
    for table in tables.values():
        better = 1 if table[0].results[0].metric.higher_is_better else -1
        table.sort(key=lambda study: -better * study.baseline.accuracy.value if study.baseline else math.inf)

    def importance(ranking: Ranking) -> tuple[bool, int, int, identity.Facts]:
        first = ranking.studies[0].measured[0]
        return first.result.task.is_stock, -len(ranking.studies), -first.n, ranking.facts

    rankings = sorted((Ranking(facts, table) for facts, table in tables.items()), key=importance)
    _give_titles(rankings)
    return rankings


def short_names(models: set[str]) -> dict[str, str]:
    """Drop each name's organisation or folder, unless two would then be the same."""
    short = {model: re.sub(r"[^\s@]*/", "", model) for model in models}
    return {model: name if list(short.values()).count(name) == 1 else model for model, name in short.items()}


def _give_titles(rankings: list[Ranking]) -> None:
    studies = [study for ranking in rankings for study in ranking.studies]
    short, counts = short_names({study.model for study in studies}), Counter(study.model for study in studies)
    for number, ranking in enumerate(rankings, 1):
        for study in ranking.studies:
            study.title = short[study.model] + (f" (table {number})" if counts[study.model] > 1 else "")
