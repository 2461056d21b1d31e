"""What was run, with what, and on which prompts."""

import datetime
import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from lm_eval_mless.common.redaction import redacted, without_credentials
from lm_eval_mless.comparing.study import Study
from lm_eval_mless.experiment.names import capitalized
from lm_eval_mless.results.run import Run

from ..report import Report
from .blocks import Block, Facts, Fold, Passage, Section, Text, by_model
from .wording import changes_made_by

_HELP = "Settings and versions, and one prompt of each condition exactly as the model received it."


def section(report: Report) -> Section:
    skipped: list[Block] = [
        Text(f"{_short_path(report, file.path)}: {file.reason}") for file in report.findings.skipped
    ]
    blocks = by_model(report, partial(_of_study, report))
    if skipped:
        blocks.append(Fold("Skipped files", skipped, is_open=True))
    return Section("provenance", "What was run", _HELP, blocks, in_markdown=False)


def _of_study(report: Report, study: Study) -> Iterator[Block]:
    methods = dict.fromkeys(comparison.difference.method for comparison in study.comparisons)
    yield Facts(
        {
            "Model": f"{study.model} (table {report.findings.table_of(study)})",
            "Settings": "; ".join(value for value in study.first.setup.protocol.facts.values() if value),
            "Problems": report.findings.leaderboards[report.findings.table_of(study) - 1].problems,
            "Statistics": "; ".join(methods) or "no comparison",
        }
    )
    yield from (Facts(_run_facts(run)) for run in study.runs)
    sizes = {s.result: s.series["filler_tokens"] for view in report.views_of(study) for s in view.treated}
    for result in dict.fromkeys([*study.results, *study.contenders]):
        heading = f"{capitalized(result.name)} ({result.task_name})"
        if result in sizes and result.has_filler:
            low, high = int(min(sizes[result])), int(max(sizes[result]))
            heading += f": {low if low == high else f'{low} to {high}'} filler tokens"
        sample = next(iter(result.samples.values()), None)
        context = sample.context if sample else "Not logged: the run had no --log_samples."
        text = context if isinstance(context, str) else json.dumps(context, indent=2, ensure_ascii=False)
        changed: list[Block] = []
        if result.condition.template_name:
            changed.append(Text(f"What it changes: {changes_made_by(result.condition)}."))
        yield Fold(heading, [*changed, Passage("", text, is_code=True)], is_printed=False)


def _run_facts(run: Run) -> dict[str, str]:
    manifest = run.record.manifest if run.record else None
    started = datetime.datetime.fromtimestamp(run.date, datetime.UTC)
    facts = {
        "Results": run.path.name,
        "Started": f"{started:%Y-%m-%d %H:%M} UTC",
        "Backend": run.backend,
        "Model arguments": ", ".join(f"{name}={value}" for name, value in redacted(run.model_args).items()),
        "Model commit": run.identity.observed.get("commit", ""),
        **run.machine,
        "Versions": _listed(run.versions),
    }
    if run.intervention:
        facts["Intervention"] = f"{run.intervention.title}: {json.dumps(asdict(run.intervention))}"  # type: ignore[call-overload]
    if manifest and manifest.source == "mless-probe":
        facts["Probed"] = f"{without_credentials(manifest.checkpoint)} on {manifest.device}, {manifest.dtype}"
        facts["Probed with"] = _listed(manifest.versions)
    return {name: value for name, value in facts.items() if value}


def _listed(versions: dict[str, str]) -> str:
    by_name = {name.replace("_", "-"): version for name, version in versions.items()}
    return ", ".join(f"{name} {version}" for name, version in by_name.items())


def _short_path(report: Report, path: Path) -> str:
    """Name a file from the folder that was given, so that the page does not depend on where that lies."""
    roots = [
        root for root in (*report.findings.inquiry.inputs, *report.findings.inquiry.baseline) if isinstance(root, Path)
    ]
    root = next((root for root in roots if root in path.parents), None)
    return (path.relative_to(root) if root else Path(path.name)).as_posix()
