"""Compares whole runs with a baseline run, task by task, and finds what differs between them."""

from collections import defaultdict
from dataclasses import dataclass, replace

from . import identity, notes
from .comparisons import Comparison, compare_all
from .errors import ReportError
from .measured import Measured
from .merging import merged
from .pairs import Pairs, best_pairs, pair_runs
from .rankings import Ranking, short_names
from .results import ConditionResult
from .studies import Study

_OFTEN_UNINTENDED = {
    *("chat template", "token budget", "sampling", "stop strings", "task version", "grader", "wordings"),
    *("prompt style", "few-shot examples", "context length", "prompts"),
}
_CHANGING_PROMPTS = {"chat template", "system instruction", "few-shot examples", "wordings", "prompt style"}


@dataclass(frozen=True)
class Disparity:
    """One thing in which a candidate's run differs from the baseline's."""

    name: str
    baseline: str
    candidate: str

    @property
    def may_be_unintended(self) -> bool:
        """Whether it moves scores, and yet is seldom what a user means to compare."""
        return self.name in _OFTEN_UNINTENDED


def compare_runs(
    candidates: list[ConditionResult], baselines: list[ConditionResult], margin: float | None
) -> tuple[list[Ranking], list[notes.Note]]:
    """Make a ranking for each task that both sides ran, with notes on the rest. All comparisons are one family."""
    (candidates, passed_over), (baselines, older) = _newest(candidates), _newest(baselines)
    _refuse_several_baselines(baselines)
    candidates, baselines = _labelled(candidates, baselines)
    paired = {candidate: _pair(candidate, baselines) for candidate in candidates}
    by_baseline = defaultdict[ConditionResult, list[Comparison]](list)
    for comparison in compare_all(list(filter(None, paired.values())), margin):
        by_baseline[comparison.baseline.result].append(comparison)
    alone = [result for result in candidates if not paired[result]]
    if not by_baseline:
        raise ReportError(_why_nothing_pairs(candidates, baselines))
    unused = [result for result in baselines if result not in by_baseline]
    general = notes.rerun_notes(passed_over + older) + notes.about("no_counterpart", alone)
    rankings = [_ranking(baseline, comparisons, margin) for baseline, comparisons in by_baseline.items()]
    return sorted(rankings, key=lambda one: one.studies[0].title), general + notes.about("no_counterpart", unused)


def disparities(comparison: Comparison) -> list[Disparity]:
    """List all that is known to differ between a candidate's run and the baseline's."""
    theirs, ours = (
        dict(identity.setup(side.result.run, side.result.task)) for side in reversed(comparison.pairs.measured)
    )
    found = [
        Disparity(name, theirs.get(name) or "none", ours.get(name) or "none")
        for name in theirs | ours
        if identity.is_told_apart(name, theirs.get(name, ""), ours.get(name, ""))
    ]
    if comparison.prompts_that_differ and not any(one.name in _CHANGING_PROMPTS for one in found):
        found.append(Disparity("prompts", "as logged", f"other for {comparison.prompts_that_differ} documents"))
    return found


def _newest(results: list[ConditionResult]) -> tuple[list[ConditionResult], list[ConditionResult]]:
    """Merge the runs of each task that were set up alike. Also list those that later ones replaced."""
    alike = defaultdict[tuple[object, ...], list[ConditionResult]](list)
    for result in results:
        alike[result.model, result.task_name, identity.setup(result.run, result.task)].append(result)
    wholes = [merged(same) for same in alike.values()]
    used = [result for _, parts in wholes for result in parts]
    return [whole for whole, _ in wholes], [result for result in results if result not in used]


def _refuse_several_baselines(baselines: list[ConditionResult]) -> None:
    by_task: dict[str, ConditionResult] = {}
    for result in baselines:
        if (other := by_task.setdefault(result.task_name, result)) is not result:
            raise ReportError(
                f"The baseline has runs of {result.task_name} with different models or settings. "
                f"Name one results file, such as {other.run.path} or {result.run.path}."
            )


def _labelled(
    candidates: list[ConditionResult], baselines: list[ConditionResult]
) -> tuple[list[ConditionResult], list[ConditionResult]]:
    """Name each run by its model, and by the settings that tell it from other runs of that model on the same task."""
    everyone = candidates + baselines
    short = short_names({result.model for result in everyone})
    setups = {result: dict(identity.setup(result.run, result.task)) for result in everyone}

    def details(result: ConditionResult) -> str:
        rivals = [setups[one] for one in candidates if (one.model, one.task.name) == (result.model, result.task.name)]
        own = setups[result]
        names = [name for name in own if any(rival.get(name) != own[name] for rival in rivals)]
        telling = [own[name] or f"no {name}" for name in names]
        return f" ({', '.join(telling)})" if telling else ""

    def labelled(result: ConditionResult) -> ConditionResult:
        if result in baselines:
            return replace(result, run_label=f"{short[result.model]} (baseline)")
        suffix = details(result)
        return replace(result, model=result.model + suffix, run_label=short[result.model] + suffix, is_candidate=True)

    named = [labelled(result) for result in candidates]
    labels = sorted({result.run_label for result in named})
    for result in named:
        result.colour_rank = labels.index(result.run_label)
    return sorted(named, key=lambda result: result.run_label), [labelled(result) for result in baselines]


def _pair(candidate: ConditionResult, baselines: list[ConditionResult]) -> Pairs | None:
    """Pair with the task of the same name. Failing that, any task with the same documents and condition will do."""
    alike = [one for one in baselines if (one.condition, one.metric) == (candidate.condition, candidate.metric)]
    named = [one for one in alike if one.task_name == candidate.task_name]
    return best_pairs([pair_runs(candidate, baseline) for baseline in named or alike])


def _ranking(baseline: ConditionResult, comparisons: list[Comparison], margin: float | None) -> Ranking:
    unmatched = [notes.AboutComparison("unmatched", c) for c in comparisons if c.ids and any(c.pairs.unmatched)]
    results = [baseline, *(comparison.result for comparison in comparisons)]
    found = [*unmatched, *notes.comparison_notes(comparisons), *notes.result_notes(results)]
    protocol, main = identity.protocol(baseline.run, baseline.task), Measured.of(baseline)
    study = Study(baseline.model, protocol, main, comparisons, [], found, margin, title=baseline.task_name)
    return Ranking((("problems", f"{baseline.task_name}, {main.n} problems"), *protocol), [study])


def _why_nothing_pairs(candidates: list[ConditionResult], baselines: list[ConditionResult]) -> str:
    def listed(results: list[ConditionResult]) -> str:
        return ", ".join(dict.fromkeys(f"{one.task_name} ({one.metric.name},{one.metric.filter})" for one in results))

    if not all(result.task.samples for result in candidates + baselines):
        advice = "Run both again with --log_samples."
    elif {one.task_name for one in candidates} & {one.task_name for one in baselines}:
        advice = "A pair needs the same document and target under the same metric, which --metric can choose."
    else:
        advice = "Run both with the same --tasks."
    return f"Nothing can be paired. The runs have {listed(candidates)}, and the baseline {listed(baselines)}. {advice}"
