"""Decides what each model of a race is asked, and when. It sees only scores, so a simulation can stand in for models.

All models get the problems in one order, and two are tested at the last look that both have reached. A model is asked
further only while one of its comparisons is open. docs/method.md gives the design.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lm_eval_mless.results.format import Stopping, StopReason
from lm_eval_mless.run.scores import Counts, spread
from lm_eval_mless.statistics.ending import ending, is_precise, problems_that_would_help
from lm_eval_mless.statistics.judgement import Criteria, Judgement, Requirement, compare
from lm_eval_mless.statistics.looks import Look, looks_at
from lm_eval_mless.statistics.paired import PairedScores

_LEAD_BY_LAP = (9, 12, 14, 1000)
"""Only one model is in memory, so one must go ahead of its rivals. By lap, this is the last look that it may take."""
_SUSPICIOUS_P = 0.2


@dataclass(eq=False)
class Course:
    """One task under one condition, on which the models are compared."""

    name: str
    problems: int
    planned: list[Look]
    reachable: int
    """How many of the planned looks the budget pays for."""
    criteria: Criteria
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    """By model, as [problems, wordings]. A reply that never came is NaN."""
    taken: dict[str, int] = field(default_factory=dict)
    """By model, the number of looks that its answers reach."""

    def looks(self, number: int) -> list[Look]:
        return self.planned[: min(number, self.reachable)]

    def counts(self, looks: int) -> Counts:
        return spread(self.looks(looks)[-1].pairs if looks else 0, range(self.problems), self.problems)

    def paired(self, model: str, rival: str, looks: int) -> PairedScores:
        counts = self.counts(looks)
        sides = [own[np.arange(own.shape[1]) < counts[:, None]] for own in (self.scores[model], self.scores[rival])]
        return PairedScores(sides[0], sides[1], np.repeat(np.arange(self.problems), counts), self.is_share)

    @property
    def is_share(self) -> bool:
        return not any(((scores < 0) | (scores > 1)).any() for scores in self.scores.values())

    @property
    def can_be_averaged(self) -> bool:
        return self.is_share and self.criteria.higher_is_better


Division = tuple[Course, ...]
"""Courses that are asked in step and judged as one. Without `--overall`, each division is one course."""


@dataclass(frozen=True)
class Standing:
    """How one comparison stands, at the last look that both models have reached."""

    judgement: Judgement | None = None
    end: StopReason | None = None
    """None while another look is worth its cost."""


@dataclass
class Race:
    """Models that are compared with a baseline, or else each with every other."""

    entrants: list[str]
    """In the order in which they are loaded. A stored baseline is not among them."""
    baseline: str | None = None
    requirement: Requirement | None = None
    precision: float | None = None
    """In points."""
    is_overall: bool = False
    courses: dict[str, Course] = field(default_factory=dict)
    withdrawn: set[str] = field(default_factory=set)
    """The models that have failed."""
    whole_tasks: int = 0
    """The number of further tasks that are asked whole, which take their share of the 5%."""
    lap: int = 0
    """How often each model has had its turn before."""
    _standings: dict[tuple[Division, str, str, int], Standing] = field(default_factory=dict)

    @property
    def pairs_of_models(self) -> int:
        count = len({*self.entrants} - {self.baseline})
        return count if self.baseline is not None else count * (count - 1) // 2

    def turns(self) -> Iterator[str]:
        """Yield each model that is to be loaded next. None comes more than four times."""
        for lap in range(len(_LEAD_BY_LAP)):
            self.lap = lap
            for model in self.entrants:
                is_out = model in self.withdrawn or self.baseline in self.withdrawn
                if not is_out and (self.lap == 0 or self.due(model)):
                    # A reply that failed last time is asked again.
                    self._standings = {key: one for key, one in self._standings.items() if model not in key}
                    yield model

    def due(self, model: str) -> list[Division]:
        """List the divisions in which the model is to take its next look now."""
        return [division for division in self.divisions if self._is_due(model, division)]

    @property
    def divisions(self) -> list[Division]:
        averaged = tuple(course for course in self.courses.values() if self.is_overall and course.can_be_averaged)
        alone = [(course,) for course in self.courses.values() if course not in averaged]
        return [averaged, *alone] if averaged else [*alone]

    def rivals(self, model: str) -> list[str]:
        if self.baseline not in (None, model):
            return [str(self.baseline)]
        return [other for other in self.entrants if other != model and other not in self.withdrawn]

    def take_look(self, model: str, division: Division) -> None:
        """Count the model's answers up to its next look. They must be in the courses' scores."""
        looks = looks_of(model, division) + 1
        for course in division:
            course.taken[model] = min(looks, course.reachable)

    def standing(self, model: str, rival: str, division: Division) -> Standing:
        if model == self.baseline or (self.baseline is None and rival < model):
            model, rival = rival, model
        if not (looks := min(looks_of(model, division), looks_of(rival, division))):
            return Standing()
        if (key := (division, model, rival, looks)) not in self._standings:
            self._standings[key] = self._judged(*key)
        return self._standings[key]

    def stopping(self, model: str, course: Course) -> Stopping:
        """Say how far the model went on a course, and why no further."""
        division = next(division for division in self.divisions if course in division)
        standings = [self.standing(model, rival, division) for rival in self.rivals(model)]
        limit: StopReason = "budget" if course.reachable < len(course.planned) else "exhausted"
        reason: StopReason = next((one.end or limit for one in standings if one.end != "settled"), "settled")
        given_up = (one.judgement for one in standings if one.end == "gave_up" and one.judgement)
        return Stopping(
            looks=course.looks(course.taken[model]),
            reason=reason,
            most_pairs=course.planned[course.reachable - 1].pairs,
            family=self.family(len(self.courses)),
            precision=self.precision,
            problems_needed=problems_that_would_help(next(given_up), 1, self.precision)
            if reason == "gave_up"
            else None,
        )

    def overall_looks(self, model: str, course: Course) -> list[Look]:
        """Give the looks that the model has reached for the mean over the tasks, if the course is a part of that."""
        if not (self.is_overall and course.can_be_averaged):
            return []
        return self._planned(self.divisions[0])[: looks_of(model, self.divisions[0])]

    def family(self, courses: int) -> int:
        """Count the comparisons that share the 5%. A ranking has its own for each task."""
        return self.pairs_of_models * (1 if self.baseline is None else courses + self.whole_tasks)

    def _is_due(self, model: str, division: Division) -> bool:
        own = looks_of(model, division)
        if own == max(course.reachable for course in division):
            return False
        for rival in self.rivals(model):
            comes_again = rival in self.entrants and (
                self.lap < len(_LEAD_BY_LAP) - 1 or self.entrants.index(rival) > self.entrants.index(model)
            )
            may_go_on = own < looks_of(rival, division) or (comes_again and own < _LEAD_BY_LAP[self.lap])
            if may_go_on and self.standing(model, rival, division).end is None:
                return True
        return False

    def _planned(self, division: Division) -> list[Look]:
        """Give a division's looks. Those of a mean add up its courses', to which an ended task adds no more."""
        if not (self.is_overall and division[0].can_be_averaged):
            return division[0].planned
        rounds = range(1, 1 + max(len(course.planned) for course in division))
        sizes = [sum(course.planned[:looks][-1].pairs for course in division) for looks in rounds]
        return looks_at(sizes, self.pairs_of_models)

    def _judged(self, division: Division, model: str, rival: str, looks: int) -> Standing:
        parts = [course.paired(model, rival, looks) for course in division]
        if not all(part.is_whole.any() for part in parts):
            return Standing(end="exhausted")
        planned = self._planned(division)
        scores = parts[0] if len(parts) == 1 else PairedScores.mean_over_tasks(parts)
        (judgement,) = compare([(scores, replace(division[0].criteria, looks=planned[:looks]))])
        end = self._ending(judgement, planned)
        if self.requirement and len(division) > 1:
            criteria = [replace(course.criteria, looks=course.looks(looks)) for course in division]
            tasks = compare(list(zip(parts, criteria, strict=True)))
            if any(task.may_not_be_averaged_away for task in tasks):
                return Standing(judgement, "settled")
            in_doubt = (
                looks < one.reachable and _seems_to_lose(task) for one, task in zip(division, tasks, strict=True)
            )
            if judgement.shows(self.requirement) and any(in_doubt):
                return Standing(judgement)  # To stop now would pass a loss that one more look might show.
        return Standing(judgement, end)

    def _ending(self, judgement: Judgement, planned: Sequence[Look]) -> StopReason | None:
        if self.requirement == "no_worse" and (not self.precision or is_precise(judgement, self.precision)):
            if judgement.shows("no_worse"):
                return "settled"
            if judgement.verdict == "hurts" and abs(judgement.difference.value) < judgement.margin:
                return None  # The loss is real, but may yet be shown to lie within the margin.
        return ending(judgement, planned, 1, self.precision)


def looks_of(model: str, division: Division) -> int:
    return max(course.taken.get(model, 0) for course in division)


def _seems_to_lose(task: Judgement) -> bool:
    return task.difference.value < -task.margin and task.difference.p_value < _SUSPICIOUS_P
