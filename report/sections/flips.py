"""The problems that a condition gained or lost, with both responses."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from lm_eval_mless.printing import printable
from lm_eval_mless.records.run import Sample

from ..analysis import Analysis
from ..analysis.entries import Entry
from ..analysis.flips import flips_of
from .blocks import Section, Text, Widget, model_id
from .wording import REASONS

_HELP = "Problems whose score the condition made better (gained) or worse (lost). Open one for both responses."
_SHOWN_CHARACTERS = 20_000
_ANSWER_CHARACTERS = 200


def section(analysis: Analysis) -> Section:
    is_paired = any(comparison.ids for study in analysis.studies for comparison in study.comparisons)
    missing = Text("This section needs a comparison whose runs had --log_samples.", is_notice=True)
    block = Widget("flips", partial(_data, analysis)) if is_paired else missing
    return Section("flips", "Flipped problems", _HELP, [block], in_markdown=False)


def _data(analysis: Analysis) -> Iterator[tuple[str, Any]]:
    """An index that is enough to list and search, and for each comparison its responses."""
    questions: dict[str, int] = {}
    index: list[dict[str, Any]] = []
    for study in analysis.studies:
        for comparison in (comparison for comparison in study.comparisons if comparison.ids):
            entries, rows, responses = (comparison.baseline.entry, comparison.entry), [], []
            for flip in flips_of(comparison):
                samples = flip.before, flip.after
                rows.append(
                    {
                        "id": flip.before.problem_id,
                        "question": questions.setdefault(_shortened(flip.before.problem), len(questions)),
                        "direction": "gained" if flip.is_gained else "lost",
                        "gold": _shortened(flip.before.gold, _ANSWER_CHARACTERS),
                        "sides": [
                            _side(entry, sample, flip.shown) for entry, sample in zip(entries, samples, strict=True)
                        ],
                    }
                )
                responses.append([_shortened(sample.attempts[flip.shown].text.strip()) for sample in samples])
            yield f"flips-{len(index)}", responses
            labels = [entry.label for entry in entries]
            index.append({"model": study.title, "modelId": model_id(analysis, study), "labels": labels, "rows": rows})
    yield "flips", {"questions": list(questions), "comparisons": index}


def _side(entry: Entry, sample: Sample, shown: int) -> dict[str, Any]:
    attempt, score = sample.attempts[shown], sample.scores[entry.metric.name]
    total = len(sample.attempts)
    tally = f", {round(score * total)} of {total} responses right" if total > 1 else ""
    is_graded = not entry.leaf.info.is_wrapped or score in (0, 1)
    return {
        "answer": None if attempt.answer is None else _shortened(attempt.answer, _ANSWER_CHARACTERS),
        "reason": REASONS[attempt.reason] + tally if is_graded else f"{entry.metric.name} {score:.3g}",
        "isCutOff": entry.run.finishes_of(entry.leaf, sample)[shown] == "length",
    }


def _shortened(text: str, limit: int = _SHOWN_CHARACTERS) -> str:
    text = printable(text)
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [… {len(text) - limit} characters left out …] {text[-limit // 2 :]}"
