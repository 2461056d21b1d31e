"""Answers "is B better than A?" of prompts and models, for lm-evaluation-harness.

>>> from lm_eval_mless import compare, grade, load_runs, register, run
"""

# Every Python start imports this file (see autoload.py), so it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from lm_eval_mless.grading import grade
    from lm_eval_mless.harness.registration import register
    from lm_eval_mless.report.api import compare
    from lm_eval_mless.results.discovery import load_runs
    from lm_eval_mless.run.command import run

__all__ = ["compare", "grade", "load_runs", "register", "run"]

_HOMES = {
    "compare": "report.api",
    "grade": "grading",
    "load_runs": "results.discovery",
    "register": "harness.registration",
    "run": "run.command",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
