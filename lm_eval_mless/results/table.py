"""Runs as a table with a row for each response."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from lm_eval_mless.results.run import Result, Run

if TYPE_CHECKING:
    import pandas


class OutcomeRow(NamedTuple):
    """One response. The CSV has its columns in this order, so new ones go last."""

    model: str
    task: str
    problem_id: str
    correct: bool
    answer: str | None
    finish: str | None
    reason: str
    boxed: bool | None
    score: float | None
    wording: int
    repeat: int
    gold: str
    subject: str
    level: str
    problem_set: str
    condition: str
    intervention: str
    run_id: str
    tokens: int | None
    prompt_tokens: int | None
    failure: str | None


class Runs(list[Run]):
    """What `load_runs` returns."""

    def outcomes(self) -> "pandas.DataFrame":
        """Make a row for each response of the runs that logged samples. docs/report.md lists the columns."""
        import pandas

        return pandas.DataFrame(list(outcomes_of(self)), columns=OutcomeRow._fields)


def outcomes_of(runs: Iterable[Run]) -> Iterator[OutcomeRow]:
    for run in {run.run_id: run for run in runs}.values():  # A copied folder is not a second run.
        for result in run.tasks.values():
            yield from _rows(run, result)


def _rows(run: Run, result: Result) -> Iterator[OutcomeRow]:
    intervention = run.intervention.identity if run.intervention else ""
    for sample in result.samples.values():
        for outcome in sample.outcomes:
            yield OutcomeRow(
                model=run.model,
                task=f"{result.task}_{intervention}" if intervention else result.task,
                problem_id=sample.problem_id,
                correct=outcome.correct,
                answer=outcome.answer,
                finish=outcome.finish,
                reason=outcome.reason,
                boxed=outcome.boxed,
                score=None if outcome.score is None else result.metric.in_own_units(outcome.score),
                wording=outcome.wording,
                repeat=outcome.repeat,
                gold=sample.gold,
                subject=sample.subject,
                level=sample.level,
                problem_set=result.experiment.problem_set,
                condition=result.condition.name,
                intervention=intervention,
                run_id=run.run_id,
                tokens=outcome.tokens,
                prompt_tokens=outcome.prompt_tokens,
                failure=outcome.failure,
            )
