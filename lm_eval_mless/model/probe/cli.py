"""`mless-probe`: adds attention and mechanism recordings to runs made with any backend."""

import argparse
import sys
from pathlib import Path

from lm_eval_mless.common.text import printable


def _problems(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mless-probe",
        description="Record attention for finished lm_eval runs of the *_mless tasks. Loads only the "
        "embeddings and the layers that it records, and leaves lm-eval's files untouched.",
    )
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="results folders or files")
    parser.add_argument("--pretrained", metavar="MODEL", help="the checkpoint (default: as in the results)")
    parser.add_argument("--layers", "--record_layers", help="layers beside the first, as in 2,3 or 1-3")
    parser.add_argument("--limit", type=_problems, metavar="N", help="record only each task's first N problems")
    parser.add_argument("--device", help="default: cuda, then mps, then cpu")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), help="default: the run's")
    parser.add_argument(
        "--trust-remote-code",
        "--trust_remote_code",
        action="store_true",
        help="allow the checkpoint's own code to run",
    )
    parser.add_argument("--force", action="store_true", help="probe again what is already recorded")
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    # Imported late, so that --help answers at once.
    from lm_eval_mless.model.probe.backfill import ProbeOptions, probe_run
    from lm_eval_mless.results.discovery import find_runs
    from lm_eval_mless.results.read_run import Selector

    runs, skipped = find_runs(arguments.pop("paths"), Selector(only_our_tasks=True))
    options = ProbeOptions(**arguments)
    for file in skipped:
        _complain(f"skipped {file.path}: {file.reason}")
    if not runs:
        return _complain("found no results of a *_mless task. Expected the folder given as --output_path.")
    if options.pretrained and len({run.model for run in runs}) > 1:
        return _complain("--pretrained names one checkpoint, but these runs are of several models.")

    status = 0
    for run in runs:
        try:
            probed = probe_run(run, options)
        except (OSError, ValueError) as error:
            hint = " If the model goes by another name here, pass --pretrained." if isinstance(error, OSError) else ""
            status = _complain(f"could not probe {run.path}: {error}{hint}")
        else:
            print(printable(f"{run.path}: {f'recorded {probed} prompts' if probed else 'already recorded'}"))
    return status


def _complain(message: str) -> int:
    print(printable(f"mless-probe: {message}"), file=sys.stderr)
    return 1
