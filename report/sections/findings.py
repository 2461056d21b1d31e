"""What was found, in sentences."""

from collections.abc import Iterator
from functools import partial

from lm_eval_mless.experiment.fillers import FILLERS
from lm_eval_mless.grading import GRADER_VERSION

from ..analysis import Analysis
from ..analysis.comparisons import Comparison
from ..analysis.pooling import Pooled
from ..analysis.results import featured
from ..analysis.studies import Study
from ..charts.accuracy import forest
from ..charts.numbers import amount
from .blocks import Block, Charts, Finding, Section, Statement, Text, model_id
from .wording import name_of, statement

_MOST_STATEMENTS = 8


def section(analysis: Analysis) -> Section:
    blocks: list[Block] = [*_pooled(analysis), *(_of_study(analysis, study) for study in analysis.studies)]
    if any(
        0 < result.task.info.grader_version < GRADER_VERSION for study in analysis.studies for result in study.results
    ):
        blocks.append(Text("These grades are an earlier grader's, which misses unboxed answers. Try --regrade.", True))
    if analysis.skipped:
        blocks.append(Text(f"Files that could not be used: {len(analysis.skipped)}. They are listed at the end.", True))
    if analysis.pooled:
        blocks.append(Charts(partial(forest, analysis.pooled)))
    return Section("summary", "Findings", _terms(analysis), blocks, in_terminal=True)


def leading(study: Study) -> list[Comparison]:
    """The primary comparison, those with a verdict, and each filler at its usual settings, in that order."""
    usual = featured([comparison.result for comparison in study.comparisons])
    chosen = [
        c for c in study.comparisons if c.judgement.is_primary or c.verdict != "inconclusive" or c.result in usual
    ]
    return sorted(
        chosen or study.comparisons[:1], key=lambda c: (not c.judgement.is_primary, c.verdict == "inconclusive")
    )


def _of_study(analysis: Analysis, study: Study) -> Finding:
    chosen = leading(study)[:_MOST_STATEMENTS]
    statements = [statement(comparison.result, comparison.judgement) for comparison in chosen]
    contrasts = [contrast.comparison for contrast in analysis.contrasts if contrast.study is study]
    statements += [statement(c.result, c.judgement, against=c.baseline.result) for c in contrasts[:_MOST_STATEMENTS]]
    if others := len(study.comparisons) - len(chosen):
        statements.append(Statement("", f"The leaderboard has {others} more.", ""))
    if not study.comparisons:
        only = study.measured[0]
        score = f"{amount(only.accuracy.value, study.is_share)} on {only.n} problems {only.result.label}."
        statements.append(Statement("Nothing to compare.", score, "open"))
    return Finding(study.title, statements, model_id(analysis, study))


def _pooled(analysis: Analysis) -> Iterator[Finding]:
    groups: dict[str, list[Pooled]] = {}
    for pooled in analysis.pooled:
        subject = f"These {len(pooled.members)} models, on average, on {len(pooled.ids)} problems of "
        groups.setdefault(subject + pooled.result.task.problem_set, []).append(pooled)
    for subject, group in groups.items():
        ordered = sorted(group, key=lambda pooled: (not pooled.judgement.is_primary, pooled.judgement.is_open))
        yield Finding(subject, [_pooled_statement(pooled) for pooled in ordered[:_MOST_STATEMENTS]])


def _pooled_statement(pooled: Pooled) -> Statement:
    has_one_wording = any(comparison.result.task.info.wordings == 1 for _, comparison in pooled.members)
    return statement(pooled.result, pooled.judgement, has_one_wording=has_one_wording)


def _terms(analysis: Analysis) -> str:
    terms = {}
    for result in (result for study in analysis.studies for result in study.results):
        condition = result.condition
        if condition.kind in FILLERS:
            terms[condition.filler_label.removeprefix("w/ ")] = FILLERS[condition.kind].description
        elif condition.template_name and not result.intervention:
            terms[name_of(result)] = "a prompt template, shown under Provenance"
        if result.intervention:
            terms[result.intervention.title[0].upper() + result.intervention.title[1:]] = (
                result.intervention.description
            )
    defined = "".join(f" {term}: {meaning}." for term, meaning in terms.items())
    return (
        f"Each condition is compared with the plain prompt (w/o) on the same problems. A point is 1% of them.{defined}"
    )
