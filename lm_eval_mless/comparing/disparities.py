"""Finds what differs between a candidate's run and the baseline's."""

from dataclasses import dataclass

from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.naming import model_facts
from lm_eval_mless.results.run import Result

_SELDOM_MEANT = {"task version", "grader", "prompts"}
_OFTEN_FORGOTTEN = {
    *("chat template", "token budget", "sampling", "stop strings", "wordings", "prompt style", "few-shot examples"),
    *("max_length", "max_model_len"),
}
_CHANGING_PROMPTS = {"chat template", "system instruction", "few-shot examples", "wordings", "prompt style"}
_VERSIONS = {"lm-eval version": "lm_eval", "transformers version": "transformers"}


@dataclass(frozen=True)
class Disparity:
    """One thing in which a candidate's run differs from the baseline's."""

    name: str
    baseline: str
    candidate: str
    may_be_unintended: bool
    """Whether it moves scores, and yet is unlikely to be what the user means to compare."""


def disparities(comparison: Comparison) -> list[Disparity]:
    """List all that is known to differ. A setting that is the only difference is taken to be the point."""
    result, other = comparison.result, comparison.other
    ours, theirs = _facts(result), _facts(other)
    not_always_known = {*result.run.identity.observed, *other.run.identity.observed, *_VERSIONS}
    differing = {
        name: (theirs.get(name) or "none", ours.get(name) or "none")
        for name in theirs | ours
        if ours.get(name, "") != theirs.get(name, "")
        if name not in not_always_known or (name in ours and name in theirs)
    }
    if comparison.prompts_that_differ and not differing.keys() & _CHANGING_PROMPTS:
        differing["prompts"] = "the baseline's text", f"another text, for {comparison.prompts_that_differ} documents"
    suspect = _SELDOM_MEANT | _OFTEN_FORGOTTEN if len(differing.keys() - _VERSIONS) > 1 else _SELDOM_MEANT
    return [Disparity(name, *values, name in suspect) for name, values in differing.items()]


def _facts(result: Result) -> dict[str, str]:
    versions = {fact: result.run.versions[name] for fact, name in _VERSIONS.items() if name in result.run.versions}
    asking = {"intervention": result.setup.intervention} | result.setup.protocol.facts | {"design": ""}
    return model_facts(result.run.identity) | asking | versions
