"""When a sequential run looks at its answers, and how strong the evidence must be at each look."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Look:
    """One test of the answers so far."""

    pairs: int
    """A pair is one problem in one wording under both conditions."""
    spent: float
    """The chance of a false verdict in one direction, at this look or an earlier one."""
    critical_z: float
