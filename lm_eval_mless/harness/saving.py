"""Sees to it that a run's files get written, which lm-eval leaves to a warning, and that they hold no secret."""

import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lm_eval.evaluator
from lm_eval.utils import make_table

from lm_eval_mless.common.log import logger, notices
from lm_eval_mless.common.redaction import remove_secrets
from lm_eval_mless.harness.backends import vllm
from lm_eval_mless.harness.backends.backend import Backend
from lm_eval_mless.harness.backends.identity import downloaded_snapshot
from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.harness.patches import patch


def warn_of_missing_output(call: LmEvalCall | None) -> None:
    """Warn of a run that will leave the report too little to work with."""
    if call is None or not call.saves_itself:
        return
    if call.results_folder is None:
        logger.warning("No --output_path: this run will leave nothing to report on. Add it, and --log_samples.")
    elif not call.log_samples:
        logger.warning("No --log_samples: the report will have no paired statistics and no attention charts.")


def insist_on_saving(call: LmEvalCall, task_names: set[str], when_saved: Callable[[Path], None]) -> None:
    """Fail now if the folder cannot be written, and later if a file was not.

    Once all are, `when_saved` gets the results file.
    """
    if call.tracker is None or (folder := call.results_folder) is None:
        return
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    tracker, unsaved, written = call.tracker, set(task_names), list[Path]()
    save_results, save_samples = tracker.save_results_aggregated, tracker.save_results_samples

    @functools.wraps(save_results)
    def save_results_or_fail(results: dict[str, Any], samples: Any = None) -> None:
        save_results(results, samples)
        current = call.results_folder or folder
        written.extend(filter(_is_whole, current.glob(f"*_{getattr(tracker, 'date_id', None)}.json")))
        if not written:
            raise OSError(f"lm-eval could not write the results into {current}. They were:\n{make_table(results)}")
        if not call.log_samples:
            when_saved(written[-1])

    @functools.wraps(save_samples)
    def save_samples_or_fail(task_name: str, samples: list[Any]) -> None:
        save_samples(task_name, samples)
        if task_name in unsaved:
            path = (call.results_folder or folder) / f"samples_{task_name}_{tracker.date_id}.jsonl"
            if not path.is_file() or path.read_bytes().count(b"\n") < len(samples):
                raise OSError(f"lm-eval could not write {path}.")
            unsaved.remove(task_name)
            if not unsaved:
                when_saved(written[-1])

    patch(tracker, save_results_aggregated=save_results_or_fail, save_results_samples=save_samples_or_fail)


def keep_secrets_out_of_results() -> None:
    """Have `simple_evaluate` remove secrets from our runs' results, before anything saves, prints or uploads them."""
    last_step = lm_eval.evaluator.add_tokenizer_info
    if hasattr(last_step, "removes_secrets"):
        return

    def last_step_without_secrets(results: dict[str, Any], lm: Any) -> None:
        last_step(results, lm)
        tasks = results.get("configs", {}).values()
        if "mless" in results["config"] or any("mless" in (task.get("metadata") or {}) for task in tasks):
            remove_secrets(results)

    last_step_without_secrets.removes_secrets = True  # type: ignore[attr-defined]
    patch(lm_eval.evaluator, add_tokenizer_info=last_step_without_secrets)


def _is_whole(path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return False


_PROBLEMS = 100
"""Enough for the mean curves, and quick on a CPU. vLLM holds the GPU's memory."""


def record_attention_of(results_file: Path, backend: Backend) -> None:
    """Do what `mless-probe` would, if the backend is vLLM and its weights are on this machine."""
    served = backend.server.served_model if backend.server and backend.server.software == "vllm" else None
    is_here = served and (Path(served, "config.json").is_file() or downloaded_snapshot(served))
    if not (is_here or vllm.is_vllm(backend.lm)):
        return
    from lm_eval_mless.model.probe.backfill import ProbeOptions, probe_run
    from lm_eval_mless.results.discovery import load_runs

    notices.info(f"Recording the attention of up to {_PROBLEMS} problems on the CPU. mless-probe adds the rest.")
    try:
        (run,) = load_runs(results_file)
        trusts_code = bool(run.model_args.get("trust_remote_code"))
        probe_run(
            run, ProbeOptions(served, device="cpu", dtype="float32", trust_remote_code=trusts_code, limit=_PROBLEMS)
        )
    except Exception as error:  # The results are saved, and no fault of a model's code may make the run fail now.
        logger.warning(f"No attention was recorded: {error}")
