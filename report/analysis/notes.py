"""What a reader should know of how a study's runs were put together."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_mless.records.run import Sample

from .comparisons import Comparison
from .entries import Entry


@dataclass(frozen=True)
class Rerun:
    path: Path
    replaced: list[Entry]


@dataclass(frozen=True)
class PairedOnAPart:
    comparison: Comparison


@dataclass(frozen=True)
class Unpaired:
    entries: list[Entry]


@dataclass(frozen=True)
class NoBaseline:
    entries: list[Entry]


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
    entries: list[Entry]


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
    entries: list[Entry], used: list[Entry], main: Entry | None, comparisons: list[Comparison]
) -> Iterator[Note]:
    """`used` are those of `entries` that count, and `main` the baseline that the leaderboard shows."""
    replaced = defaultdict[Path, list[Entry]](list)
    for entry in entries:
        # The baseline of a run with an intervention on the filler came along unasked.
        if entry not in used and not (entry.is_baseline and entry.run.intervention):
            replaced[entry.run.path].append(entry)
    yield from (Rerun(path, passed_over) for path, passed_over in replaced.items())
    for comparison in comparisons:
        if (
            comparison.ids
            and main
            and (comparison.treated.n != main.leaf.size or comparison.baseline.entry is not main)
        ):
            yield PairedOnAPart(comparison)
    if unpaired := [comparison.entry for comparison in comparisons if not comparison.ids]:
        yield Unpaired(unpaired)
    compared = [comparison.entry for comparison in comparisons]
    if alone := [entry for entry in used if not entry.is_baseline and entry not in compared]:
        yield NoBaseline(alone)
    probed = {(e.run.record.manifest.checkpoint, e.run.model) for e in used if e.run.record}
    yield from (OtherCheckpoint(name) for name, model in sorted(probed) if name not in ("", model))
    yield from (ContextsDiffer(comparison) for comparison in comparisons if _contexts_differ(comparison))
    if sent := used[0].leaf.info.sent:
        yield Overruled(sent)
    attempts = (attempt for entry in used for sample in entry.leaf.samples.values() for attempt in sample.attempts)
    if undecided := sum(attempt.reason == "undecided" for attempt in attempts):
        yield Undecided(undecided)


def _contexts_differ(comparison: Comparison) -> bool:
    ours, theirs = comparison.entry.leaf.samples, comparison.baseline.entry.leaf.samples
    return any(_surroundings(ours[problem]) != _surroundings(theirs[problem]) for problem in comparison.ids)


def _surroundings(sample: Sample) -> str:
    """What a chat template, a system instruction and few-shot examples put around the prompt, less white space."""
    prompt, opening, context = sample.prompt.strip(), sample.opening.strip(), sample.context
    if not isinstance(context, str):
        prompt, context = json.dumps(prompt)[1:-1], json.dumps(context)
    for part in filter(None, (opening, prompt)):
        before, _, after = context.rpartition(part)
        context = before + after
    return "".join(context.replace("\\n", "").split())
