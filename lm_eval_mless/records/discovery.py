"""Finds the runs under some paths, and links each to its record.

>>> run = load_runs("results/")[0]
>>> run.attention("math500_mless55", "test/algebra/1.json").received.shape
"""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lm_eval_mless.log import logger
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import MANIFEST_PATTERN, RECORDS_FOLDER
from lm_eval_mless.records.results import TIMESTAMP, Skipped, Unusable, is_results, read_run, skipping
from lm_eval_mless.records.run import Run


def load_runs(*paths: str | os.PathLike[str]) -> list[Run]:
    """The runs in these folders or results files, newest first. Logs each file that it skips."""
    for path in paths:
        Path(path).stat()
    runs, skipped = find_runs(map(Path, paths))
    for file in skipped:
        logger.warning(f"Skipped {file.path}: {file.reason}")
    return runs


def find_runs(paths: Iterable[Path]) -> tuple[list[Run], list[Skipped]]:
    runs: list[Run] = []
    skipped: list[Skipped] = []
    manifests: dict[str, list[Path]] = {}
    seen: set[Path] = set()
    for given in paths:
        for path in _json_files(given, seen):
            if path.match(MANIFEST_PATTERN) and path != given and not TIMESTAMP.search(path.name):
                manifests.setdefault(path.name, []).append(path)
                continue
            with skipping(path, skipped):
                content = _read_json(path, is_named=path == given)
                if is_results(content):
                    runs.append(read_run(path, content, skipped))
                elif path == given or TIMESTAMP.search(path.name):
                    raise Unusable("not an lm-eval results file")
    runs.sort(key=lambda run: (-run.date, -sum(len(leaf.samples) for leaf in run.leaves.values()), run.path))
    return [replace(run, record=_find_record(run, manifests, skipped)) for run in runs], skipped


def _read_json(path: Path, is_named: bool) -> Any:
    with path.open("rb") as file:
        head = file.read(200)
        # Leave the user's other JSON files unread: a data set or a tokenizer can be huge.
        if is_named or TIMESTAMP.search(path.name) or path.name.startswith("results") or b'"results"' in head:
            return json.loads(head + file.read())
    return None


def _json_files(path: Path, seen: set[Path]) -> Iterator[Path]:
    for candidate in _walk(path, seen) if path.is_dir() else [path]:
        if candidate.resolve() not in seen:
            seen.add(candidate.resolve())
            yield candidate


def _walk(top: Path, seen: set[Path]) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if Path(folder).resolve() in seen:
            subfolders.clear()
            continue
        seen.add(Path(folder).resolve())
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, n) for n in sorted(names) if n.endswith(".json") and not n.startswith("."))


def _find_record(run: Run, manifests: dict[str, list[Path]], skipped: list[Skipped]) -> Record | None:
    """Looks beside the results, where they point to, and under the given paths. The newest counts."""
    name = f"run-{run.run_id}.json"
    candidates = [*sorted((run.path.parent / RECORDS_FOLDER).glob(f"*/{name}")), *manifests.get(name, [])]
    linked = run.path.parent / str(run.link["record"]) / name if run.link.get("record") else None
    if linked and (linked.exists() or not candidates):
        candidates.append(linked)
    records = []
    for path in {path.resolve(): path for path in candidates}.values():
        with skipping(path, skipped):
            records.append(Record.open(path))
    return max(records, key=lambda record: record.manifest.created, default=None)
