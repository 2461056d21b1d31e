"""The problems that a condition gained or lost."""

from dataclasses import dataclass

from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.results.run import Sample


@dataclass(frozen=True)
class Flip:
    """A problem whose score changed. Its two samples hold the same trials."""

    is_gained: bool
    before: Sample
    after: Sample

    @property
    def problem_id(self) -> str:
        return self.after.problem_id

    @property
    def shown(self) -> int:
        """Of several responses, the number of a pair that shows the change, and so has one wording."""
        pairs = enumerate(zip(self.before.outcomes, self.after.outcomes, strict=True))
        return next((n for n, (old, new) in pairs if old.correct != new.correct == self.is_gained), 0)


def flips_of(comparison: Comparison) -> list[Flip]:
    """List the flips in the order in which the problems were asked."""
    metric, before, after = comparison.result.metric, comparison.baseline.samples, comparison.treated.samples
    paired = (key for key in comparison.result.tested_samples if key in after and key in before)
    changes = {key: round(after[key].scores[metric.name] - before[key].scores[metric.name], 12) for key in paired}
    return [Flip((by > 0) == metric.higher_is_better, before[key], after[key]) for key, by in changes.items() if by]
