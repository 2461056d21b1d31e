"""Sends trials to their evaluation when lm-eval hands them to the model. Other tasks' requests pass untouched."""

from collections import Counter
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from lm_eval_mless.harness.backends.requests import TrialRequest
from lm_eval_mless.harness.patches import patch


def route_trials(lm: LM, request_type: str) -> None:
    """Step between lm-eval and the model for its next call of this method, such as `generate_until`."""
    if not isinstance(vars(lm).get(request_type), _Router):
        patch(lm, **{request_type: _Router(lm, request_type)})


def _results_of(requests: list[TrialRequest]) -> list[Any]:
    """Answer requests as a model would, asking those that have no replies yet.

    lm-eval lists a request once for each repeat, and with several processes it pads the list with its last one.
    """
    distinct = {_key(request): request for request in requests}.values()
    for ask in dict.fromkeys(request.ask for request in distinct if request.ask and not request.replies):
        ask([request for request in distinct if request.ask == ask])
    results, times_seen = [], Counter[tuple[str, int, int]]()
    for request in requests:
        results.append(request.results()[times_seen[_key(request)] % request.repeats])
        times_seen[_key(request)] += 1
    return results


def _key(request: Instance) -> tuple[str, int, int]:
    return request.task_name, request.doc_id, request.idx


class _Router:
    def __init__(self, lm: LM, request_type: str) -> None:
        self.lm, self.request_type = lm, request_type
        self.own_method = vars(lm).get(request_type)

    def __call__(self, requests: list[Instance], *args: Any, **options: Any) -> list[Any]:
        delattr(self.lm, self.request_type)
        if self.own_method:
            patch(self.lm, **{self.request_type: self.own_method})
        others = [request for request in requests if not isinstance(request, TrialRequest)]
        ours = iter(_results_of([request for request in requests if isinstance(request, TrialRequest)]))
        theirs = iter(getattr(self.lm, self.request_type)(others, *args, **options) if others else ())
        return [next(ours if isinstance(request, TrialRequest) else theirs) for request in requests]
