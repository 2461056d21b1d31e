"""What a reader should know of how a study's runs were put together."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_mless.records.run import Sample

from .comparisons import Comparison
from .results import ConditionResult


@dataclass(frozen=True)
class Rerun:
    path: Path
    replaced: list[ConditionResult]


@dataclass(frozen=True)
class PairedOnAPart:
    comparison: Comparison


@dataclass(frozen=True)
class Unpaired:
    results: list[ConditionResult]


@dataclass(frozen=True)
class NoBaseline:
    results: list[ConditionResult]


@dataclass(frozen=True)
class OtherCheckpoint:
    name: str


@dataclass(frozen=True)
class ContextsDiffer:
    comparison: Comparison


@dataclass(frozen=True)
class Overruled:
    sent: dict[str, Any]


@dataclass(frozen=True)
class SeveralPrimaries:
    results: list[ConditionResult]


@dataclass(frozen=True)
class OlderGrader:
    version: int


@dataclass(frozen=True)
class Undecided:
    responses: int


Note = (
    Rerun | PairedOnAPart | Unpaired | NoBaseline | OtherCheckpoint | ContextsDiffer | Overruled | SeveralPrimaries
) | (OlderGrader | Undecided)


def pairing_notes(
    results: list[ConditionResult],
    used: list[ConditionResult],
    main: ConditionResult | None,
    comparisons: list[Comparison],
) -> Iterator[Note]:
    """`used` are those of `results` that count, and `main` the baseline that the leaderboard shows."""
    replaced = defaultdict[Path, list[ConditionResult]](list)
    for result in results:
        # The baseline of a run with an intervention on the filler came along unasked.
        if result not in used and not (result.is_baseline and result.run.intervention):
            replaced[result.run.path].append(result)
    yield from (Rerun(path, passed_over) for path, passed_over in replaced.items())
    for comparison in comparisons:
        if (
            comparison.ids
            and main
            and (comparison.treated.n != main.task.size or comparison.baseline.result is not main)
        ):
            yield PairedOnAPart(comparison)
    if unpaired := [comparison.result for comparison in comparisons if not comparison.ids]:
        yield Unpaired(unpaired)
    compared = [comparison.result for comparison in comparisons]
    if alone := [result for result in used if not result.is_baseline and result not in compared]:
        yield NoBaseline(alone)
    probed = {(e.run.record.manifest.checkpoint, e.run.model) for e in used if e.run.record}
    yield from (OtherCheckpoint(name) for name, model in sorted(probed) if name not in ("", model))
    yield from (ContextsDiffer(comparison) for comparison in comparisons if _contexts_differ(comparison))
    if sent := used[0].task.info.sent:
        yield Overruled(sent)
    outcomes = (outcome for result in used for sample in result.task.samples.values() for outcome in sample.outcomes)
    if undecided := sum(outcome.reason == "undecided" for outcome in outcomes):
        yield Undecided(undecided)


def _contexts_differ(comparison: Comparison) -> bool:
    ours, theirs = comparison.result.task.samples, comparison.baseline.result.task.samples
    return any(_surroundings(ours[problem]) != _surroundings(theirs[problem]) for problem in comparison.ids)


def _surroundings(sample: Sample) -> str:
    """What a chat template, a system instruction and few-shot examples put around the prompt, less white space."""
    prompt, opening, context = sample.prompt.strip(), sample.prefill.strip(), sample.context
    if not isinstance(context, str):
        prompt, context = json.dumps(prompt)[1:-1], json.dumps(context)
    for part in filter(None, (opening, prompt)):
        before, _, after = context.rpartition(part)
        context = before + after
    return "".join(context.replace("\\n", "").split())
