"""What was run, with what, and on which prompts."""

import datetime
import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from lm_eval_mless.experiment.names import capitalized
from lm_eval_mless.records.run import DecodingCheck, Run
from lm_eval_mless.redaction import without_credentials

from ..analysis import Analysis
from ..analysis.identity import shown_arguments
from ..analysis.studies import Study
from .blocks import Block, Facts, Fold, Passage, Section, Text, by_model
from .wording import changes_made_by

_HELP = "Settings and versions, and one prompt of each condition exactly as the model received it."


def section(analysis: Analysis) -> Section:
    skipped: list[Block] = [Text(f"{_short_path(analysis, file.path)}: {file.reason}") for file in analysis.skipped]
    blocks = [
        *by_model(analysis, partial(_of_study, analysis)),
        *[Fold("Skipped files", skipped, is_open=True)] * bool(skipped),
    ]
    return Section("provenance", "What was run", _HELP, blocks, in_markdown=False)


def _of_study(analysis: Analysis, study: Study) -> Iterator[Block]:
    methods = dict.fromkeys(comparison.difference.method for comparison in study.comparisons)
    yield Facts(
        {
            "Model": f"{study.model} (table {analysis.table_of(study)})",
            "Settings": "; ".join(value for _, value in study.protocol if value),
            "Problems": dict(analysis.rankings[analysis.table_of(study) - 1].facts)["problems"],
            "Statistics": "; ".join(methods) or "no comparison",
        }
    )
    yield from (Facts(_run_facts(run)) for run in study.runs)
    sizes = {s.result: s.series["filler_tokens"] for view in analysis.views_of(study) for s in view.treated}
    for result in dict.fromkeys(study.results + study.contenders):
        heading = f"{capitalized(result.name)} ({result.task_name})"
        if result in sizes and result.has_filler:
            low, high = int(min(sizes[result])), int(max(sizes[result]))
            heading += f": {low if low == high else f'{low} to {high}'} filler tokens"
        sample = next(iter(result.task.samples.values()), None)
        context = sample.context if sample else "Not logged: the run had no --log_samples."
        text = context if isinstance(context, str) else json.dumps(context, indent=2, ensure_ascii=False)
        changed: list[Block] = []
        if result.condition.template_name:
            changed.append(Text(f"What it changes: {changes_made_by(result.condition)}."))
        yield Fold(heading, [*changed, Passage("", text, is_code=True)], is_printed=False)


def _run_facts(run: Run) -> dict[str, str]:
    manifest, known = run.record.manifest if run.record else None, run.environment
    started = datetime.datetime.fromtimestamp(run.date, datetime.UTC)
    facts = {
        "Results": run.path.name,
        "Started": f"{started:%Y-%m-%d %H:%M} UTC",
        "Backend": run.backend,
        "Model arguments": shown_arguments(run),
        "Model commit": known.commit,
        "Ran on": known.device,
        "Decoding": known.decoding,
        "Decoding checks": "; ".join(map(_check, known.decoding_checks)),
        "Batch size": known.batch_size,
        "Seed": "" if known.seed is None else str(known.seed),
        "Versions": _listed(run.versions | known.libraries),
    }
    if run.intervention:
        facts["Intervention"] = f"{run.intervention.title}: {json.dumps(asdict(run.intervention))}"  # type: ignore[call-overload]
    if manifest and manifest.source == "mless-probe":
        facts["Probed"] = f"{without_credentials(manifest.checkpoint)} on {manifest.device}, {manifest.dtype}"
        facts["Probed with"] = _listed(manifest.versions)
    return {name: value for name, value in facts.items() if value}


def _check(check: DecodingCheck) -> str:
    if check.outcome != "passed":
        return f"{check.path} {check.outcome}: {check.reason}"
    batch = {True: ", and the batch changed an answer", False: ", and the batch changed no answer", None: ""}
    return f"{check.path} passed on {check.checked_answers} answers{batch[check.batch_changed_an_answer]}"


def _listed(versions: dict[str, str]) -> str:
    by_name = {name.replace("_", "-"): version for name, version in versions.items()}
    return ", ".join(f"{name} {version}" for name, version in by_name.items())


def _short_path(analysis: Analysis, path: Path) -> str:
    """Name a file from the folder that was given, so that the page does not depend on where that lies."""
    roots = [root for root in (*analysis.request.paths, *analysis.request.baseline) if isinstance(root, Path)]
    root = next((root for root in roots if root in path.parents), None)
    return (path.relative_to(root) if root else Path(path.name)).as_posix()
