"""Everything that the outputs show, computed once from the files."""

from dataclasses import dataclass
from pathlib import Path

from lm_eval_mless.records.discovery import find_runs
from lm_eval_mless.records.results import Skipped
from lm_eval_mless.records.run import Run

from .internals import LayerView, summarize
from .studies import Ranking, Study, build_rankings


class ReportError(Exception):
    """For the user to mend; shown without a traceback."""


@dataclass(frozen=True)
class Analysis:
    paths: list[Path]
    rankings: list[Ranking]
    views: list[LayerView]
    skipped: list[Skipped]
    inputs: set[Path]
    """The results files, resolved."""

    @property
    def studies(self) -> list[Study]:
        return [study for ranking in self.rankings for study in ranking.studies]

    def table_of(self, study: Study) -> int:
        return next(number for number, ranking in enumerate(self.rankings, 1) if study in ranking.studies)


def analyse(paths: list[Path], problem_id: str | None = None, heads: list[int] | None = None) -> Analysis:
    runs, skipped = find_runs(paths)
    if not runs:
        reasons = "".join(f"\n  {file.path}: {file.reason}" for file in skipped)
        raise ReportError(
            f"Found no usable results in {', '.join(map(str, paths))}. Expected the results_*.json files that "
            f"lm_eval writes under --output_path for a *_mless task.{reasons}"
        )
    skipped += filter(None, map(_incomplete_responses, runs))
    rankings = build_rankings(runs)
    views = [
        view for ranking in rankings for study in ranking.studies for view in summarize(study, problem_id, skipped)
    ]
    known = dict.fromkeys(problem for run in runs for leaf in run.leaves.values() for problem in leaf.samples)
    if problem_id is not None and problem_id not in known:
        raise ReportError(f"No run has the problem {problem_id!r}. Ids look like: {', '.join(list(known)[:3])}.")
    most_heads = max((view.heads for view in views), default=None)
    if heads and most_heads and max(heads) > most_heads:
        raise ReportError(f"--heads must be from 1 to {most_heads}, not {max(heads)}.")
    return Analysis(paths, rankings, views, skipped, {run.path.resolve() for run in runs})


def _incomplete_responses(run: Run) -> Skipped | None:
    if run.record is None:
        return None
    found = sum(response.task in run.leaves for response in run.record.responses())
    expected = sum(leaf.size * leaf.repeats for leaf in run.leaves.values())
    if found >= expected:
        return None
    files = run.record.responses_files()
    reason = f"cut off or corrupt: {found} of {expected} responses, so some cut-off rates are unknown"
    return Skipped(files[0] if len(files) == 1 else run.record.folder, reason)
