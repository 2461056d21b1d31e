"""Finds what differs between a candidate's run and the baseline's, and whether that confounds their comparison."""

import re
from dataclasses import dataclass

from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.naming import model_facts
from lm_eval_mless.experiment.model import backend_name
from lm_eval_mless.grading.thought import has_thought
from lm_eval_mless.results.run import Result, Run, Sample

_SELDOM_MEANT = {"task version", "grader", "prompts", "scoring"}
_CONTEXT_LENGTHS = {"max_length", "max_model_len"}
_CHANGING_PROMPTS = {"chat template", "system instruction", "few-shot examples", "wordings", "prompt style"}
_ARGUMENTS_OF_THE_ASKING = {
    *_CONTEXT_LENGTHS,
    "max_gen_toks",
    "think_end_token",
    "enable_thinking",
    "chat_template_args",
}
"""They stand among the model's arguments, but say how it is asked."""
_OFTEN_FORGOTTEN = {*_CHANGING_PROMPTS, *_ARGUMENTS_OF_THE_ASKING, "token budget", "sampling", "stop strings"}
_VERSIONS = {"lm-eval version": "lm_eval", "transformers version": "transformers"}
_NONE = "none"
_USUAL_BUDGET = 256
"""lm-eval's default for an answer, in tokens. It also serves as a bound on the length of a choice."""
_FLAKY_SHARE = 0.005
"""A metric that runs code or has a time limit may score this share of equal responses differently, by luck."""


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
    differing: dict[str, tuple[str, str]] = {}
    for result, other in reversed(_subtasks(comparison)):
        differing |= _differing_facts(result, other)
    if not differing.keys() & _CHANGING_PROMPTS and (documents := _asked_otherwise(comparison)):
        differing["prompts"] = "the baseline's text", f"another text, for {documents} documents"
    if not comparison.plan and _is_scored_otherwise(comparison):  # `mless-run` has scored both sides with one task.
        differing["scoring"] = "the baseline's way", "another filter, scoring function or treatment of thought"
    if comparison.plan and comparison.pairs and not comparison.result.is_graded:
        differing.pop("task version", None)  # `mless-run` has scored both sides itself, and their prompts are compared.
    suspect = _SELDOM_MEANT | _OFTEN_FORGOTTEN if len(differing.keys() - _VERSIONS) > 1 else _SELDOM_MEANT
    found = [Disparity(name, *values, name in suspect) for name, values in differing.items()]
    return found + _other_kernels(comparison.result.run, comparison.other.run)


def _other_kernels(run: Run, baseline: Run) -> list[Disparity]:
    """`hf` and `hf-mless` count as one backend, but in 16 bits they round differently."""
    both = baseline, run
    is_in_16_bits = all(one.identity.backend == "hf" and "16" in one.identity.facts.get("dtype", "") for one in both)
    theirs, ours = ("hf-mless" if backend_name(one.backend) == "hf-mless" else "hf" for one in both)
    return [Disparity("kernels", theirs, ours, may_be_unintended=False)] if is_in_16_bits and ours != theirs else []


def confounders(comparison: Comparison) -> list[Disparity]:
    """List the differences in how two models were asked. Where the model is the same, such a one is the question."""
    result, other = comparison.result, comparison.other
    if not result.is_whole_run or comparison.tasks or (comparison.plan and comparison.plan.allows_differences):
        return []
    found = disparities(comparison)
    of_the_models = {*model_facts(result.run.identity), *model_facts(other.run.identity), "intervention"}
    # `mless-run` is there to test a new model, which often has the name of the old one.
    may_be_new = comparison.plan and result.run.identity.may_have_been_replaced(other.run.identity)
    if not (may_be_new or any(one.name in of_the_models - _ARGUMENTS_OF_THE_ASKING for one in found)):
        return []
    of_the_asking = (one for one in found if one.name in _SELDOM_MEANT | _OFTEN_FORGOTTEN)
    harmless = _CONTEXT_LENGTHS if _fits_every_context(comparison, found) else set()
    return [one for one in of_the_asking if one.name not in harmless and not _is_accounted_for(one, comparison)]


def _fits_every_context(comparison: Comparison, found: list[Disparity]) -> bool:
    """A context's length matters only if it cuts a request short. No text has more tokens than it has bytes."""
    values = (value for one in found if one.name in _CONTEXT_LENGTHS for value in (one.baseline, one.candidate))
    lengths = [int(number) for value in values if (number := value.rpartition("=")[2]).isdecimal()]
    if not (lengths and comparison.pairs) or comparison.result.metric.is_likelihood:
        return False
    decodings = (side.setup.protocol.decoding for pair in _subtasks(comparison) for side in pair)
    budget = max(int(one.token_budget) if one and one.token_budget.isdecimal() else _USUAL_BUDGET for one in decodings)
    longest = max(
        max(one.prompt_tokens or len(ours.context_text.encode(errors="replace")) for one in ours.outcomes)
        for ours, _ in comparison.pairs
    )
    return longest + budget < min(lengths)


def _is_accounted_for(disparity: Disparity, comparison: Comparison) -> bool:
    """`mless-run` cannot ask a chat server without its template, or know a server's context without being told."""
    if not (comparison.plan and comparison.pairs):
        return False
    if disparity.name == "chat template":
        return not isinstance(comparison.pairs[0][0].context, str)
    return disparity.name in _CONTEXT_LENGTHS and disparity.baseline == _NONE


def _subtasks(comparison: Comparison) -> list[tuple[Result, Result]]:
    ours, theirs = comparison.result, comparison.other
    return list(zip(ours.parts or [ours], theirs.parts or [theirs], strict=False))


def _differing_facts(result: Result, other: Result) -> dict[str, tuple[str, str]]:
    ours, theirs = _facts(result), _facts(other)
    not_always_known = {*result.run.identity.observed, *other.run.identity.observed, *_VERSIONS}
    return {
        name: (theirs.get(name) or _NONE, ours.get(name) or _NONE)
        for name in theirs | ours
        if ours.get(name, "") != theirs.get(name, "")
        if name not in not_always_known or (name in ours and name in theirs)
    }


def _facts(result: Result) -> dict[str, str]:
    versions = {fact: result.run.versions[name] for fact, name in _VERSIONS.items() if name in result.run.versions}
    asking = {"intervention": result.setup.intervention} | result.setup.protocol.facts | {"design": ""}
    return model_facts(result.run.identity) | asking | versions


def _asked_otherwise(comparison: Comparison) -> int:
    """Count the documents whose prompts differ in more than the order of choices, or a model's own chat template."""
    pairs = [pair for pair in comparison.pairs if pair[0].document_id == pair[1].document_id]
    unlike = [(ours, theirs) for ours, theirs in pairs if not ours.is_asked_like(theirs)]
    has_one_recipe = all(ours.recipe.prompts == theirs.recipe.prompts for ours, theirs in _subtasks(comparison))
    if not (unlike and has_one_recipe and comparison.result.experiment.prompting.chat_template):
        return len(unlike)
    # A template's own words, such as its roles and the date, stand in all prompts of a side.
    words = [(_words_of(ours), _words_of(theirs)) for ours, theirs in unlike]
    of_templates = {word for side in zip(*words, strict=True) for word in set.intersection(*side)}
    return sum(bool((ours ^ theirs) - of_templates) for ours, theirs in words)


def _words_of(sample: Sample) -> set[str]:
    return set(re.findall(r"\w+", sample.context_text))


def _is_scored_otherwise(comparison: Comparison) -> bool:
    """Go by the tasks' configs, by who sets thought aside, and by equal responses that have different scores."""
    result, other = comparison.result, comparison.other
    if result.is_graded or other.is_graded:
        return False
    if any(ours.recipe.scoring != theirs.recipe.scoring for ours, theirs in _subtasks(comparison)):
        return True
    if not result.experiment.generation:
        return False
    both = list(zip(comparison.treated.outcomes, comparison.baseline.outcomes, strict=True))
    if result.is_asked_as_stock != other.is_asked_as_stock and any(
        has_thought(one.text) for pair in both for one in pair
    ):
        return True
    same = (
        pair
        for ours, theirs in comparison.pairs
        if ours.document_id == theirs.document_id and result.experiment.repeats == 1  # An outcome has only one text.
        for pair in zip(ours.outcomes, theirs.outcomes, strict=True)
        if pair[0].text == pair[1].text and not (pair[0].failure or pair[1].failure)
    )
    gains = [(ours.score or 0) > (theirs.score or 0) for ours, theirs in same if ours.score != theirs.score]
    return abs(2 * sum(gains) - len(gains)) > max(2, _FLAKY_SHARE * len(both))
