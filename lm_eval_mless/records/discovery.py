"""Finds the runs under some paths, and links each to its record.

>>> run = load_runs("results/")[0]
>>> run.attention("math500_mless55", "test/algebra/1.json").received.shape
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lm_eval_mless.log import logger
from lm_eval_mless.printing import printable
from lm_eval_mless.records.folder import Record
from lm_eval_mless.records.format import MANIFEST_PATTERN, RECORDS_FOLDER, UnusableFile
from lm_eval_mless.records.parsing import Skipped, parse_json, read_bytes, skipping
from lm_eval_mless.records.results import TIMESTAMP, Reading, is_results, read_run
from lm_eval_mless.records.run import Run
from lm_eval_mless.records.table import Runs


def load_runs(*paths: str | os.PathLike[str]) -> Runs:
    """Load the runs of our tasks in these folders or results files, newest first. A skipped file is logged."""
    for path in paths:
        Path(path).stat()
    runs, skipped = find_runs(map(Path, paths))
    for file in skipped:
        logger.warning(printable(f"Skipped {file.path}: {file.reason}"))
    return Runs(runs)


def find_runs(paths: Iterable[Path], reading: Reading | None = None) -> tuple[list[Run], list[Skipped]]:
    """Read every run under these paths, newest first, and list the files that could not be used."""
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
                    runs.append(read_run(path, content, reading or Reading(), skipped))
                elif path == given or TIMESTAMP.search(path.name):
                    raise UnusableFile("not an lm-eval results file")
    runs.sort(key=lambda run: (-run.date, -sum(len(task.samples) for task in run.tasks.values()), run.path))
    return [run.with_record(_find_record(run, manifests, skipped)) for run in runs], skipped


def run_in_memory(results: Mapping[str, Any], name: str, reading: Reading, skipped: list[Skipped]) -> Run:
    """Read what `simple_evaluate` returned, as if it had been saved. `name` stands for its file."""
    content = json.loads(json.dumps(results, default=lambda value: getattr(value, "tolist", value.__str__)()))
    if not is_results(content):
        raise UnusableFile("not what lm-eval's simple_evaluate returns")
    return read_run(Path(name), content, reading, skipped)


def _read_json(path: Path, is_named: bool) -> Any:
    # Leave the user's other JSON files unread: a data set or a tokenizer can be huge.
    is_likely = is_named or TIMESTAMP.search(path.name) or path.name.startswith("results")
    return parse_json(read_bytes(path)) if is_likely or b'"results"' in read_bytes(path, most=200) else None


def _json_files(path: Path, seen: set[Path]) -> Iterator[Path]:
    for candidate in _walk(path, seen) if path.is_dir() else [path]:
        if _real(candidate) not in seen:
            seen.add(_real(candidate))
            yield candidate


def _walk(top: Path, seen: set[Path]) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if _real(folder) in seen:
            subfolders.clear()
            continue
        seen.add(_real(folder))
        # lm-eval names a folder after its model, with __ for each slash. That of ./model only looks hidden.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") or "__" in name)
        yield from (Path(folder, n) for n in sorted(names) if n.endswith(".json") and not n.startswith("."))


def _find_record(run: Run, manifests: dict[str, list[Path]], skipped: list[Skipped]) -> Record | None:
    """Find a run's newest record: beside its results, where they point to, or under the given paths."""
    name = f"run-{run.run_id}.json"
    candidates = [*sorted((run.path.parent / RECORDS_FOLDER).glob(f"*/{name}")), *manifests.get(name, [])]
    if link := run.environment.record:
        if _may_follow(run, link):
            linked = run.path.parent / link / name
            candidates += [linked] if os.path.lexists(linked) or not candidates else []
        elif not candidates:
            skipped.append(Skipped(run.path, "its record lies outside its folder: name that folder too"))
    records = []
    for path in {_real(path): path for path in candidates}.values():
        with skipping(path, skipped):
            records.append(Record.open(path))
    return max(records, key=lambda record: record.manifest.created, default=None)


def _may_follow(run: Run, link: str) -> bool:
    """Tell whether a link to a record is safe. Only the run's `record_dir` may lead out of the results' folder."""
    if re.search("[\0\ud800-\udfff]", link):
        return False
    if _real(run.path.parent / link).is_relative_to(_real(run.path.parent)):
        return True
    is_declared = run.model_args.get("record_dir") or run.backend == "MlessLM"
    return bool(is_declared and re.fullmatch(r"[0-9a-f]{16}", Path(link).name))


def _real(path: Path | str) -> Path:
    """Resolve a path. Unlike `Path.resolve`, this does not fail on a loop of links."""
    return Path(os.path.realpath(path))
