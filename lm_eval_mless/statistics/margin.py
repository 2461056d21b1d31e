"""The margin. Users type it in points, and from here on it is a share, like the scores themselves."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Margin:
    """The smallest effect that matters."""

    share: float
    """0.02 is 2 points of an accuracy. Of a score on another scale, it is 2% of the baseline's score."""
    absolute: float | None = None
    """For a score on another scale, the margin in that scale's own units, if the user gave one."""

    @classmethod
    def typed(cls, points: float, is_given: bool = True) -> "Margin":
        """Read the number of `--margin` or of the `margin` setting. `is_given` is False for its default."""
        return cls(points / 100, points if is_given else None)


def in_points(share: float) -> float:
    """Turn a share back into the number that a user would type."""
    return round(100 * share, 10)
