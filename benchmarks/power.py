"""What studies of several sizes can find, by seeded simulation through the report's own statistics.

python benchmarks/power.py
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulation import MARGIN, judgement, studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000)
    count = parser.parse_args().studies
    print("| Problems × wordings | False verdicts | Power | Half of the interval | Within the margin |")
    print("|---|---|---|---|---|")
    for n, wordings in ((500, 1), (500, 4), (500, 8), (500, 16), (5000, 1)):
        none, real = (list(map(judgement, studies(count, n, wordings, effect))) for effect in (0, MARGIN))
        false = np.mean([found.verdict != "inconclusive" for found in none])
        power = np.mean([found.verdict == "helps" for found in real])
        half = np.mean([found.difference.high - found.difference.low for found in none]) * 50
        bounded = np.mean([found.bound == "within_margin" for found in none])
        print(f"| {n:,} × {wordings} | {false:.1%} | {power:.0%} | {half:.1f} points | {bounded:.0%} |")


if __name__ == "__main__":
    main()
