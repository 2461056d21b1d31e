"""The problems that a condition gained or lost."""

from dataclasses import dataclass

from lm_eval_mless.records.run import Sample

from .comparisons import Comparison


@dataclass(frozen=True)
class Flip:
    is_gained: bool
    before: Sample
    after: Sample

    @property
    def shown(self) -> int:
        """Of several responses, the number of a pair that shows the change, and so has one wording."""
        pairs = enumerate(zip(self.before.outcomes, self.after.outcomes, strict=True))
        return next((n for n, (old, new) in pairs if old.correct != new.correct == self.is_gained), 0)


def flips_of(comparison: Comparison) -> list[Flip]:
    better = 1 if comparison.result.metric.higher_is_better else -1
    before, after = comparison.baseline.result.task.samples, comparison.result.task.samples
    changes = dict(zip(comparison.ids, comparison.changes(comparison.ids).round(12).tolist(), strict=True))
    return [Flip(changes[key] * better > 0, before[key], after[key]) for key in after if changes.get(key)]
