"""What `mless-run` prints: its plan and each round. Users' and models' text is never read as markup."""

import json
from typing import Any, TextIO

import numpy as np
import rich.console
import rich.table
import rich.text
from tqdm import tqdm

from lm_eval_mless.common.text import printable
from lm_eval_mless.experiment import names
from lm_eval_mless.harness.backends.requests import TrialRequest
from lm_eval_mless.report.charts.numbers import change, interval
from lm_eval_mless.run.asking import Asker
from lm_eval_mless.run.plan import RunPlan
from lm_eval_mless.run.race import Division, Race
from lm_eval_mless.run.rounds import Match
from lm_eval_mless.run.tokens import CHARACTERS_IN_A_TOKEN, TokenCost, token_cost
from lm_eval_mless.statistics.fixed import Difference, fewest_problems_for_a_bound
from lm_eval_mless.statistics.judgement import Judgement

SECOND_CHANCE = (
    "This is a new experiment, whose verdict is not independent of an earlier mless-run in this folder: it may use the "
    "same answers, with other conditions, problems or looks. It is a second chance of a false verdict, so the two "
    "together risk more than 5%. Report both."
)
_HALF_BAR = 15
_BAR_REACH = 7.5
"""The bars span this many margins on either side of zero, so that they visibly narrow from round to round."""


class Display:
    """Prints a table after each round on a terminal, and otherwise a line."""

    def __init__(self, file: TextIO) -> None:
        self.file, self.console = file, rich.console.Console(file=file)
        self.is_terminal = self.console.is_terminal
        self.is_shown = True
        """False in all processes but the first."""
        self._names: dict[str, str] = {}
        self._round = 0

    def say(self, text: str = "") -> None:
        if self.is_shown:
            print(printable(text), file=self.file, flush=True)

    def plan(self, asker: Asker, plan: RunPlan, shows_prompts: bool) -> None:
        """Say what is about to be asked and what it may cost. A dry run also shows each condition's first prompt."""
        self._names, self._round = _names_of(asker), 0
        if shows_prompts:
            self._first_prompts(asker)
        matches, experiment = plan.matches(), asker.evaluation.experiment
        tested = ", ".join(self._names[name] for name in plan.wordings)
        wordings = f"up to {experiment.wordings} wordings" if experiment.wordings > 1 else "one wording"
        self.say(
            f"{'Choosing the best of' if plan.contest else 'Testing'} {tested} against the plain prompt, on "
            f"{plan.problems:,} problems of {_problem_set(asker)} in {wordings}."
        )
        likely, large = (plan.likely_cost(matches, effect) for effect in (0, 2 * plan.margin))
        most = plan.greatest_cost(matches)
        fewer = f"about {likely:,} if there is no effect, and {large:,} for one of {200 * plan.margin:g} points"
        likely_cost = fewer if min(likely, large) < 0.9 * most else "all of them"
        self.say(f"This takes at most {most:,} generations, and likely {likely_cost}.")
        self.say(_in_tokens(token_cost(asker), likely, most))
        retested = [self._names[match.condition] for match in matches if match.is_second_chance]
        if retested and not plan.contest:  # A contest's winner is not known yet, so its caution comes with the result.
            self.say(f"Caution for {', '.join(retested)}: {SECOND_CHANCE}")
        if len(matches[0].problems) < (fewest := fewest_problems_for_a_bound(plan.margin)):
            self.say(
                f"It can find an effect, but showing that one is under {100 * plan.margin:g} points takes {fewest} "
                f"problems, and it tests on {len(matches[0].problems)}. A larger `margin` needs fewer."
            )

    def _first_prompts(self, asker: Asker) -> None:
        (number, index), names = asker.problems[0], _names_of(asker)
        for key, tasks in asker.tasks.items():
            for request in tasks[number].requests[index][:1]:
                gold = tasks[number].source.gold(index)
                self.say(f"--- {names[key]}, problem {request.trial.problem_id}, whose right answer is {gold} ---")
                self.say(f"{_as_sent(request)}\n")

    def race_plan(self, race: Race, askers: list[Asker], shows_prompts: bool) -> None:
        """Say which models are about to be compared, and the most that each may be asked."""
        if shows_prompts:
            for asker in askers:
                self._first_prompts(asker)
        candidates = ", ".join(name for name in race.entrants if name != race.baseline) or "the model"
        subject = f"Ranking {candidates}" if race.baseline is None else f"Testing {candidates} against {race.baseline}"
        for course in race.courses.values():
            most = course.planned[course.reachable - 1].pairs
            self.say(
                f"{subject} on {course.problems:,} problems of {course.name}, with at most {most:,} answers a model."
            )

    def standings(self, race: Race, model: str, division: Division) -> None:
        """Show how a model's comparisons stand after one of its looks."""
        answers = sum(course.planned[course.taken[model] - 1].pairs for course in division)
        standings = [race.standing(model, rival, division) for rival in race.rivals(model)]
        state = f"{sum(one.end is None for one in standings)} of its {len(standings)} comparisons open"
        if race.baseline not in (None, model) and (judgement := standings[0].judgement):
            state = f"{_estimate(judgement)}, {_state(standings[0].end)}"
        tasks = division[0].name if len(division) == 1 else f"{len(division)} tasks"
        self.say(f"{model or 'The model'} after {answers:,} answers on {tasks}: {state}.")

    def silenced(self) -> "Display":
        silent = Display(self.file)
        silent.is_shown = False
        return silent

    def round_of_contest(self, plan: RunPlan, spent: int, most: int, seconds: float) -> None:
        assert plan.contest
        left = ", ".join(self._names[name] for name in plan.contest.remaining)
        state = (
            f"{left} go on" if len(plan.contest.remaining) > 1 else f"the winner is {left}, to be tested on the rest"
        )
        self.say(f"{self._heading(spent, most, seconds)}: {state}.")

    def round(self, matches: list[Match], spent: int, most: int, seconds: float) -> None:
        """Show each condition's interval after a round."""
        heading = self._heading(spent, most, seconds)
        rows = []
        for match in matches:
            text = bar = ""
            if judgement := match.judgement:
                text = _estimate(judgement)
                bar = _bar(judgement.difference, judgement.margin) if judgement.margin and judgement.is_share else ""
            rows.append([self._names[match.condition], text, bar, _state(match.end)])
        if not self.is_terminal:
            self.say(f"{heading}: {'; '.join(f'{name} {text}, {state}' for name, text, _, state in rows)}.")
        elif self.is_shown:
            table = rich.table.Table.grid(padding=(0, 2))
            for row in rows:
                table.add_row("", *(rich.text.Text(cell, "" if row[3] == "open" else "dim") for cell in row))
            self.console.print(rich.text.Text(heading, "bold"), table)

    def _heading(self, spent: int, most: int, seconds: float) -> str:
        self._round += 1
        estimate = f"the rest may take up to {tqdm.format_interval(seconds)}"
        remaining = f" of at most {most:,} ({estimate})" if most > spent else ""
        return f"Round {self._round}, {spent:,} generations{remaining}"


def _estimate(judgement: Judgement) -> str:
    found, is_share = judgement.difference, judgement.is_share
    return f"{change(found.value, is_share)} ({interval(found, is_share)})"


def _state(end: str | None) -> str:
    return {None: "open", "settled": "settled", "gave_up": "gave up"}.get(end, "stopped")


def _in_tokens(cost: TokenCost, likely: int, most: int) -> str:
    """Say what the likely and the greatest number of generations come to in tokens."""

    def tokens(generations: int) -> str:
        prompts = f"about {float(f'{generations * cost.prompt:.2g}'):,.0f} prompt tokens"
        if not cost.most_generated:
            return prompts
        return f"{prompts} and up to {generations * cost.most_generated:,.0f} generated ones"

    text = f"The greatest cost is {tokens(most)}."
    if likely < 0.9 * most:
        text += f" With no effect, the likely cost is {tokens(likely)}."
    if not cost.is_counted:
        text += f" The backend has no tokenizer, so {CHARACTERS_IN_A_TOKEN} characters count as a token."
    return text


def _names_of(asker: Asker) -> dict[str, str]:
    plain = names.plain_names(tasks[0].condition for tasks in asker.tasks.values())
    return {key: plain[tasks[0].condition] for key, tasks in asker.tasks.items()}


def _problem_set(asker: Asker) -> str:
    return names.problem_set_name(asker.evaluation.experiment.problem_set, asker.evaluation.settings.given)


def _as_sent(request: TrialRequest) -> str:
    """The text after any chat template, or the chat messages, and then the choice that is scored after it."""
    context: Any = request.args[0]
    if not isinstance(context, str):
        context = json.dumps(json.loads(getattr(context, "prompt", json.dumps(context))), indent=2, ensure_ascii=False)
    return context if request.generates else f"{context}\n--- its first choice: {request.args[1]!r}"


def _bar(found: Difference, margin: float) -> str:
    """Draw an interval on a line with marks at zero and at the margins."""

    def place(value: float) -> int:
        return _HALF_BAR + round(float(np.clip(value / (_BAR_REACH * margin), -1, 1)) * _HALF_BAR)

    cells = [" "] * (2 * _HALF_BAR + 1)
    cells[place(-margin)] = cells[place(margin)] = ":"
    cells[place(found.low) : place(found.high) + 1] = "=" * (place(found.high) + 1 - place(found.low))
    cells[place(0)], cells[place(found.value)] = "|", "o"
    return "".join(cells)
