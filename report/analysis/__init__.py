"""From runs to numbers and verdicts, computed once. Sentences are in `sections`, and drawing in `charts`."""

from dataclasses import dataclass, field
from pathlib import Path

from lm_eval_mless.records.discovery import find_runs
from lm_eval_mless.records.results import Skipped
from lm_eval_mless.records.run import Run

from .contrasts import CausalTest, Contrast, causal_tests, contrasts_against
from .pooling import Pooled, pool
from .regrade import regraded
from .studies import Ranking, Study, build_rankings
from .summaries import LayerView, summarize


class ReportError(Exception):
    """For the user to mend; shown without a traceback."""


@dataclass(frozen=True)
class Request:
    """The flags of `mless-report` that bear on what it finds or draws."""

    paths: list[Path]
    problem_id: str | None = None
    heads: list[int] | None = None
    regrade: bool = False
    against: str | None = None
    margin: float | None = None
    """In points; by default each run's own."""


@dataclass(frozen=True)
class Analysis:
    request: Request
    runs: list[Run]
    rankings: list[Ranking]
    pooled: list[Pooled]
    contrasts: list[Contrast]
    causal_tests: list[CausalTest]
    views: list[LayerView]
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def studies(self) -> list[Study]:
        return [study for ranking in self.rankings for study in ranking.studies]

    def table_of(self, study: Study) -> int:
        return next(number for number, ranking in enumerate(self.rankings, 1) if study in ranking.studies)

    def views_of(self, study: Study) -> list[LayerView]:
        return [view for view in self.views if view.study is study]


def analyse(request: Request) -> Analysis:
    runs, skipped = find_runs(request.paths)
    if not runs:
        reasons = "".join(f"\n  {file.path}: {file.reason}" for file in skipped)
        raise ReportError(
            f"Found no usable results in {', '.join(map(str, request.paths))}. Expected the results_*.json files "
            f"that lm_eval writes under --output_path for a *_mless task.{reasons}"
        )
    skipped += filter(None, map(_incomplete_responses, runs))
    if request.regrade:
        runs = [regraded(run) for run in runs]
    rankings = build_rankings(runs, request.margin)
    studies = [study for ranking in rankings for study in ranking.studies]
    contrasts = [c for study in studies for c in contrasts_against(study, request.against)] if request.against else []
    views = summarize(studies, request.problem_id, skipped)
    tests = [test for study in studies for test in causal_tests(study)]
    analysis = Analysis(request, runs, rankings, pool(studies), contrasts, tests, views, skipped)
    _refuse_what_is_not_there(analysis)
    return analysis


def _refuse_what_is_not_there(analysis: Analysis) -> None:
    request = analysis.request
    known = dict.fromkeys(problem for run in analysis.runs for task in run.tasks.values() for problem in task.samples)
    if request.problem_id is not None and request.problem_id not in known:
        raise ReportError(
            f"No run has the problem {request.problem_id!r}. Ids look like: {', '.join(list(known)[:3])}."
        )
    most_heads = max((view.heads for view in analysis.views), default=None)
    if request.heads and most_heads and max(request.heads) > most_heads:
        raise ReportError(f"--heads must be from 1 to {most_heads}, not {max(request.heads)}.")
    if request.against and not analysis.contrasts:
        names = dict.fromkeys(c.result.condition.name for study in analysis.studies for c in study.comparisons)
        raise ReportError(
            f"--against needs a model that ran both {request.against!r} and another filler. "
            f"The conditions are: {', '.join(names) or 'the baseline alone'}."
        )


def _incomplete_responses(run: Run) -> Skipped | None:
    if run.record is None:
        return None
    found = sum(len(endings) for (name, _), endings in run.endings.items() if name in run.tasks)
    expected = sum(task.size * task.responses_per_problem for task in run.tasks.values() if task.generation)
    if found >= expected:
        return None
    files = run.record.responses_files()
    reason = f"cut off or corrupt: {found} of {expected} responses, so some cut-off rates are unknown"
    return Skipped(files[0] if len(files) == 1 else run.record.folder, reason)
