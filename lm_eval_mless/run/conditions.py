"""Tests the conditions of one experiment against its plain prompt, until each is settled."""

import time

import numpy as np

from lm_eval_mless.common.digest import digest
from lm_eval_mless.common.files import as_the_only_copy
from lm_eval_mless.comparing.comparison import criteria_of
from lm_eval_mless.harness import earlier_names
from lm_eval_mless.results.format import RECORDS_FOLDER, Stopping
from lm_eval_mless.run.display import SECOND_CHANCE, Display
from lm_eval_mless.run.experiment import ExperimentRun
from lm_eval_mless.run.ledger import Ledger
from lm_eval_mless.run.options import Options
from lm_eval_mless.run.plan import RunPlan
from lm_eval_mless.run.rounds import Match, run_until_settled
from lm_eval_mless.run.scores import PLAIN, ScoreTable


class ConditionTests:
    """The plan for an experiment's conditions, which its ledger keeps from one run to the next."""

    def __init__(self, run: ExperimentRun, options: Options, budget: int | None) -> None:
        evaluation, asker, settings, best = run.evaluation, run.asker, run.group.settings, options.best
        if len(settings.conditions) < 2 + best or len(asker.problems) < 2 + 2 * best:
            raise ValueError(
                "--best needs at least two conditions to choose from, and four problems."
                if best
                else "There is nothing to compare: a run needs a filler or a template, and at least two problems."
            )
        if best and settings.primary:
            raise ValueError("With --best the winner is the one comparison that is tested, so leave out `primary`.")
        call, experiment = evaluation.call, evaluation.experiment
        assert call.results_folder
        ids = experiment.id, earlier_names.experiment_id(experiment, evaluation.backend, call)
        names = [f"looks-{digest(name, best and sorted(asker.tasks))}.json" for name in ids]
        paths = [call.results_folder / RECORDS_FOLDER / name for name in names]
        self.run, self.ledger_path = run, next((path for path in paths if path.exists()), paths[0])
        self.plan = RunPlan(
            problems=len(asker.problems),
            wordings={name: tasks[0].wordings for name, tasks in asker.tasks.items() if name != PLAIN},
            margin=settings.margin / 100,
            repeats=settings.repeats,
            budget=budget,
            primary=settings.primary.name if settings.primary else None,
            chooses_the_best=best,
            criteria=criteria_of(experiment),
            precision=options.precision and options.precision / 100,
            ledger=Ledger.read(self.ledger_path, asker.problems_hash, experiment.id),
        )

    def settle(self, display: Display) -> None:
        """Choose a winner if `--best` asks for one, then ask and look until every match has ended."""
        plan, table, asker = self.plan, self.run.table, self.run.asker
        asker.expected, most = plan.likely_cost(plan.matches(), effect=0), plan.greatest_cost(plan.matches())
        clock = _Clock(table)
        with as_the_only_copy(self.ledger_path.parent, f"{self.ledger_path.stem}-{asker.model.rank}"):
            if plan.contest:
                for _ in plan.contest.run(table):
                    display.round_of_contest(plan, table.generations, most, clock.seconds_for(most))
            matches = plan.matches()
            for _ in run_until_settled(table, matches, asker.least_round):
                plan.record(matches)
                if asker.model.rank == 0:
                    plan.ledger.write(self.ledger_path)
                most = max(plan.greatest_cost(matches), table.generations)
                display.round(matches, table.generations, most, clock.seconds_for(most))
        self._keep_what_was_tested({match.condition: match for match in matches})

    def _keep_what_was_tested(self, matches: dict[str, Match]) -> None:
        run, contest = self.run, self.plan.contest
        if contest:
            run.selection = contest.problems
            is_for_selection = np.arange(self.plan.problems) < len(contest.problems)
            run.keep(PLAIN, run.table.asked[PLAIN] * is_for_selection)
            for name, place in contest.selections.items():
                run.keep(name, run.table.asked[name] * is_for_selection, stopping=Stopping([], "settled", 0, 1, place))
        for name, match in matches.items():
            assert match.end
            stopping = Stopping(
                looks=match.taken,
                reason=match.end,
                most_pairs=match.planned[-1].pairs,
                family=match.account.family,
                selection=contest.selections[name] if contest else None,
                precision=match.precision,
                problems_needed=match.problems_needed,
                is_second_chance=match.is_second_chance,
            )
            counts = match.counts(match.taken[-1].pairs, run.table)
            run.keep(name, counts, stopping=stopping, cautions=[SECOND_CHANCE] if match.is_second_chance else [])
            run.keep(PLAIN, counts)


class _Clock:
    """Estimates time from the latest round. Earlier ones may have come from a journal, in no time."""

    def __init__(self, table: ScoreTable) -> None:
        self.table, self.time, self.generations = table, time.monotonic(), 0

    def seconds_for(self, most: int) -> float:
        now, spent = time.monotonic(), self.table.generations
        each = (now - self.time) / max(spent - self.generations, 1)
        self.time, self.generations = now, spent
        return each * (most - spent)
