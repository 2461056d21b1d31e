"""How far a run still behaves as its baseline did, whether rightly or wrongly.

`same_answer` and `same_tokens` test that, as metrics on which the baseline scores 100%. `changes_in` only describes it.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from lm_eval_mless.comparing.causes import NOTHING_EXTRACTED
from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.experiment.metric import SAME_ANSWER, SAME_TOKENS, Metric, agreement_in
from lm_eval_mless.results.run import Outcome, Result, Sample

_CAN_BE_REREAD = re.compile(r"repetition_penalty=.*|num_beams=1")
_USE_SAME_ANSWER = "Use --metric same_answer."


def by_agreement(result: Result, asked: str | None) -> Result:
    """Score a result by its agreement with itself, if that is the metric. Pairing then sets it against the other side.

    A run that has reread a baseline's responses has its scores already.
    """
    if not (name := agreement_in(asked)) or not result.size or result.damage:
        return result
    if reason := _why_unfit(result, name):
        return replace(result, damage=reason, parts=[replace(part, damage=reason) for part in result.parts])

    def scored(sample: Sample) -> Sample:
        outcomes = [
            one if one.failure else replace(one, score=one.score if result.has_only_reread else 1.0, other_scores={})
            for one in sample.outcomes
        ]
        scores = {name: fmean(one.score or 0 for one in outcomes if not one.failure)} if sample.scores else {}
        return replace(sample, outcomes=outcomes, scores=scores, weight=1.0)

    metric = Metric(name) if name == SAME_TOKENS else Metric(name, result.metric.filter)
    return replace(
        result,
        experiment=replace(result.experiment, metric=metric),
        scores={name: result.scores.get(name, 1.0)},
        samples={key: scored(sample) for key, sample in result.samples.items()},
        parts=[by_agreement(part, asked) for part in result.parts],
        other_metrics=[],
        unguarded_metrics=[],
    )


def _why_unfit(result: Result, name: str) -> str:
    if not result.samples:
        return f"{name} needs the samples. Run it with --log_samples."
    if name != SAME_TOKENS:
        has_answers = not result.has_only_reread and all(map(_has_an_answer, _outcomes(result)))
        return "" if has_answers else "It neither generates an answer nor chooses an option, so leave out --metric."
    for part in result.parts or [result]:
        if not (decoding := part.setup.protocol.decoding):
            return f"It generates no tokens. {_USE_SAME_ANSWER}"
        if decoding.is_sampled or part.asking.is_random_model:
            return "Its responses were sampled, so no model would choose their tokens again. Run it greedily."
        if unusual := [option for option in decoding.options if not _CAN_BE_REREAD.fullmatch(option)]:
            return f"{unusual[0]} has a part in which token is chosen. {_USE_SAME_ANSWER}"
        if "think_end_token" in part.run.model_args:
            return f"think_end_token has cut the thought from its responses. {_USE_SAME_ANSWER}"
    return ""


def why_agreeing_shows_nothing(baseline: Sequence[Result]) -> str:
    """Say why even a broken model could agree with a baseline's results on one task or group. Otherwise it is empty."""
    outcomes = [one for result in baseline if result.metric.is_agreement for one in _outcomes(result)]
    generated = [one for one in outcomes if not one.likelihoods]
    if 2 * sum(not one.text.strip() for one in generated) > len(outcomes):
        return (
            "Most of the baseline's responses are empty, so agreeing with them shows nothing. If the model needs a "
            "chat template, run the baseline again with --apply_chat_template."
        )
    is_of_answers = any(result.metric.name == SAME_ANSWER for result in baseline)
    if is_of_answers and 2 * sum((one.answer or "").strip() in NOTHING_EXTRACTED for one in generated) > len(outcomes):
        return (
            "Most of the baseline's answers could not be read, and any two such agree. If they were cut off, run it "
            "again with a larger max_gen_toks. If the task has a filter that reads them, name it, as in "
            "--metric same_answer,flexible-extract. Or use --metric same_tokens."
        )
    return ""


def _outcomes(result: Result) -> list[Outcome]:
    return [one for sample in result.samples.values() for one in sample.outcomes if not one.failure]


def _has_an_answer(outcome: Outcome) -> bool:
    """With a single log-likelihood, as in a perplexity, nothing was chosen."""
    return len(outcome.likelihoods) != 1


@dataclass(frozen=True)
class Changes:
    """What differs between two runs' replies to the same prompts. What does not apply is None."""

    n: int
    """The number of pairs of replies."""
    same_response: float | None
    same_answer: float | None
    mean_shift: float | None
    """How far a choice's log-likelihood moved on average, either way, in nats."""
    examples: list[tuple[str, Outcome, Outcome]]
    """Each changed response, as its problem, the baseline's and the candidate's. Changed answers come first."""


def changes_in(comparison: Comparison) -> Changes | None:
    """Describe two whole runs, if they had the same prompts."""
    result = comparison.result
    if comparison.tasks or not (result.is_whole_run and comparison.ids) or comparison.prompts_that_differ:
        return None
    pairs = [
        (ours.problem_id, old, new)
        for ours, theirs in comparison.pairs
        for new, old in zip(ours.outcomes, theirs.outcomes, strict=True)
        if not (new.failure or old.failure)
    ]
    has_answers = not result.has_only_reread and all(_has_an_answer(old) for _, old, _ in pairs)
    same_answer = fmean(old.answer == new.answer for _, old, new in pairs) if has_answers else None
    if not result.experiment.generation:
        both = (both for _, old, new in pairs for both in zip(old.likelihoods, new.likelihoods, strict=True))
        shifts = [abs(new - old) for old, new in both if math.isfinite(new - old)]
        return Changes(len(pairs), None, same_answer, fmean(shifts) if shifts else None, [])
    changed = [pair for pair in pairs if pair[1].text != pair[2].text]
    changed.sort(key=lambda pair: (has_answers and pair[1].answer == pair[2].answer, pair[2].score))
    return Changes(len(pairs), 1 - len(changed) / len(pairs), same_answer, None, changed)
