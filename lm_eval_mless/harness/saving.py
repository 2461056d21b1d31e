"""Sees to it that a run's files get written: lm-eval only logs it when they are not."""

import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lm_eval.utils import make_table

from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.log import logger


def warn_of_missing_output(call: LmEvalCall | None) -> None:
    """Warn of a run that will leave the report too little to work with."""
    if call is None or not call.saves_itself:
        return
    if call.results_folder is None:
        logger.warning("No --output_path: this run will leave nothing to report on. Add it, and --log_samples.")
    elif not call.log_samples:
        logger.warning("No --log_samples: the report will have no paired statistics and no attention charts.")


def insist_on_saving(call: LmEvalCall, task_names: set[str], when_saved: Callable[[], None]) -> None:
    """Fail now if the folder cannot be written, and later if a file was not. Calls `when_saved` once all are."""
    if (folder := call.results_folder) is None:
        return
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    tracker, unsaved = call.tracker, set(task_names)
    save_results, save_samples = tracker.save_results_aggregated, tracker.save_results_samples

    @functools.wraps(save_results)
    def save_results_or_fail(results: dict[str, Any], samples: Any = None) -> None:
        save_results(results, samples)
        current = call.results_folder or folder
        if not any(map(_is_whole, current.glob(f"*_{getattr(tracker, 'date_id', None)}.json"))):
            raise OSError(f"lm-eval could not write the results into {current}. They were:\n{make_table(results)}")
        if not call.log_samples:
            when_saved()

    @functools.wraps(save_samples)
    def save_samples_or_fail(task_name: str, samples: list[Any]) -> None:
        save_samples(task_name, samples)
        if task_name in unsaved:
            path = (call.results_folder or folder) / f"samples_{task_name}_{tracker.date_id}.jsonl"
            if not path.is_file() or path.read_bytes().count(b"\n") < len(samples):
                raise OSError(f"lm-eval could not write {path}.")
            unsaved.remove(task_name)
            if not unsaved:
                when_saved()

    tracker.save_results_aggregated, tracker.save_results_samples = save_results_or_fail, save_samples_or_fail


def _is_whole(path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return False
