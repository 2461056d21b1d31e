"""Asks a server some prompts again, to learn whether it still runs the model that answered them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping

from lm_eval_mless.experiment.prompts import common_length
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.backends.requests import Query

CHECKED_REPLIES = 12
_TIMES_THE_NOISE = 3
_ROUNDING_OF_A_LOG_LIKELIHOOD = 1e-3
_AT_A_TIME, _MOST_AT_THE_END = 24, 240
_ODDS_FOR_A_NEW_REPLY, _ODDS_FOR_AN_OLD_ONE = 1.9, 0.1
_ODDS_OF_NOISE, _ODDS_OF_A_CHANGE = 0.2, 200
"""Noise alone reaches the higher odds at most once in 200 times."""

Ask = Callable[[list[Query]], list[Reply]]


def is_same_model(stored: Mapping[Query, Reply], ask: Ask) -> bool:
    """Compare stored replies with new ones.

    Many servers do not repeat themselves exactly, because batching changes their rounding. So if any reply differs, the
    same prompts are asked once more, one at a time, to learn how far the server differs from itself.
    """
    queries = _spread_over_conditions(stored)[:CHECKED_REPLIES]
    fresh = ask(queries)
    if not (distance := _distance([stored[query] for query in queries], fresh)):
        return True
    return distance <= _TIMES_THE_NOISE * _distance(fresh, [ask([query])[0] for query in queries])


def has_changed(answered: Mapping[Query, Reply], ask: Ask, most: float) -> bool:
    """Tell, from at most this many requests, whether some of a run's answers came from another model than the rest.

    A yes costs the run, so it takes clear evidence. Where a new reply differs from the old one, a third is asked for.
    Noise would make it resemble either as often, whereas after a change it resembles the new one.
    """
    queries, odds = _spread_over_conditions(answered)[: int(min(_MOST_AT_THE_END, most / 2))], 1.0
    for start in range(0, len(queries), _AT_A_TIME):
        batch = queries[start : start + _AT_A_TIME]
        for query, new in zip(batch, ask(batch), strict=True):
            if _distance([answered[query]], [new]):
                third = ask([query])
                to_new, to_old = _distance(third, [new]), _distance(third, [answered[query]])
                odds *= _ODDS_FOR_A_NEW_REPLY if to_new < to_old else _ODDS_FOR_AN_OLD_ONE if to_old < to_new else 1
            if not _ODDS_OF_NOISE < odds < _ODDS_OF_A_CHANGE:
                return odds > 1
        if odds == 1:
            break
    return False


def _spread_over_conditions(stored: Mapping[Query, Reply]) -> list[Query]:
    by_task = defaultdict[str, list[Query]](list)
    for query in sorted(stored, key=lambda query: query.key):
        by_task[query.request.trial.task].append(query)
    in_turn = itertools.chain(*itertools.zip_longest(*by_task.values()))
    return list(filter(None, in_turn))


def _distance(first: list[Reply], second: list[Reply]) -> float:
    """For texts, give how often two replies part, for each character that they share until then."""
    pairs = [(one, other) for one, other in zip(first, second, strict=True) if not (one.failure or other.failure)]
    gaps = [abs(one.likelihood[0] - other.likelihood[0]) for one, other in pairs if one.likelihood and other.likelihood]
    if gaps:
        return sum(gap for gap in gaps if gap > _ROUNDING_OF_A_LOG_LIKELIHOOD) / len(gaps)
    shared = sum(common_length(one.text, other.text) + 1 for one, other in pairs)
    return sum(one.text != other.text for one, other in pairs) / max(shared, 1)
