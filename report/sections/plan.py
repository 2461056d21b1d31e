"""The command that would settle each comparison that is still open."""

from collections.abc import Iterator

from lm_eval_mless.experiment.names import capitalized
from lm_eval_mless.experiment.wordings import MAX_WORDINGS
from lm_eval_mless.statistics.forecast import wordings_to_allow
from lm_eval_mless.statistics.looks import pairs_that_settle

from ..analysis import Analysis
from ..analysis.commands import Command, continuing, settling
from ..analysis.comparisons import Comparison
from ..analysis.planning import forecast
from ..analysis.results import ConditionResult
from ..analysis.studies import Study
from .blocks import Block, Passage, Section, Text, by_model
from .wording import listed, margin_of

_HELP = (
    "For each open question, this is the command that runs until it is settled. Its test allows for looking at the "
    "answers again and again. Adding answers to a plain lm_eval run and testing again does not."
)


def section(analysis: Analysis) -> Section:
    blocks = by_model(analysis, _plans, "Commands for {}") if analysis.has_conditions else []
    return Section("plan", "What would settle the rest?", _HELP, blocks, "What next")


def _plans(study: Study) -> Iterator[Block]:
    still_open = [comparison for comparison in study.comparisons if comparison.judgement.is_open]
    on_a_budget = [c for c in still_open if c.stopping and c.stopping.reason == "budget"]
    # One command carries on all the conditions of a run.
    for run in {comparison.result.run.path: comparison.result.run for comparison in on_a_budget}.values():
        yield _continuation([comparison for comparison in on_a_budget if comparison.result.run is run])
    yield from (_plan(comparison) for comparison in still_open if comparison not in on_a_budget)


def _plan(comparison: Comparison) -> Block:
    result, judgement = comparison.result, comparison.judgement
    name = capitalized(result.name)
    if judgement.withheld == "failed_replies":
        return Text(f"{name}: run the same command again, which asks only the replies that failed.")
    if judgement.is_at_floor_or_ceiling:
        return Text(f"{name}: more answers would not help. Choose a task on which the model scores 20 to 80%.")
    if comparison.stopping:
        return Text(
            f"{name}: mless-run has asked all that its design allows. Only a run on other problems can tell more."
        )
    if result.intervention and not result.intervention.acts_on_filler:
        return Text(
            f"{name}: its baseline is another run's, so this takes one new pair of runs, of a size fixed beforehand."
        )
    target = f", to {margin_of(judgement)}" if judgement.margin else ""
    return _passage(f"{name}{target}: {_cost(comparison)}", settling(comparison))


def _cost(comparison: Comparison) -> str:
    result, margin, task = comparison.result, comparison.judgement.margin, comparison.result.task
    if not (comparison.plan and margin):
        return "this run does not tell what that will cost. --dry_run gives the most."
    problems = max(task.available, comparison.treated.n)
    found = forecast(comparison.plan, comparison.difference, margin, problems, _most_wordings(result, problems, margin))
    expected, most = (2 * task.repeats * pairs for pairs in (found.expected_pairs, found.most_pairs))
    unit = "generations" if task.generation else "scored documents"
    cost = f"about {min(most, float(f'{expected:.2g}')):,.0f} {unit}, and at most {most:,}."
    if found.chance_of_settling < 0.5:
        cost += f" These {problems:,} problems will probably run out first."
    return cost


def _most_wordings(result: ConditionResult, problems: int, margin: float) -> int:
    is_reworded = not result.task.info.is_wrapped and result.keeps_the_instruction
    return wordings_to_allow(problems, margin, MAX_WORDINGS) if is_reworded else 1


def _continuation(comparisons: list[Comparison]) -> Passage:
    run, task = comparisons[0].result.run, comparisons[0].result.task
    spent = sum(len(sample.outcomes) for one in run.tasks.values() for sample in one.samples.values())
    most_pairs = pairs_that_settle(task.info.margin / 100)
    if task.available:
        most_pairs = min(most_pairs, task.available * task.info.wordings)
    fewest_pairs = min(len(comparison.treated.outcomes) for comparison in comparisons) // task.repeats
    more = max(0, most_pairs - fewest_pairs) * task.repeats * (len(comparisons) + 1)
    names = capitalized(listed(comparison.result.name for comparison in comparisons))
    title = f"{names}: the budget ran out. This carries on, for at most {more:,} more generations."
    return _passage(title, continuing(comparisons[0], budget=spent + most_pairs * task.repeats * len(run.tasks)))


def _passage(title: str, command: Command) -> Passage:
    if command.left_out:
        title += f" Add what the report does not show: {', '.join(command.left_out)}."
    return Passage(title, command.text, is_code=True)
