"""Runs as a table with a row for each response."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from lm_eval_mless.records.run import Run, TaskResult
from lm_eval_mless.redaction import without_credentials

if TYPE_CHECKING:
    import pandas


class OutcomeRow(NamedTuple):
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

        return pandas.DataFrame(list(outcomes_of(self)), columns=OutcomeRow._fields)


def outcomes_of(runs: Iterable[Run]) -> Iterator[OutcomeRow]:
    for run in {run.run_id: run for run in runs}.values():  # A copied folder is not a second run.
        for task in run.tasks.values():
            yield from _task_outcomes(run, task)


def _task_outcomes(run: Run, task: TaskResult) -> Iterator[OutcomeRow]:
    model, intervention = without_credentials(run.model), run.intervention.identity if run.intervention else ""
    for sample in task.samples.values():
        for number, (outcome, finish) in enumerate(zip(sample.outcomes, run.finishes_of(task, sample), strict=True)):
            yield OutcomeRow(
                model=model,
                task=f"{task.name}_{intervention}" if intervention else task.name,
                problem_id=sample.problem_id,
                correct=outcome.correct,
                answer=outcome.answer,
                finish=finish,
                reason=outcome.reason,
                boxed=outcome.boxed,
                score=sample.scores[task.info.metric.name] if task.info.is_wrapped else float(outcome.correct),
                wording=number // task.repeats,
                repeat=number % task.repeats,
                gold=sample.gold,
                subject=sample.subject,
                level=sample.level,
                problem_set=task.problem_set,
                condition=task.condition.name,
                intervention=intervention,
                run_id=run.run_id,
            )
