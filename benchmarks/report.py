"""Measures `mless-report` on planted results: time, peak memory and page size as the models multiply.

python benchmarks/report.py
"""

import argparse
import sys
import tempfile
from pathlib import Path

from processes import SCRIPTS, run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.planted import plant, random_outcomes

COMMAND = SCRIPTS / "mless-report"


def working(number: int, condition: object) -> str:
    """About 1,300 characters, with as much mathematics as a real response."""
    base = number + hash(condition) % 1000 * 500
    step = r"Next we simplify the expression and substitute \( x = {0} \), which gives "
    step += r"\[ \frac{{{0}}}{{{1}}} + y^2 = {1} \]"
    return "\n".join(step.format(base, n) for n in range(12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, nargs="+", default=[1, 10])
    counts = sorted(parser.parse_args().models)
    print(f"--help: {run(COMMAND, '--help')[0]:.2f} s")
    print("| Models | Seconds | Against the first | Peak MB | Page MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        first = None
        for planted, count in zip([0, *counts], counts, strict=False):
            for model in range(planted, count):
                plant(folder, random_outcomes(500, model), f"org/model-{model}", heads=32, working=working)
            seconds, megabytes = run(COMMAND, folder)
            first = first or seconds
            size = Path(folder, "report.html").stat().st_size / 1e6
            print(f"| {count} | {seconds:.1f} | {seconds / first:.1f}x | {megabytes:.0f} | {size:.1f} |")


if __name__ == "__main__":
    main()
