"""What was run, with what, and on which prompts."""

import datetime
import json
from collections.abc import Iterator
from pathlib import Path

from lm_eval_mless.records.run import Run

from .analysis import Analysis
from .identity import shown_arguments, without_credentials
from .studies import Study


def run_facts(run: Run) -> dict[str, str]:
    manifest = run.record.manifest if run.record else None
    started = datetime.datetime.fromtimestamp(run.date, datetime.UTC)
    facts = {
        "Results": run.path.name,
        "Started": f"{started:%Y-%m-%d %H:%M} UTC",
        "Backend": run.backend,
        "Model arguments": shown_arguments(run),
        "Model commit": run.config.get("model_sha"),
        "Ran on": run.link and f"{run.link['device']}, {run.link['dtype']}",
        "Batch size": run.config.get("batch_size"),
        "Seed": run.config.get("torch_seed"),
        "ARM": run.link.get("arm") and json.dumps(run.link["arm"]),
        "Versions": _listed(run.versions | run.link.get("versions", {})),
    }
    if manifest and manifest.source == "mless-probe":
        facts["Probed"] = f"{without_credentials(manifest.checkpoint)} on {manifest.device}, {manifest.dtype}"
        facts["Probed with"] = _listed(manifest.versions)
    return {name: str(value) for name, value in facts.items() if value or value == 0}


def _listed(versions: dict[str, str]) -> str:
    return ", ".join(
        f"{name} {version}" for name, version in {k.replace("_", "-"): v for k, v in versions.items()}.items()
    )


def prompts(analysis: Analysis, study: Study) -> Iterator[tuple[str, str]]:
    """For each condition, a heading with the filler's real size, and the first prompt as the backend got it."""
    sizes = {s.entry: s.series["filler_tokens"] for view in analysis.views if view.study is study for s in view.treated}
    for entry in study.entries:
        heading = f"{entry.label} ({entry.task})"
        if entry in sizes and not entry.condition.is_baseline:
            low, high = int(min(sizes[entry])), int(max(sizes[entry]))
            heading += f": {low if low == high else f'{low} to {high}'} filler tokens"
        sample = next(iter(entry.leaf.samples.values()), None)
        context = sample.context if sample else "Not logged: the run had no --log_samples."
        yield (
            heading,
            context if isinstance(context, str) else json.dumps(context, indent=2, ensure_ascii=False),
        )


def short_path(analysis: Analysis, path: Path) -> str:
    """From the folder that was given, so that the page neither shows nor depends on where that lies."""
    root = next((root for root in analysis.paths if root in path.parents), None)
    return (path.relative_to(root) if root else Path(path.name)).as_posix()
