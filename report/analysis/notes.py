"""What a reader should know of how the runs were put together. sections/notes.py words each kind."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lm_eval_mless.records.run import Sample

from .comparisons import Comparison
from .results import ConditionResult

ResultsTopic = Literal[
    "unpaired",
    "no_baseline",
    "asked_differently",
    "never_tested",
    "unanswered",
    "added_up",
    "nothing_hidden",
    "several_primaries",
    "late_primary",
    "no_counterpart",
    "not_pooled",
]
ComparisonTopic = Literal["crossed_runs", "contexts_differ", "failed", "copies", "unmatched"]


@dataclass(frozen=True)
class AboutResults:
    topic: ResultsTopic
    results: list[ConditionResult]


@dataclass(frozen=True)
class AboutComparison:
    topic: ComparisonTopic
    comparison: Comparison


@dataclass(frozen=True)
class Caution:
    """What a run itself said may have spoilt these results."""

    text: str
    results: list[ConditionResult]


@dataclass(frozen=True)
class Rerun:
    path: Path
    replaced: list[ConditionResult]


@dataclass(frozen=True)
class OtherCheckpoint:
    name: str


@dataclass(frozen=True)
class Overruled:
    sent: dict[str, Any]


@dataclass(frozen=True)
class OlderGrader:
    version: int


@dataclass(frozen=True)
class Undecided:
    responses: int


Note = AboutResults | AboutComparison | Caution | Rerun | OtherCheckpoint | Overruled | OlderGrader | Undecided


def about(topic: ResultsTopic, results: list[ConditionResult]) -> list[Note]:
    """Make a note on these results, if there are any."""
    return [AboutResults(topic, results)] if results else []


def rerun_notes(passed_over: list[ConditionResult]) -> list[Note]:
    by_file = defaultdict[Path, list[ConditionResult]](list)
    for result in passed_over:
        by_file[result.run.path].append(result)
    return [Rerun(path, replaced) for path, replaced in by_file.items()]


def result_notes(results: list[ConditionResult]) -> Iterator[Note]:
    """Note what the results that count say of themselves."""
    cautioned = defaultdict[str, list[ConditionResult]](list)
    for result in results:
        for caution in result.task.info.cautions:
            cautioned[caution].append(result)
    yield from (Caution(text, of_text) for text, of_text in cautioned.items())
    added_up = [result for result in results if result.earlier_runs]
    yield from about("added_up", [result for result in added_up if not result.is_baseline or len(results) == 1])
    hidden = [result for result in results if result.intervention and result.intervention.acts_on_filler]
    yield from about("nothing_hidden", [result for result in hidden if not result.has_filler])
    probed = {(one.run.record.manifest.checkpoint, one.run.model) for one in results if one.run.record}
    yield from (OtherCheckpoint(name) for name, model in sorted(probed) if name not in ("", model))
    if sent := results[0].task.info.sent:
        yield Overruled(sent)
    outcomes = (outcome for result in results for sample in result.samples.values() for outcome in sample.outcomes)
    if undecided := sum(outcome.reason == "undecided" for outcome in outcomes):
        yield Undecided(undecided)


def comparison_notes(comparisons: list[Comparison]) -> Iterator[Note]:
    """Note what was left out of the pairs, or counted once."""
    yield from about("unpaired", [comparison.result for comparison in comparisons if not comparison.ids])
    yield from (AboutComparison("failed", comparison) for comparison in comparisons if comparison.pairs.failed)
    if copied := [comparison for comparison in comparisons if len(comparison.ids) > comparison.treated.n]:
        yield AboutComparison("copies", copied[0])


def pairing_notes(comparisons: list[Comparison]) -> Iterator[Note]:
    """Note the pairings of two conditions that may differ in more than the condition."""
    yield from (AboutComparison("crossed_runs", comparison) for comparison in comparisons if comparison.crosses_runs)
    yield from (AboutComparison("contexts_differ", c) for c in comparisons if _contexts_differ(c))


def _contexts_differ(comparison: Comparison) -> bool:
    conditions = comparison.result.condition, comparison.baseline.result.condition
    if any(one.system is not None or one.examples is not None or one.prefill for one in conditions):
        return False  # The surroundings are what such a condition changes.
    return any(_surroundings(ours) != _surroundings(theirs) for ours, theirs in comparison.pairs.samples)


def _surroundings(sample: Sample) -> str:
    """Give what a chat template, a system instruction and examples put around the prompt, less white space."""
    prompt, prefill, context = sample.prompt.strip(), sample.prefill.strip(), sample.context
    if not isinstance(context, str):
        prompt, context = json.dumps(prompt)[1:-1], json.dumps(context)
    for part in filter(None, (prefill, prompt)):
        before, _, after = context.rpartition(part)
        context = before + after
    return "".join(context.replace("\\n", "").split())
