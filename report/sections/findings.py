"""What was found, in sentences."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from lm_eval_mless.experiment.fillers import FILLERS
from lm_eval_mless.grading import GRADER_VERSION

from ..analysis import Analysis
from ..analysis.candidates import Disparity, disparities
from ..analysis.comparisons import Comparison
from ..analysis.pooling import Pooled
from ..analysis.results import featured
from ..analysis.studies import Study
from ..charts.accuracy import forest
from ..charts.numbers import amount, change
from .blocks import Block, Charts, Finding, Section, Statement, Text, model_id
from .notes import note_text
from .wording import changes_made_by, comparison_statement, evidence, name_of, statement

_MOST_STATEMENTS = 8
_HOW_TO_COMPARE = (
    "To test one run against another, whatever differs between them, use mless-report NEW --baseline OLD on runs with "
    "--log_samples. To test a change to the prompt, run the task through any_mless."
)


def section(analysis: Analysis) -> Section:
    blocks: list[Block] = [*_what_differs(analysis), *_pooled(analysis), *_neighbours(analysis)]
    ranked = {ranking.studies[0] for ranking in analysis.rankings} & {one.study for one in analysis.neighbours}
    in_a_ranking = [study for ranking in analysis.rankings if ranking.studies[0] in ranked for study in ranking.studies]
    blocks += (
        _of_study(analysis, study) for study in analysis.studies if study.comparisons or study not in in_a_ranking
    )
    blocks += (Text(note_text(note), True) for note in analysis.general_notes)
    tasks = [result.task for study in analysis.studies for result in study.results]
    if any(task.is_stock for task in tasks) and not analysis.request.baseline:
        blocks.append(Text(_HOW_TO_COMPARE, True))
    if any(task.info.grader_version < GRADER_VERSION and not task.info.is_wrapped for task in tasks):
        blocks.append(Text("These grades are an earlier grader's, which makes more errors. Try --regrade.", True))
    if analysis.skipped:
        blocks.append(Text(f"Files that could not be used: {len(analysis.skipped)}. They are listed at the end.", True))
    if analysis.pooled:
        blocks.append(Charts(partial(forest, analysis.pooled)))
    return Section("summary", "Findings", _terms(analysis), blocks, in_terminal=True)


def leading(study: Study) -> list[Comparison]:
    """Choose the primary comparison, those with a verdict, and each filler at its usual settings, in that order."""
    usual = featured([comparison.result for comparison in study.comparisons])
    chosen = [
        c for c in study.comparisons if c.judgement.is_primary or c.verdict != "inconclusive" or c.result in usual
    ]
    return sorted(
        chosen or study.comparisons[:1], key=lambda c: (not c.judgement.is_primary, c.verdict == "inconclusive")
    )


def _what_differs(analysis: Analysis) -> Iterator[Block]:
    """Say what differs between each candidate and the baseline, and warn of what may not have been meant."""
    by_run = defaultdict[str, list[Comparison]](list)
    for comparison in analysis.comparisons if analysis.request.baseline else ():
        by_run[comparison.result.label].append(comparison)
    for label, comparisons in by_run.items():
        tasks = defaultdict[Disparity, list[str]](list)
        for comparison in comparisons:
            for disparity in disparities(comparison):
                tasks[disparity].append(comparison.result.task_name)
        statements = [_disparity(one, names if len(names) < len(comparisons) else []) for one, names in tasks.items()]
        nothing = Statement("Nothing that the results record.", "The weights or the machine may still differ.", "open")
        yield Finding(f"What differs between the baseline and {label}", statements or [nothing])


def _disparity(disparity: Disparity, tasks: list[str]) -> Statement:
    where = f", in {', '.join(tasks)}" if tasks else ""
    values = f"From {disparity.baseline} to {disparity.candidate}{where}."
    if disparity.may_be_unintended:
        return Statement(
            f"Warning: {disparity.name}.", f"{values} Unless you meant that, it confounds the result.", "hurts"
        )
    return Statement(f"{disparity.name[0].upper()}{disparity.name[1:]}.", values, "")


def _of_study(analysis: Analysis, study: Study) -> Finding:
    chosen = leading(study)[:_MOST_STATEMENTS]
    statements = [comparison_statement(comparison) for comparison in chosen]
    contrasts = [contrast.comparison for contrast in analysis.contrasts if contrast.study is study]
    statements += map(comparison_statement, contrasts[:_MOST_STATEMENTS])
    if others := len(study.comparisons) - len(chosen):
        statements.append(Statement("", f"The leaderboard has {others} more.", ""))
    if study.contenders:
        chosen_from = f"{name_of(study.contenders[0])} was the best of {len(study.contenders)} on other problems."
        statements.append(Statement("", f"{chosen_from} Only its gain is a finding; the ranking is not.", ""))
    if not study.comparisons:
        only = study.measured[0]
        asked = f"of {study.problem_set}" if only.result.task.is_stock else only.result.label
        score = f"{amount(only.accuracy.value, study.is_share)} on {only.n} problems {asked}."
        statements.append(Statement("Nothing to compare.", score, "open"))
    return Finding(study.title, statements, model_id(analysis, study))


def _neighbours(analysis: Analysis) -> Iterator[Finding]:
    """Say which neighbours are apart, where the models are all that a leaderboard compares."""
    for number, ranking in enumerate(analysis.rankings, 1):
        titles = {study.baseline.result: study.title for study in ranking.studies if study.baseline}
        statements = []
        for comparison in (one.comparison for one in analysis.neighbours if one.study in ranking.studies):
            upper, lower, judgement = (
                titles[comparison.result],
                titles[comparison.baseline.result],
                comparison.judgement,
            )
            ahead, behind = (lower, upper) if judgement.verdict == "hurts" else (upper, lower)
            is_apart = judgement.verdict != "inconclusive"
            conclusion = (
                f"{ahead} is ahead of {behind}." if is_apart else f"{upper} and {lower} are not shown to differ."
            )
            statements.append(Statement(conclusion, evidence(judgement), "helps" if is_apart else "open"))
        if statements and not all(study.comparisons for study in ranking.studies):
            yield Finding(f"Leaderboard {number}, {ranking.studies[0].problem_set}", statements)


def _pooled(analysis: Analysis) -> Iterator[Finding]:
    groups: dict[str, list[Pooled]] = {}
    for pooled in analysis.pooled:
        subject = f"These {len(pooled.members)} models, on average, on {pooled.judgement.n} problems of "
        groups.setdefault(subject + pooled.result.task.problem_set, []).append(pooled)
    for subject, group in groups.items():
        ordered = sorted(group, key=lambda one: (not one.judgement.is_primary, one.judgement.is_open))
        yield Finding(subject, [_pooled_statement(pooled) for pooled in ordered[:_MOST_STATEMENTS]])


def _pooled_statement(pooled: Pooled) -> Statement:
    name, is_share = name_of(pooled.result), pooled.judgement.margin is not None
    if not pooled.models_disagree:
        return statement(name, pooled.judgement, any(c.result.has_one_wording for _, c in pooled.members))
    effects = sorted(
        zip((one.value for one in pooled.effects), (study.title for study, _ in pooled.members), strict=True)
    )
    each = ", ".join(f"{change(value, is_share)} for {title}" for value, title in effects)
    mean = change(pooled.judgement.difference.value, is_share)
    return Statement(f"{name}: the models disagree.", f"{each}. Their mean, {mean}, speaks for none of them.", "open")


def _terms(analysis: Analysis) -> str:
    if not analysis.has_conditions:
        return "Runs are compared on the documents that both have. A point is 1% of them."
    terms = {}
    for result in (result for study in analysis.studies for result in study.results + study.contenders):
        condition, applied = result.condition, result.intervention
        if condition.kind in FILLERS:
            terms[condition.filler_label.removeprefix("w/ ")] = FILLERS[condition.kind].description
        elif condition.template_name and not applied:
            terms[name_of(result)] = changes_made_by(condition)
        if applied:
            terms[applied.title[0].upper() + applied.title[1:]] = applied.description
    defined = "".join(f" {term}: {meaning}." for term, meaning in terms.items())
    return (
        f"Each condition is compared with the plain prompt (w/o) on the same problems. A point is 1% of them.{defined}"
    )
