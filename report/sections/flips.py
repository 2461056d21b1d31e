"""The problems that a condition gained or lost, with both responses."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from lm_eval_mless.printing import printable
from lm_eval_mless.records.run import Sample

from ..analysis import Analysis
from ..analysis.flips import flips_of
from ..analysis.results import ConditionResult
from .blocks import Section, Text, Widget, model_id
from .wording import REASONS

_HELP = "Problems whose score the condition made better (gained) or worse (lost). Open one for both responses."
_SHOWN_CHARACTERS = 20_000
_ANSWER_CHARACTERS = 200


def section(analysis: Analysis) -> Section:
    is_paired = any(comparison.ids for study in analysis.studies for comparison in study.comparisons)
    if not analysis.comparisons and not analysis.has_conditions:
        return Section("flips", "Flipped problems", _HELP)
    missing = Text("This section needs a comparison whose runs had --log_samples.", is_notice=True)
    block = Widget("flips", partial(_data, analysis)) if is_paired else missing
    return Section("flips", "Flipped problems", _HELP, [block], in_markdown=False)


def _data(analysis: Analysis) -> Iterator[tuple[str, Any]]:
    """Give each comparison's responses, and then an index that is enough to list and search the flips."""
    questions: dict[str, int] = {}
    index: list[dict[str, Any]] = []
    for study in analysis.studies:
        for comparison in (comparison for comparison in study.comparisons if comparison.ids):
            results, rows, responses = (comparison.baseline.result, comparison.result), [], []
            for flip in flips_of(comparison):
                samples = flip.before, flip.after
                rows.append(
                    {
                        "id": flip.after.problem_id,
                        "question": questions.setdefault(_shortened(flip.before.problem), len(questions)),
                        "direction": "gained" if flip.is_gained else "lost",
                        "gold": _shortened(flip.before.gold, _ANSWER_CHARACTERS),
                        "sides": [
                            _side(result, sample, flip.shown) for result, sample in zip(results, samples, strict=True)
                        ],
                    }
                )
                responses.append([_shortened(sample.outcomes[flip.shown].text.strip()) for sample in samples])
            yield f"flips-{len(index)}", responses
            labels = [result.label for result in results]
            index.append({"model": study.title, "modelId": model_id(analysis, study), "labels": labels, "rows": rows})
    yield "flips", {"questions": list(questions), "comparisons": index}


def _side(result: ConditionResult, sample: Sample, shown: int) -> dict[str, Any]:
    outcome, score = sample.outcomes[shown], sample.scores[result.metric.name]
    total = len(sample.outcomes)
    tally = f", {sum(one.correct for one in sample.outcomes)} of {total} responses right" if total > 1 else ""
    is_graded = not result.task.info.is_wrapped or score in (0, 1)
    return {
        "answer": None if outcome.answer is None else _shortened(outcome.answer, _ANSWER_CHARACTERS),
        "reason": REASONS[outcome.reason] + tally if is_graded else f"{result.metric.name} {score:.3g}",
        "isCutOff": outcome.finish == "length",
    }


def _shortened(text: str, limit: int = _SHOWN_CHARACTERS) -> str:
    text = printable(text)
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [… {len(text) - limit} characters left out …] {text[-limit // 2 :]}"
