"""Sentences on how the runs were put together, which a reader should know before trusting the findings."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from lm_eval_mless.common.redaction import without_credentials
from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.merging import have_the_same_weights
from lm_eval_mless.results.run import Result, Run, Sample

_NAMED_PROBLEMS = 10


def names_of(results: Iterable[Result]) -> str:
    return ", ".join(dict.fromkeys(result.name for result in results))


def on_reruns(given: list[Result], used: list[Result]) -> Iterator[str]:
    """Name the files whose results later ones replaced."""
    counted = {(result.task_name, run.path) for result in used for run in result.runs}
    passed_over = defaultdict[Path, list[Result]](list)
    for result in given:
        if (result.task_name, result.run.path) not in counted:
            passed_over[result.run.path].append(result)
    for path, replaced in passed_over.items():
        tasks = ", ".join(dict.fromkeys(result.task_name for result in replaced))
        yield f"Rerun: the newest run counts, so {path.name} is not used for {tasks}."


def on_results(results: list[Result]) -> Iterator[str]:
    """Note what the results that count say of themselves."""
    cautioned = defaultdict[str, list[Result]](list)
    for result in results:
        for caution in result.cautions:
            cautioned[caution].append(result)
    for caution, of_caution in cautioned.items():
        yield f"Caution for {names_of(of_caution)}: {caution}"
    if any(
        one.metric.is_agreement and one.setup.protocol.decoding and one.setup.protocol.decoding.is_sampled
        for one in results
    ):
        yield "The answers were sampled, so even an unchanged model gives other ones. Decode greedily to compare them."
    for result in results:
        if result.other_seeds and (result.is_whole_run or not result.is_baseline):
            yield f"The {len(result.runs)} runs of {result.name} had different seeds, so they count as repeats."
    if silent := names_of(filter(_ends_at_once, results)):
        yield (
            f"Most responses of {silent} end at once, and no chat template was applied. If the model needs one, pass "
            "--apply_chat_template."
        )
    if added_up := [
        one
        for one in results
        if one.earlier_runs and not one.other_seeds and (not one.is_baseline or len(results) == 1)
    ]:
        runs = list(dict.fromkeys(run for result in added_up for run in result.runs))
        yield f"The outcomes of {names_of(added_up)} are added up over {_files(runs)}. {_on_the_weights(runs)}"
    hidden = [result for result in results if result.intervention and result.intervention.acts_on_filler]
    if unhidden := names_of(result for result in hidden if not result.has_filler):
        yield f"Nothing was hidden in {unhidden}: it has no one span of added text, so it allows no causal conclusion."
    probed = {(one.run.record.manifest.checkpoint, one.run.model) for one in results if one.run.record}
    for checkpoint in sorted(
        without_credentials(name) for name, model in probed if name.rstrip("/") not in ("", model)
    ):
        yield f"Attention and mechanism are those of {checkpoint}, which was loaded to record them."
    outcomes = (
        outcome for result in results for sample in result.tested_samples.values() for outcome in sample.outcomes
    )
    if undecided := sum(outcome.reason == "undecided" for outcome in outcomes):
        yield f"Undecided responses, whose comparison ran out of time and which do not count as right: {undecided}."


def on_pairs(comparisons: list[Comparison]) -> Iterator[str]:
    """Note what was left out of the pairs, or counted once."""
    yield from on_unplanned(comparisons)
    if unpaired := names_of(comparison.result for comparison in comparisons if not comparison.ids):
        yield f"Unpaired intervals for {unpaired}: pairing needs the files of --log_samples."
    for comparison in filter(lambda comparison: comparison.failed, comparisons):
        outcomes = (outcome for pair in comparison.pairs for sample in pair for outcome in sample.outcomes)
        reason = without_credentials(next((outcome.failure for outcome in outcomes if outcome.failure), ""))
        yield (
            f"Replies that never came are left out of the pairs: {comparison.treated.failed} of "
            f"{comparison.result.name} and {comparison.baseline.failed} of {comparison.other.name}. Run the same "
            f"command again. The first failed with: {reason[:200]}"
        )
    for comparison in comparisons:
        if contradiction := comparison.contradicting_filter:
            metric, (other_filter, judgement) = comparison.result.metric, contradiction
            yield (
                f"For {comparison.result.name}, the filter {other_filter} says “{judgement.verdict}”, against "
                f"{metric.filter}. So there is no verdict. To choose one, pass --metric {metric.name},{other_filter} "
                f"or --metric {metric.name},{metric.filter}."
            )
    if copied := next((comparison for comparison in comparisons if len(comparison.ids) > comparison.treated.n), None):
        yield (
            f"The {len(copied.ids)} documents hold {copied.treated.n} distinct questions. The copies of a question are "
            "averaged and count once, so the scores can differ from lm-eval's."
        )


def on_hidden_losses(comparisons: list[Comparison]) -> Iterator[str]:
    """Name the losses that neither the tested score nor its subtasks show."""
    for comparison in (one for one in comparisons if one.verdict != "hurts"):
        if lost := [str(guard) for guard in comparison.lost_guards if guard.metric or guard.counts_failures]:
            yield f"Beside its tested score, {comparison.result.name} loses more than the margin on {_some(lost)}."


def on_what_is_unguarded(comparisons: list[Comparison]) -> Iterator[str]:
    """Name what could have collapsed unnoticed, where a run is shown to be no worse."""
    for comparison in (one for one in comparisons if one.shows("no_worse")):
        ours, theirs = comparison.result, comparison.other
        on_one_side = set(ours.other_metrics) ^ set(theirs.other_metrics)
        unpaired = {*ours.unguarded_metrics, *theirs.unguarded_metrics, *on_one_side}
        unguarded = {
            "are not compared": sorted(map(str, unpaired)),
            "have too few answers to rule out a collapse": [
                str(one)
                for one in comparison.guards
                if (one.subtask or one.metric) and one.may_have_collapsed and not one.counts_failures
            ],
        }
        for why, names in unguarded.items():
            if names:
                yield f"Not guarded for {ours.name}, since they {why}: {_some(names)}."


def on_unplanned(comparisons: list[Comparison]) -> Iterator[str]:
    """Say why a comparison of answers from `mless-run` differs from what that command printed."""
    if unplanned := names_of(one.result for one in comparisons if one.result.is_sequential and not one.planned):
        yield (
            f"mless-run did not plan this comparison of {unplanned}. Its answers chose where it stopped, so the "
            "interval here allows for every size that it could have had, and is wider than a planned one."
        )


def on_conditions_paired(comparisons: list[Comparison]) -> Iterator[str]:
    """Note the pairings of two conditions that may differ in more than the condition."""
    for comparison in comparisons:
        result, other = comparison.result, comparison.other
        if not set(other.runs) <= set(result.runs):
            basis = "where their requests and gold answers agree" if comparison.ids else "by their totals"
            yield (
                f"The answers with {result.name} are paired across runs, with {other.name} in {_files(other.runs)}, "
                f"{basis}. {_on_the_weights(result.runs + other.runs)}"
            )
        if _contexts_differ(comparison):
            yield (
                f"The prompts with {result.name} differ from those with {other.name} in more than that, as when "
                "a chat template inserts the date. Compare them under “What was run” before trusting this pair."
            )


def on_unmatched_documents(comparisons: list[Comparison]) -> Iterator[str]:
    for comparison in comparisons:
        if comparison.ids and any(comparison.unmatched) and not comparison.stopped:
            sides = zip((comparison.result, comparison.other), comparison.unmatched, strict=True)
            listed = "; ".join(f"{len(ids)} only in {side.name} ({_some(ids)})" for side, ids in sides if ids)
            yield f"Documents that one side lacks, or has with another text or target, are left out: {listed}."


def _ends_at_once(result: Result) -> bool:
    if (
        result.setup.protocol.chat_template
        or result.has_only_reread
        or not (result.experiment.generation and result.samples)
    ):
        return False
    texts = [one.text for sample in result.samples.values() for one in sample.outcomes if not one.failure]
    return 2 * sum(not text.strip() for text in texts) > len(texts)


def _some(ids: list[str]) -> str:
    more = f" and {len(ids) - _NAMED_PROBLEMS} more" if len(ids) > _NAMED_PROBLEMS else ""
    return ", ".join(ids[:_NAMED_PROBLEMS]) + more


def _files(runs: list[Run]) -> str:
    return ", ".join(dict.fromkeys(run.path.name for run in runs))


def _on_the_weights(runs: list[Run]) -> str:
    if have_the_same_weights(runs):
        return "The runs had the same weights."
    return "The runs name the same model, but do not show that its weights stayed the same."


def _contexts_differ(comparison: Comparison) -> bool:
    conditions = comparison.result.condition, comparison.other.condition
    if any(
        one.system is not None or one.examples is not None or one.prefill or one.chat_template_args
        for one in conditions
    ):
        return False  # The surroundings are what such a condition changes.
    return any(_surroundings(ours) != _surroundings(theirs) for ours, theirs in comparison.pairs)


def _surroundings(sample: Sample) -> str:
    """Give what a chat template, a system instruction and examples put around the prompt, less white space."""
    prompt, prefill, context = sample.prompt.strip(), sample.prefill.strip(), sample.context
    if not isinstance(context, str):
        prompt, context = json.dumps(prompt)[1:-1], json.dumps(context)
    for part in filter(None, (prefill, prompt)):
        before, _, after = context.rpartition(part)
        context = before + after
    return "".join(context.replace("\\n", "").split())
