"""Reduces a study's recordings, one at a time, to what the attention and mechanism sections show."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from lm_eval_mless.records.folder import UnreadableRecording
from lm_eval_mless.records.recording import Recording
from lm_eval_mless.records.results import Skipped
from lm_eval_mless.statistics import fixed as statistics

from .parallel import forked_map
from .results import ConditionResult, featured
from .studies import Study

MEASURES = (
    *("filler_share", "uniform_share", "scale", "change_explained"),
    *("relative_sparsity", "l1_ratio", "l2_ratio", "gini", "baseline_gini"),
)
_MEAN_CURVE_POSITIONS = 1024
_ROOM_BEFORE_THE_FILLER = 512
_NAMED_FAILURES = 20


class MeanCurve:
    """The mean of [heads, positions] curves of different lengths."""

    def __init__(self) -> None:
        self.sums = np.zeros((3, 0, _MEAN_CURVE_POSITIONS))
        """Counts, sums and sums of squares."""
        self.origin = 0

    def add(self, curve: np.ndarray, origin: int | None) -> None:
        """With an `origin`, curves line up at that position, and the first token, a sink, is left out."""
        start = 0
        if origin is not None:
            self.origin, first = _ROOM_BEFORE_THE_FILLER, max(1, origin - _ROOM_BEFORE_THE_FILLER)
            curve, start = curve[:, first:], first + self.origin - origin
        curve = curve[:, : _MEAN_CURVE_POSITIONS - start].astype(float)
        if not self.sums.size:
            self.sums = np.zeros((3, len(curve), _MEAN_CURVE_POSITIONS))
        known = np.isfinite(curve)
        curve[~known] = 0
        for total, term in zip(self.sums, (known, curve, curve**2), strict=True):
            total[:, start : start + curve.shape[1]] += term

    def band(self, head: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Positions, the mean and half its interval, as far as at least half the prompts reach."""
        reached = np.flatnonzero(self.sums[0, head] >= self.sums[0, head].max() / 2)
        places = np.arange(reached[0], reached[-1] + 1)
        count, total, squares = self.sums[:, head, places]
        count = np.where(count > 0, count, np.nan)
        mean = total / count
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = np.maximum(0, squares - count * mean**2) / (count - 1)
            return places - self.origin, mean, statistics.t_quantile(count) * np.sqrt(variance / count)


def aligned_curve(recording: Recording) -> np.ndarray:
    """`received` at the baseline's positions, without the filler."""
    kept = recording.aligned >= 0
    curve = np.full((len(recording.received), max(recording.aligned.max() + 1, 1)), np.nan, np.float32)
    curve[:, recording.aligned[kept]] = recording.received[:, kept]
    return curve


@dataclass
class Summary:
    """One result's recordings of one layer."""

    result: ConditionResult
    example: Recording | None = None
    aligned: MeanCurve = field(default_factory=MeanCurve)
    full: MeanCurve = field(default_factory=MeanCurve)
    series: defaultdict[str, list[np.ndarray | float]] = field(default_factory=lambda: defaultdict(list))
    """By name, a value for each problem."""

    def add(self, seen: Recording) -> None:
        values = _measures(seen)
        if seen.untrained:
            control = _measures(seen.untrained)
            values |= {f"untrained_{name}": value for name, value in control.items()}
            values |= {f"excess_{name}": values[name] - control[name] for name in MEASURES}
        for name, value in (values | {"filler_tokens": len(seen.filler), "filler_start": seen.filler.start}).items():
            self.series[name].append(value)

    def add_curves(self, seen: Recording, baseline: Recording | None, origin: int | None) -> None:
        curve = aligned_curve(seen)
        self.aligned.add(curve, origin)
        self.full.add(seen.received, origin)
        if baseline is not None:
            # Without the first token, whose share can dwarf all others.
            end = min(curve.shape[1], baseline.received.shape[1])
            self.series["head_change"].append(np.nansum(np.abs(curve[:, 1:end] - baseline.received[:, 1:end]), 1) / end)

    @property
    def has_control(self) -> bool:
        return bool(self.series["untrained_scale"])

    @property
    def n(self) -> int:
        return len(self.series["filler_tokens"])

    def mean(self, name: str) -> statistics.Estimate:
        return statistics.mean_interval(np.array(self.series[name]))

    def means(self, name: str) -> list[statistics.Estimate]:
        """For a value with one element per head or per bin."""
        return [statistics.mean_interval(column) for column in np.array(self.series[name]).T]


def _measures(seen: Recording) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        return {
            name: getattr(seen, name) for name in (*MEASURES[4:], "uniform_share", "histogram", "baseline_histogram")
        } | {
            "filler_share": seen.filler_share.mean(),
            "scale": seen.scale.mean(),
            "change_explained": 1 - seen.residual.sum() / seen.change.sum(),
            "head_filler_share": seen.filler_share,
            "head_scale": seen.scale,
            "head_change_explained": 1 - seen.residual / seen.change,
            "sparsity_ratio": seen.relative_sparsity / 0.5,
            "gini_ratio": np.divide(seen.gini, seen.baseline_gini),
        }


@dataclass(frozen=True)
class LayerView:
    study: Study
    layer: int
    problem_id: str | None
    """Of the examples; None if the problem that was asked for is not recorded here."""
    baseline: Summary | None
    treated: list[Summary]

    @property
    def title(self) -> str:
        return f"{self.study.title} Layer {self.layer}"

    @property
    def heads(self) -> int:
        return int(np.size(self.treated[0].series["head_scale"][0]))

    @property
    def featured(self) -> list[Summary]:
        chosen = featured([summary.result for summary in self.treated])
        return [summary for summary in self.treated if summary.result in chosen]

    @property
    def fillers(self) -> list[Summary]:
        return [summary for summary in self.featured if not summary.result.intervention]

    def of_kind(self, kind: str) -> Summary | None:
        return next((summary for summary in self.fillers if summary.result.condition.kind == kind), None)


def summarize(studies: list[Study], problem_id: str | None, skipped: list[Skipped]) -> list[LayerView]:
    runs = [run for study in studies for run in study.runs]
    results = [result for study in studies for result in study.results]
    shared = [*studies, *results, *runs, *(task for run in runs for task in run.tasks.values())]
    summarized = forked_map(partial(_summarize_study, problem_id=problem_id), studies, shared)
    skipped += [failure for _, failures in summarized for failure in failures]
    return [view for views, _ in summarized for view in views]


def _summarize_study(study: Study, problem_id: str | None) -> tuple[list[LayerView], list[Skipped]]:
    layers = sorted({layer for run in study.runs if run.record for layer in run.record.manifest.layers})
    failures: dict[Skipped, None] = {}
    views = [_summarize_layer(study, layer, problem_id, failures) for layer in layers]
    skipped = list(failures)[:_NAMED_FAILURES]
    if others := list(failures)[_NAMED_FAILURES:]:
        skipped.append(Skipped(others[0].path.parent, f"{len(others)} more recordings are missing or corrupt"))
    return [view for view in views if view.treated], skipped


def _summarize_layer(study: Study, layer: int, problem_id: str | None, failures: dict[Skipped, None]) -> LayerView:
    heads: dict[int, int] = {}

    def is_recorded(result: ConditionResult) -> bool:
        return any(load(result, problem) for problem in result.task.samples)

    def load(result: ConditionResult, problem: str) -> Recording | None:
        record = result.run.record
        if not record or layer not in record.manifest.layers or problem not in result.task.samples:
            return None
        try:
            seen = result.run.attention(result.task.name, problem, layer)
        except UnreadableRecording as error:
            failures[Skipped(error.path, error.reason)] = None
            return None
        if heads.setdefault(layer, len(seen.scale)) != len(seen.scale):
            failures[Skipped(record.folder, "its recordings do not all have one number of heads")] = None
            return None
        return seen

    treated = [Summary(result) for result in study.results if not result.is_baseline and is_recorded(result)]
    # Only the first filler's mean curves are drawn.
    lead = next(iter(featured([summary.result for summary in treated if not summary.result.intervention])), None)
    baseline = _own_baseline(lead) if lead else None
    problems = dict.fromkeys(problem for summary in treated for problem in summary.result.task.samples)
    shown = None
    for problem in problems:
        reference = load(baseline.result, problem) if baseline else None
        loaded = [(summary, load(summary.result, problem)) for summary in treated]
        origin, has_lead = None, False
        for summary, recording in loaded:
            if recording:
                summary.add(recording)
            if recording and summary.result is lead:
                # Wordings differ in length, so that the same position is not the same place.
                place = recording.filler.start if recording.filler else recording.question.start
                origin, has_lead = place if summary.result.task.info.wordings > 1 else None, True
                summary.add_curves(recording, reference, origin)
        if baseline and reference and has_lead:
            baseline.add(reference)
            baseline.add_curves(reference, None, origin)
            if shown is None and problem_id in (None, problem):
                shown, baseline.example = problem, reference
                for summary, recording in loaded:
                    summary.example = recording
    return LayerView(study, layer, shown, baseline if baseline and baseline.n else None, treated)


def _own_baseline(result: ConditionResult) -> Summary | None:
    """From the filler's own run, which is sure to have been probed alike."""
    task = next(iter(result.task.samples.values())).baseline_task
    return Summary(ConditionResult(result.run, result.run.tasks[task])) if task in result.run.tasks else None
