"""What `mless-run` takes beyond lm-eval's flags."""

from dataclasses import dataclass
from typing import Any, get_args

from lm_eval_mless.experiment.settings import checked_margin
from lm_eval_mless.statistics.judgement import Requirement


class UnfitCommand(ValueError):
    """A mistake that every model would meet, so that no other is loaded to find it again."""


@dataclass(frozen=True)
class Options:
    """Each field is the flag of that name. docs/running.md describes them."""

    budget: int | None = None
    precision: float | None = None
    margin: float | None = None
    metric: str | None = None
    best: bool = False
    dry_run: bool = False
    require: Requirement | None = None
    baseline: str | None = None
    overall: bool = False
    models: str | list[str] | dict[str, Any] | None = None
    """Names, or from Python what `models:` holds in a config file."""

    def __post_init__(self) -> None:
        if self.budget is not None and not (isinstance(self.budget, int) and self.budget > 0):
            raise ValueError(f"The budget is a whole number above 0, not {self.budget!r}.")
        if self.precision is not None and not 0.01 <= self.precision <= 50:
            raise ValueError(f"The precision is a number of points from 0.01 to 50, not {self.precision!r}.")
        if self.margin is not None:
            checked_margin(self.margin)
        if self.require not in (None, *get_args(Requirement)):
            raise ValueError(f"A requirement is 'helps' or 'no_worse', not {self.require!r}.")
