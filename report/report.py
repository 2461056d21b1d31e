"""A report is findings as they are to be shown: what leads, and which attention is drawn."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lm_eval_mless.comparing.causes import Part, split
from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.findings import Findings
from lm_eval_mless.comparing.mechanism import LayerView, summarize
from lm_eval_mless.comparing.pooling import Pooled
from lm_eval_mless.comparing.study import Study
from lm_eval_mless.results.run import Result


@dataclass(frozen=True)
class Headline:
    """The most important comparison, with the same condition on any other models."""

    members: list[tuple[Study, Comparison]]
    """The most important first."""
    pooled: Pooled | None

    @property
    def study(self) -> Study:
        return self.members[0][0]

    @property
    def comparison(self) -> Comparison:
        return self.members[0][1]

    @property
    def models_disagree(self) -> bool:
        verdicts = {comparison.verdict for _, comparison in self.members}
        return {"helps", "hurts"} <= verdicts or bool(self.pooled and self.pooled.models_disagree)

    @property
    def mean(self) -> Pooled | None:
        """The mean over models, if that speaks for all of them and says no less than they do one by one."""
        if not self.pooled or self.models_disagree or len(self.pooled.members) < len(self.members):
            return None
        verdicts = {comparison.verdict for _, comparison in self.members} - {"inconclusive"}
        return self.pooled if verdicts <= {self.pooled.judgement.verdict} else None


def choose_headline(studies: list[Study], pooled: list[Pooled], is_of_runs: bool) -> Headline | None:
    """Choose the headline, or None if nothing was compared."""
    ranked = sorted(((s, c) for s in studies for c in s.comparisons), key=lambda member: member[1].importance)
    if not ranked:
        return None
    lead = ranked[0][1]
    if (
        lead.verdict == "inconclusive" and not lead.judgement.criteria.is_primary
    ):  # Several models may show what none does alone.
        means = (one for one in pooled if one.judgement.verdict != "inconclusive" or one.models_disagree)
        lead = next((min((c for _, c in one.members), key=lambda c: c.importance) for one in means), lead)
    ranked.sort(key=lambda member: member[1] is not lead)
    by_model: dict[str, tuple[Study, Comparison]] = {}
    for study, comparison in ranked[:1] if is_of_runs else ranked:
        result = comparison.result
        if (result.task_name, result.problem_set_name) == (lead.result.task_name, lead.result.problem_set_name):
            by_model.setdefault(study.model, (study, comparison))
    members = list(by_model.values())
    return Headline(members, next((one for one in pooled if all(m in members for m in one.members)), None))


@dataclass
class Report:
    """Its options are flags of `mless-report`. A ValueError says which names something that is not there."""

    findings: Findings
    problem_id: str | None = None
    heads: list[int] | None = None
    explore: Sequence[str] = ()
    """The ids of the problems that the explorer must hold, or `all`."""
    shows_attention: bool = True
    views: list[LayerView] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        findings = self.findings
        if self.shows_attention and not findings.is_of_runs:
            leading = [comparison for _, comparison in self.headline.members] if self.headline else []
            self.views = summarize(self.studies, leading, self.problem_id, findings.skipped)
        known = dict.fromkeys(key for run in findings.runs for result in run.tasks.values() for key in result.samples)
        for problem in (self.problem_id, *self.explore):
            if problem not in (None, "all", *known):
                raise ValueError(f"No run has the problem {problem!r}. Ids look like: {', '.join(list(known)[:3])}.")
        most_heads = max((view.heads for view in self.views), default=None)
        if self.heads and most_heads and max(self.heads) > most_heads:
            raise ValueError(f"--heads must be from 1 to {most_heads}, not {max(self.heads)}.")

    @cached_property
    def studies(self) -> list[Study]:
        """The studies of the tasks themselves. A mean over tasks has no responses or runs of its own to show."""
        return [study for study in self.findings.studies if not study.first.averaged_tasks]

    @cached_property
    def causes(self) -> dict[Comparison, list[Part]]:
        return {comparison: split(comparison) for comparison in self.findings.comparisons}

    @property
    def has_conditions(self) -> bool:
        """Whether it is about changes to one model's prompts or activations, and not only about whole runs."""
        results = (result for study in self.findings.studies for result in study.results)
        return not self.findings.is_of_runs and any(not result.is_baseline for result in results)

    @cached_property
    def headline(self) -> Headline | None:
        return choose_headline(self.studies, self.findings.pooled, self.findings.is_of_runs)

    @property
    def by_importance(self) -> list[Study]:
        """The studies: the headline's first, and then each by its most important comparison."""

        def importance(study: Study) -> tuple[object, ...]:
            is_first = bool(self.headline and study is self.headline.study)
            return not is_first, not study.comparisons, [one.importance for one in study.by_importance[:1]]

        return sorted(self.studies, key=importance)

    def heading(self, study: Study) -> str:
        """Give a study's title, with its problem set where the report has several."""
        task, studies = study.first.problem_set_name, self.findings.studies
        if self.findings.is_of_runs or all(one.first.problem_set_name == task for one in studies):
            return study.title
        namesakes = [one for one in studies if (one.model, one.first.problem_set_name) == (study.model, task)]
        return f"{study.title if len(namesakes) > 1 else title_in_its_table(study)} on {task}"

    def short_name(self, result: Result) -> str:
        """Name a candidate. Versions of the baseline are named by what they add to its name, as in `Q4_K_M`."""
        return self._versions.get(result.name, result.name)

    @cached_property
    def _versions(self) -> dict[str, str]:
        comparisons = self.findings.comparisons if self.findings.is_of_runs else []
        versions = {}
        for comparison in comparisons:
            baseline = re.escape(comparison.other.name.removesuffix(" (baseline)"))
            if not (found := re.fullmatch(rf"{baseline}(?:[-_.@](.{{2,}})| \((.+)\))", comparison.result.name)):
                return {}
            versions[comparison.result.name] = found[1] or found[2]
        return versions if 1 < len(versions) == len(set(versions.values())) else {}

    def name_of(self, comparison: Comparison) -> str:
        """Name a comparison by its candidate, with its model or task where the report has several."""
        name = self.short_name(comparison.result)
        if len(self.studies) == 1:
            return name
        study = self.findings.study_of(comparison.result)
        return f"{name} {'on' if self.findings.is_of_runs else 'for'} {self.heading(study)}"

    def views_of(self, study: Study) -> list[LayerView]:
        return [view for view in self.views if view.study is study]


def title_in_its_table(study: Study) -> str:
    """Give a study's title without the number of its table, for where only that table's studies are named."""
    return re.sub(r" \(table \d+\)$", "", study.title)


def in_shown_order(comparisons: list[Comparison]) -> list[Comparison]:
    """Put whole runs in order, the best first. Conditions keep their own order, which is that of a sweep."""
    if not any(comparison.result.is_whole_run for comparison in comparisons):
        return comparisons
    return sorted(
        comparisons, key=lambda one: one.difference.value, reverse=comparisons[0].result.metric.higher_is_better
    )
