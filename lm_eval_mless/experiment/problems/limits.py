"""Limits the size of a problem file, so that a wrong file cannot fill the memory. All public sets are far below."""

from pathlib import Path

from lm_eval_mless.experiment.problems.problem import ProblemsError

MAX_BYTES = 100_000_000
MAX_ROWS = 200_000
MAX_CELLS = 5_000_000


def check_limit(place: Path | str, found: int, limit: int, what: str) -> None:
    """Refuses a file that has more of `what` than the limit."""
    if found > limit:
        raise ProblemsError(f"{place}: over the limit of {limit:,} {what}. Keep only the rows and columns you need.")
