"""A paragraph on what was done, ready for a paper."""

from collections.abc import Iterable

from ..analysis import Analysis
from ..analysis.comparisons import Comparison
from ..analysis.studies import Ranking
from .blocks import Block, Passage, Section
from .wording import margin_of, name_of


def section(analysis: Analysis) -> Section:
    blocks: list[Block] = [
        Passage(f"Leaderboard {number}", _paragraph(ranking, analysis))
        for number, ranking in enumerate(analysis.rankings, 1)
    ]
    return Section("methods", "Methods", "Written from these runs' own settings.", blocks)


def _paragraph(ranking: Ranking, analysis: Analysis) -> str:
    facts, studies = dict(ranking.facts), ranking.studies
    task = studies[0].results[0].task
    comparisons = [comparison for study in studies for comparison in study.comparisons]
    versions = _listed(run.versions["lm_eval"] for study in studies for run in study.runs if "lm_eval" in run.versions)
    harness = f"lm-evaluation-harness {versions}".strip()
    settings = [
        facts[name] for name in ("prompt style", "chat template", "system instruction", "few-shot examples", "sampling")
    ]
    budget = f"up to {facts['token budget']}" if facts["token budget"] else ""
    sentences = [
        f"We evaluated {_listed(study.model for study in studies)} on {task.size} problems of {task.problem_set}, "
        f"with {harness} and lm-eval-mless ({'; '.join(filter(None, [*settings, budget]))})."
    ]
    if task.info.is_wrapped:
        sentences.append(f"Prompts and scores were the task's own ({facts['metric']}).")
    else:
        asked = f"{task.info.wordings} wordings of the instruction, drawn for it and the same in every condition"
        sentences.append(f"Each problem was asked in {asked if task.info.wordings > 1 else 'one wording'}.")
        graded = "graded again from the stored responses" if analysis.request.regrade and task.samples else "graded"
        sentences.append(f"Final answers were {graded} by its {facts['grader']}, which builds on Math-Verify.")
    return " ".join([*sentences, *(_statistics(comparisons) if comparisons else [])])


def _statistics(comparisons: list[Comparison]) -> list[str]:
    conditions = _listed(name_of(comparison.result) for comparison in comparisons)
    methods = "; ".join(dict.fromkeys(comparison.difference.method for comparison in comparisons))
    sizes = sorted({comparison.treated.n for comparison in comparisons})
    shared = (
        f"on the {sizes[0]} to {sizes[-1]} problems they shared"
        if len(sizes) > 1
        else f"on the same {sizes[0]} problems"
    )
    sentences = [f"We compared {conditions} with the plain prompt {shared}, with the problem as the unit ({methods})."]
    if primary := _listed(name_of(c.result) for c in comparisons if c.judgement.is_primary):
        sentences.append(f"Where it was declared primary in the run, {primary} was tested alone at 0.05.")
    if any(comparison.judgement.family > 1 for comparison in comparisons):
        sentences.append(f"Each model's {'other ' * bool(primary)}comparisons were corrected by Holm's method.")
    sentences.append("Intervals are two-sided at 95% and uncorrected.")
    if margins := _listed(margin_of(c.judgement) for c in comparisons if c.judgement.margin):
        sentences.append(f"The smallest effect of interest was {margins}.")
    return sentences


def _listed(items: Iterable[str]) -> str:
    *first, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(first)} and {last}" if first else last
