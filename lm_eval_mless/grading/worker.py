"""The process that symbolic.py starts: reads `[given, wanted]` lines, and answers true, false or null."""

import faulthandler
import json
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

import psutil
import sympy
from latex2sympy2_extended.latex2sympy2 import latex2sympy
from math_verify import verify
from math_verify.grader import should_treat_as_complex

_EXTRA_MEMORY_BYTES = 512 * 2**20


def equal(given: str, wanted: str) -> bool:
    # Parsed whole: `math_verify.parse` would search the text and settle for any part that parses.
    is_real = not should_treat_as_complex(f"{given} {wanted}")
    answer, gold = (latex2sympy(text, is_real=is_real, normalization_config=None) for text in (given, wanted))
    # "x < 2 or x > 3" parses as a list of inequalities.
    if isinstance(answer, sympy.FiniteSet) and isinstance(gold, sympy.Set) and re.search(r"[<>]|\\[lg]e(?!f)", given):
        answer = sympy.Union(*(part.as_set() for part in answer.args))
    options = {"allow_set_relation_comp": True, "timeout_seconds": None, "raise_on_error": True}
    return verify(gold, answer, **options) and not _differ_numerically(answer, gold)


def _differ_numerically(answer: Any, gold: Any) -> bool:
    """Math-Verify takes any two numbers within 1e-15 of each other for equal."""
    if not all(isinstance(side, sympy.Expr) and side.is_number for side in (answer, gold)):
        return False
    ours, theirs = answer.doit().evalf(60), gold.doit().evalf(60)
    return bool(ours.is_finite and theirs.is_finite and theirs != 0 and abs(ours - theirs) > abs(theirs) / 10**40)


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        limit = psutil.Process().memory_info().vms + _EXTRA_MEMORY_BYTES
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard))


def serve(timeout_seconds: float) -> None:
    logging.disable()
    replies, sys.stdout = sys.stdout, sys.stderr
    if not equal(r"\frac{2}{\sqrt{2}}", r"\sqrt{2}"):
        raise RuntimeError("Math-Verify fails on a known case.")
    _limit_memory()
    print("ready", file=replies, flush=True)
    with Path(os.devnull).open("w") as nowhere:
        for line in sys.stdin:
            # This watchdog needs no interpreter lock, and ends us even if the parent is gone.
            faulthandler.dump_traceback_later(timeout_seconds, exit=True, file=nowhere)
            verdict: bool | None
            try:
                verdict = bool(equal(*json.loads(line)))
            except MemoryError:
                verdict = None
            except Exception:  # The parser raises plain Exception for what is not mathematics.
                verdict = False
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(verdict), file=replies, flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
