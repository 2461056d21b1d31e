"""Runs as a table with a row for each response."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from lm_eval_mless.records.run import Leaf, Run
from lm_eval_mless.redaction import without_credentials

if TYPE_CHECKING:
    import pandas


class Outcome(NamedTuple):
    model: str
    task: str
    problem_id: str
    correct: bool
    answer: str | None
    finish: str | None
    reason: str
    boxed: bool | None
    score: float
    wording: int
    repeat: int
    gold: str
    subject: str
    level: str
    problem_set: str
    condition: str
    intervention: str
    run_id: str


class Runs(list[Run]):
    def outcomes(self) -> "pandas.DataFrame":
        """A row for each response of the runs that logged samples. docs/report.md lists the columns."""
        import pandas

        return pandas.DataFrame(list(outcomes_of(self)), columns=Outcome._fields)


def outcomes_of(runs: Iterable[Run]) -> Iterator[Outcome]:
    for run in {run.run_id: run for run in runs}.values():  # A copied folder is not a second run.
        for leaf in run.leaves.values():
            yield from _leaf_outcomes(run, leaf)


def _leaf_outcomes(run: Run, leaf: Leaf) -> Iterator[Outcome]:
    model, intervention = without_credentials(run.model), run.intervention.identity if run.intervention else ""
    for sample in leaf.samples.values():
        for number, (attempt, finish) in enumerate(zip(sample.attempts, run.finishes_of(leaf, sample), strict=True)):
            yield Outcome(
                model=model,
                task=f"{leaf.name}_{intervention}" if intervention else leaf.name,
                problem_id=sample.problem_id,
                correct=attempt.correct,
                answer=attempt.answer,
                finish=finish,
                reason=attempt.reason,
                boxed=attempt.boxed,
                score=sample.scores[leaf.info.metric.name] if leaf.info.is_wrapped else float(attempt.correct),
                wording=number // leaf.repeats,
                repeat=number % leaf.repeats,
                gold=sample.gold,
                subject=sample.subject,
                level=sample.level,
                problem_set=leaf.problem_set,
                condition=leaf.condition.name,
                intervention=intervention,
                run_id=run.run_id,
            )
