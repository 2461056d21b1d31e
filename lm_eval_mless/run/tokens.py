"""Estimates what one answer costs in tokens, before any is asked."""

from dataclasses import dataclass
from statistics import fmean

from lm_eval_mless.harness.backends.generation import budget_of
from lm_eval_mless.harness.backends.requests import TrialRequest
from lm_eval_mless.run.asking import Asker

CHARACTERS_IN_A_TOKEN = 4


@dataclass(frozen=True)
class TokenCost:
    """The mean cost of one answer, over the problems and the conditions."""

    prompt: float
    most_generated: float
    """The token budget of an answer. How much of it the model will use is not known yet."""
    is_counted: bool
    """False if the backend has no tokenizer, so that the prompts' tokens are guessed from their characters."""


def token_cost(asker: Asker) -> TokenCost:
    # Each choice of a problem is a request of its own, which sends the same prompt again.
    answers = [tasks[number].requests[index] for tasks in asker.tasks.values() for number, index in asker.problems]
    firsts = [requests[0] for requests in answers]
    return TokenCost(
        prompt=fmean(len(requests) * _prompt_tokens(requests[0]) for requests in answers),
        most_generated=fmean(budget_of(first.args[1], asker.model) if first.generates else 0 for first in firsts),
        is_counted=all(first.prompt_tokens is not None for first in firsts),
    )


def _prompt_tokens(request: TrialRequest) -> float:
    if request.prompt_tokens is not None:
        return request.prompt_tokens
    context = request.args[0]
    return len(str(getattr(context, "prompt", context))) / CHARACTERS_IN_A_TOKEN
