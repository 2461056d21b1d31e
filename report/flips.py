"""The problems that a condition gained or lost, with both responses as far as the page has room."""

import itertools
from dataclasses import dataclass

from markupsafe import Markup

from lm_eval_mless.records.run import Attempt, Sample

from .comparisons import Comparison
from .mathml import as_math, with_math
from .studies import Study

RESPONSE_BYTES = 5_000_000
_SHOWN_CHARACTERS = 8000


@dataclass
class Flip:
    direction: str
    """`gained` or `lost`."""
    before: Sample
    after: Sample
    texts: list[Markup] | None = None
    """The problem, the baseline's response and the condition's."""

    @property
    def attempts(self) -> list[Attempt]:
        """With repeats, a pair of responses that shows the change."""
        is_gained = self.direction == "gained"
        return [
            next((attempt for attempt in sample.attempts if attempt.correct == wanted), sample.attempts[0])
            for sample, wanted in ((self.before, not is_gained), (self.after, is_gained))
        ]

    @property
    def answers(self) -> list[Markup]:
        """The gold, the baseline's answer and the condition's."""
        found = [self.before.gold, *(attempt.answer for attempt in self.attempts)]
        return [Markup("<i>no answer</i>") if answer is None else as_math(_shortened(answer, 200)) for answer in found]


@dataclass(frozen=True)
class FlipList:
    study: Study
    comparison: Comparison
    flips: list[Flip]

    @property
    def without_responses(self) -> list[Flip]:
        return [flip for flip in self.flips if flip.texts is None]


def list_flips(studies: list[Study]) -> list[FlipList]:
    lists = [FlipList(study, c, _flips(c)) for study in studies for c in study.comparisons if c.ids]
    room = RESPONSE_BYTES
    # In turns, so that every comparison gets its share of the room.
    for flip in filter(None, itertools.chain(*itertools.zip_longest(*(found.flips for found in lists)))):
        texts = [flip.before.problem, *(attempt.text for attempt in flip.attempts)]
        flip.texts = [with_math(_shortened(text.strip(), _SHOWN_CHARACTERS)) for text in texts]
        room -= sum(len(text.encode()) for text in flip.texts)
        if room <= 0:
            break
    return lists


def _flips(comparison: Comparison) -> list[Flip]:
    flips = []
    for problem in comparison.ids:
        before, after = (m.entry.leaf.samples[problem] for m in (comparison.baseline, comparison.treated))
        if change := after.scores["exact_match"] - before.scores["exact_match"]:
            flips.append(Flip("gained" if change > 0 else "lost", before, after))
    return flips


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [… {len(text) - limit} characters left out …] {text[-limit // 2 :]}"
