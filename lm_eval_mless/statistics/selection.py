"""Chooses the best of several prompts by successive halving (Karnin, Koren and Somekh 2013)."""

from collections.abc import Iterator


def halving_rounds(candidates: int, most_wordings: int) -> Iterator[tuple[int, int, int]]:
    """Yield, for each round, the candidates that take part, the wordings that they reach, and how many go on."""
    wordings = 0
    while candidates > 1:
        wordings = min(max(2, 2 * wordings), most_wordings)
        kept = 1 if wordings == most_wordings else (candidates + 1) // 2
        yield candidates, wordings, kept
        candidates = kept
