"""Tells whether a server still runs the model that gave some stored replies, by asking a few of them again."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping

from lm_eval_mless.experiment.prompts import common_length
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.harness.backends.requests import Query

CHECKED_REPLIES = 12
_TIMES_THE_NOISE = 3
_ROUNDING_OF_A_LOG_LIKELIHOOD = 1e-3

Ask = Callable[[list[Query]], list[Reply]]


def is_same_model(stored: Mapping[Query, Reply], ask: Ask) -> bool:
    """Compare stored replies with new ones.

    Many servers do not repeat themselves exactly, because batching changes their rounding. So if any reply differs, the
    same prompts are asked once more, one at a time, to learn how far the server differs from itself.
    """
    queries = _spread_over_conditions(stored)
    fresh = ask(queries)
    if not (distance := _distance([stored[query] for query in queries], fresh)):
        return True
    return distance <= _TIMES_THE_NOISE * _distance(fresh, [ask([query])[0] for query in queries])


def _spread_over_conditions(stored: Mapping[Query, Reply]) -> list[Query]:
    by_task = defaultdict[str, list[Query]](list)
    for query in sorted(stored, key=lambda query: query.key):
        by_task[query.request.trial.task].append(query)
    in_turn = itertools.chain(*itertools.zip_longest(*by_task.values()))
    return list(filter(None, in_turn))[:CHECKED_REPLIES]


def _distance(first: list[Reply], second: list[Reply]) -> float:
    """For texts, give how often two replies part, for each character that they share until then."""
    pairs = [(one, other) for one, other in zip(first, second, strict=True) if not (one.failure or other.failure)]
    gaps = [abs(one.likelihood[0] - other.likelihood[0]) for one, other in pairs if one.likelihood and other.likelihood]
    if gaps:
        return sum(gap for gap in gaps if gap > _ROUNDING_OF_A_LOG_LIKELIHOOD) / len(gaps)
    shared = sum(common_length(one.text, other.text) + 1 for one, other in pairs)
    return sum(one.text != other.text for one, other in pairs) / max(shared, 1)
