"""Sees to it that a run's files get written: lm-eval only logs it when they are not."""

import functools
import json
import tempfile
from pathlib import Path
from typing import Any

from lm_eval.utils import make_table

from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.log import logger


def warn_of_missing_output(evaluation: LmEvalCall | None) -> None:
    if evaluation is None or not evaluation.saves_itself:
        return
    if evaluation.results_folder is None:
        logger.warning("No --output_path: this run will leave nothing to report on. Add it, and --log_samples.")
    elif not evaluation.log_samples:
        logger.warning("No --log_samples: the report will have no paired statistics and no attention charts.")


def insist_on_saving(evaluation: LmEvalCall | None) -> None:
    """Fail now if the folder cannot be written, and later if a file was not."""
    if evaluation is None or (folder := evaluation.results_folder) is None:
        return
    tracker = evaluation.tracker
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    if "save_results_samples" in vars(tracker):
        return
    save_results, save_samples = tracker.save_results_aggregated, tracker.save_results_samples

    @functools.wraps(save_results)
    def save_results_or_fail(results: dict[str, Any], samples: Any = None) -> None:
        save_results(results, samples)
        current = evaluation.results_folder or folder
        if not any(map(_is_whole, current.glob(f"*_{getattr(tracker, 'date_id', None)}.json"))):
            raise OSError(f"lm-eval could not write the results into {current}. They were:\n{make_table(results)}")

    @functools.wraps(save_samples)
    def save_samples_or_fail(task_name: str, samples: list[Any]) -> None:
        save_samples(task_name, samples)
        path = (evaluation.results_folder or folder) / f"samples_{task_name}_{tracker.date_id}.jsonl"
        if not path.is_file() or path.read_bytes().count(b"\n") < len(samples):
            raise OSError(f"lm-eval could not write {path}.")

    tracker.save_results_aggregated, tracker.save_results_samples = save_results_or_fail, save_samples_or_fail


def _is_whole(path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return False
