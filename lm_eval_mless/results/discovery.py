"""Finds the runs under some paths, and links each to its record.

>>> run = load_runs("results/")[0]
>>> run.attention("math500_mless55", "test/algebra/1.json").received.shape
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lm_eval_mless.common.log import logger
from lm_eval_mless.common.text import printable
from lm_eval_mless.results.format import MANIFEST_PATTERN, RECORDS_FOLDER, Response, UnusableFile
from lm_eval_mless.results.logged import TIMESTAMP
from lm_eval_mless.results.parsing import Skipped, parse_json, read_bytes, skipping
from lm_eval_mless.results.plans import BASELINE_FOLDER
from lm_eval_mless.results.read_run import Selector, is_results, read_run
from lm_eval_mless.results.record import Record
from lm_eval_mless.results.run import Outcome, Result, Run, TrialKey
from lm_eval_mless.results.table import Runs


def load_runs(*paths: str | os.PathLike[str]) -> Runs:
    """Load the runs of our tasks in these folders or results files, newest first. A skipped file is logged."""
    for path in paths:
        Path(path).stat()
    runs, skipped = find_runs(map(Path, paths), Selector(only_our_tasks=True))
    for file in skipped:
        logger.warning(printable(f"Skipped {file.path}: {file.reason}"))
    return Runs(runs)


def find_runs(paths: Iterable[Path], selector: Selector) -> tuple[list[Run], list[Skipped]]:
    """Read every run under these paths, newest first, and list the files that could not be used."""
    runs: list[Run] = []
    skipped: list[Skipped] = []
    manifests: dict[str, list[Path]] = {}
    seen: set[Path] = set()
    labels = _labels(paths := list(paths))
    for given in paths:
        files = list(_files(given, seen))
        samples = _samples_by_run(files if given.is_dir() else given.parent.glob("samples_*"))
        for path in (path for path in files if path.suffix == ".json" or path == given):
            if path.match(MANIFEST_PATTERN) and path != given and not TIMESTAMP.search(path.name):
                manifests.setdefault(path.name, []).append(path)
                continue
            stamps = TIMESTAMP.findall(path.name)
            tasks = tuple(samples.pop((path.parent, stamps[-1]), {})) if stamps else ()
            is_a_run = path == given or bool(stamps)
            with skipping(path, skipped, lost_tasks=tasks if is_a_run else None):
                content = _read_json(path, is_named=path == given)
                if is_results(content):
                    runs.append(run := read_run(path, content, selector, skipped))
                    run.input = labels[given]
                    run.folder = Path(labels[given], *path.relative_to(given).parts[:-2]).as_posix()
                elif is_a_run:
                    raise UnusableFile("not an lm-eval results file")
        if given.is_dir():
            skipped += [
                Skipped(min(own.values()), "its results file is missing", tuple(own)) for own in samples.values()
            ]
    runs.sort(key=lambda run: (-run.date, -sum(len(task.samples) for task in run.tasks.values()), run.path))
    runs = _without_earlier_stages(runs)
    for run in runs:
        attach_record(run, manifests, skipped)
    return runs, skipped


def _without_earlier_stages(runs: list[Run]) -> list[Run]:
    """Count an `mless-run` once. It saves a model's results after each load, and again when it is carried on."""
    saved_later = set[tuple[object, ...]]()
    for run in runs:
        if run.plan:
            stage = run.plan.id, run.path.parent, run.identity
            keys = {(*stage, task): result.experiment.problem_set for task, result in run.tasks.items()}
            still_needed = {problem_set for key, problem_set in keys.items() if key not in saved_later}
            run.tasks = {task: one for task, one in run.tasks.items() if one.experiment.problem_set in still_needed}
            saved_later.update(keys)
    return [run for run in runs if run.tasks]


def run_in_memory(results: Mapping[str, Any], name: str, selector: Selector, skipped: list[Skipped]) -> Run:
    """Read what `simple_evaluate` returned, as if it had been saved. `name` stands for its file."""
    content = json.loads(json.dumps(results, default=lambda value: getattr(value, "tolist", value.__str__)()))
    if not is_results(content):
        raise UnusableFile("not what lm-eval's simple_evaluate returns")
    run = read_run(Path(name), content, selector, skipped)
    run.input = run.folder = name
    return run


def _labels(paths: list[Path]) -> dict[Path, str]:
    """Name each path by its last part, or by all of it if two end alike."""
    names = {path: real_path(path).name for path in paths}
    return names if len(set(names.values())) == len(names) else {path: path.as_posix() for path in paths}


def _samples_by_run(paths: Iterable[Path]) -> dict[tuple[Path, str], dict[str, Path]]:
    """Sort samples files by their folder and time stamp, and then by their task."""
    found: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in paths:
        if named := re.fullmatch(rf"samples_(.+)_({TIMESTAMP.pattern})\.jsonl", path.name):
            found.setdefault((path.parent, named[2]), {})[named[1]] = path
    return found


def _read_json(path: Path, is_named: bool) -> Any:
    # Leave the user's other JSON files unread: a data set or a tokenizer can be huge.
    is_likely = is_named or TIMESTAMP.search(path.name) or path.name.startswith("results")
    return parse_json(read_bytes(path)) if is_likely or b'"results"' in read_bytes(path, most=200) else None


def _files(path: Path, seen: set[Path]) -> Iterator[Path]:
    for candidate in _walk(path, seen) if path.is_dir() else [path]:
        if real_path(candidate) not in seen:
            seen.add(real_path(candidate))
            yield candidate


def _walk(top: Path, seen: set[Path]) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if real_path(folder) in seen:
            subfolders.clear()
            continue
        seen.add(real_path(folder))
        # lm-eval names a folder after its model, with __ for each slash. That of ./model only looks hidden.
        shown = (name for name in subfolders if not name.startswith(".") or "__" in name)
        subfolders[:] = sorted(name for name in shown if not BASELINE_FOLDER.fullmatch(name))
        yield from (Path(folder, n) for n in sorted(names) if n.endswith((".json", ".jsonl")) and not n.startswith("."))


def attach_record(run: Run, manifests: dict[str, list[Path]], skipped: list[Skipped]) -> None:
    """Give the run its newest record, if it has one. `manifests` has those under the given paths, by file name."""
    run.record = _find_record(run, manifests, skipped)
    if run.record is None:
        return
    responses = defaultdict[str, dict[tuple[str, TrialKey], Response]](dict)
    for response in run.record.log.responses():
        responses[response.task][response.problem_id, (response.wording, response.repeat)] = response
    run.revise(lambda result: _with_responses(result, responses[result.task]))
    missing = 0
    for result in run.tasks.values():
        recorded = responses[result.task]
        if result.experiment.generation and (recorded or result.is_graded):
            answered = sum(one.failure is None for sample in result.samples.values() for one in sample.outcomes)
            missing += max(0, (answered or result.size * result.wordings * result.experiment.repeats) - len(recorded))
    if missing:
        files = run.record.log.responses_files()
        reason = f"cut off or corrupt: {missing} responses are missing from the record"
        skipped.append(Skipped(files[0] if len(files) == 1 else run.record.folder, reason))


def real_path(path: Path | str) -> Path:
    """Resolve a path. Unlike `Path.resolve`, this does not fail on a loop of links."""
    return Path(os.path.realpath(path))


def _find_record(run: Run, manifests: dict[str, list[Path]], skipped: list[Skipped]) -> Record | None:
    """Look beside the results, where they point to, and under the given paths."""
    name = f"run-{run.run_id}.json"
    places = [*sorted((run.path.parent / RECORDS_FOLDER).glob(f"*/{name}")), *manifests.get(name, [])]
    if link := (run.config.get("mless") or {}).get("record"):
        if not _may_follow(run, link):
            if not places:
                skipped.append(Skipped(run.path, "its record lies outside its folder: name that folder too"))
        elif os.path.lexists(linked := run.path.parent / link / name) or not places:
            places.append(linked)
    records = []
    for path in {real_path(path): path for path in places}.values():
        with skipping(path, skipped):
            records.append(Record.open(path))
    return max(records, key=lambda record: record.manifest.created, default=None)


def _may_follow(run: Run, link: str) -> bool:
    """Tell whether a link to a record is safe. Only the run's `record_dir` may lead out of the results' folder."""
    if re.search("[\0\ud800-\udfff]", link):
        return False
    if real_path(run.path.parent / link).is_relative_to(real_path(run.path.parent)):
        return True
    is_declared = run.model_args.get("record_dir") or run.backend == "MlessLM"
    return bool(is_declared and re.fullmatch(r"[0-9a-f]{16}", Path(link).name))


def _with_responses(result: Result, recorded: dict[tuple[str, TrialKey], Response]) -> Result:
    samples = {
        key: replace(sample, outcomes=[_completed(one, recorded.get((key, one.key))) for one in sample.outcomes])
        for key, sample in result.samples.items()
    }
    return replace(result, samples=samples, recorded_finishes=[response.finish for response in recorded.values()])


def _completed(outcome: Outcome, response: Response | None) -> Outcome:
    if response is None or outcome.failure is not None:
        return outcome
    finish = outcome.finish if outcome.finish in ("eos", "stop") else response.finish
    return replace(outcome, finish=finish, tokens=response.tokens if outcome.tokens is None else outcome.tokens)
