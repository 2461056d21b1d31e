"""Remembers how each condition of an experiment is tested, so that no later run spends the 5% a second time unsaid.

The first run fixes a condition's looks. A later one either goes further along those same looks, which keeps the error
rate, or is a second chance, which the results then say.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from lm_eval_mless.common.files import write_whole
from lm_eval_mless.statistics.looks import ALPHA_PER_SIDE, VERSION, Look, extended

_Content = TypeVar("_Content")


@dataclass(frozen=True)
class Account:
    """The looks of one condition."""

    planned: list[Look]
    """All of them, including those that the budget does not reach."""
    family: int
    taken: int = 0
    """The most that any run has taken."""


@dataclass
class Ledger:
    """A file beside the results. A run that finds it carries on where the last one ended."""

    problems: str = ""
    """A hash of the shuffled problems."""
    experiment: str = ""
    """The experiment's id. It has one ledger without `--best`, and one for each set of candidates with it."""
    accounts: dict[str, Account] = field(default_factory=dict)
    contest_pairs: int | None = None
    retested: set[str] = field(default_factory=set)
    """Conditions that were added later, or whose earlier looks could not be carried on. Each got a new 5%."""
    follows_another: bool = False
    """Whether the experiment was tested before this ledger began, on other problems or in another contest."""

    @classmethod
    def read(cls, path: Path, problems: str, experiment: str) -> "Ledger":
        if not path.exists():
            others = (decoded(other, cls) for other in path.parent.glob("looks-*.json"))
            # Release 0.3.0 did not save the experiment's id, but the same prompts for the same model tell as much.
            is_tested = (one.experiment == experiment if one.experiment else one.problems == problems for one in others)
            return cls(problems, experiment, follows_another=any(is_tested))
        earlier = decoded(path, cls)
        if earlier.problems == problems:
            return replace(earlier, experiment=experiment)
        return cls(problems, experiment, follows_another=True)

    def write(self, path: Path) -> None:
        write_whole(path, msgspec.json.encode(self, order="deterministic"))

    def carried_on(self, condition: str, most_pairs: int, available: int, is_primary: bool) -> Account | None:
        """Give the condition's earlier account, or None if it has none that can serve a run of up to `most_pairs`."""
        if (earlier := self.accounts.get(condition)) is None:
            return None
        # Release 0.3.0 planned no further than its budget, and its test was bolder than today's.
        taken, untaken = earlier.planned[: earlier.taken], earlier.planned[earlier.taken :]
        planned = taken + [replace(look, version=VERSION) for look in untaken]
        planned = extended(planned, most_pairs, ALPHA_PER_SIDE / earlier.family)
        fits = planned[0].pairs <= available and most_pairs <= planned[-1].pairs
        was_made_primary = is_primary and earlier.family > 1
        return replace(earlier, planned=planned) if fits and not was_made_primary else None

    def record(self, condition: str, account: Account, taken: int, is_second_chance: bool) -> None:
        self.accounts[condition] = replace(account, taken=max(taken, account.taken))
        if is_second_chance:
            self.retested.add(condition)

    def size_of_contest(self, pairs: int) -> int:
        """Keep the size of the first contest whose winner was tested, so that a larger budget does not choose anew."""
        if self.contest_pairs is None or not self.accounts:
            self.contest_pairs = pairs
        return self.contest_pairs


def decoded(path: Path, kind: type[_Content]) -> _Content:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it, and the run starts a new experiment.") from None
