"""Writes short arithmetic problems as JSONL. The sentence frames are model-written; every answer is computed.

python problems.py 760 main > arithmetic.jsonl
"""

import json
import sys
from collections.abc import Callable, Iterator

from lm_eval_mless.common.digest import seed_from

NAMES = ("Ada", "Ben", "Cleo", "Dev", "Eva", "Finn", "Gita", "Hugo", "Ines", "Jon", "Kira", "Leo")
THINGS = ("stamps", "marbles", "pencils", "shells", "stickers", "beads", "cards", "apples", "coins", "books")

# A subject, the frame, the ranges of a, b and c, and the answer; None rejects the draw.
Frame = tuple[str, str, list[tuple[int, int]], Callable[[int, int, int], int | None]]
FRAMES: list[Frame] = [
    ("Add", "What is {a} + {b}?", [(100, 999), (100, 999), (0, 0)], lambda a, b, c: a + b),
    ("Subtract", "What is {a} - {b}?", [(400, 999), (101, 399), (0, 0)], lambda a, b, c: a - b),
    ("Multiply", "What is {a} times {b}?", [(12, 99), (3, 19), (0, 0)], lambda a, b, c: a * b),
    (
        "Give and get",
        "{name} has {a} {things}, gives away {b} and then gets {c} more. How many {things} does {name} have now?",
        [(30, 99), (5, 29), (5, 49)],
        lambda a, b, c: a - b + c,
    ),
    (
        "Boxes",
        "{name} has {a} boxes with {b} {things} in each, and loses {c} {things}. How many {things} are left?",
        [(3, 12), (6, 25), (2, 15)],
        lambda a, b, c: a * b - c,
    ),
    (
        "Share",
        "{a} {things} are shared equally among {b} children. How many does each child get?",
        [(24, 400), (3, 12), (0, 0)],
        lambda a, b, c: a // b if a % b == 0 else None,
    ),
    (
        "Change",
        "{name} buys {a} {things} at ${b} each and pays with ${c}. How many dollars of change does {name} get?",
        [(2, 9), (2, 9), (85, 100)],
        lambda a, b, c: c - a * b,
    ),
    (
        "Rectangle",
        "A rectangle is {a} cm long and {b} cm wide. What is its perimeter in cm?",
        [(15, 60), (3, 14), (0, 0)],
        lambda a, b, c: 2 * (a + b),
    ),
    (
        "Equation",
        "Solve for x: {a}x + {b} = {c}.",
        [(2, 9), (2, 30), (31, 99)],
        lambda a, b, c: (c - b) // a if (c - b) % a == 0 else None,
    ),
    (
        "Percent",
        "What is {a}% of {b}?",
        [(5, 90), (20, 900), (0, 0)],
        lambda a, b, c: a * b // 100 if a % 5 == 0 and a * b % 100 == 0 else None,
    ),
]


def problems(count: int, seed: str) -> Iterator[dict[str, str]]:
    """Frames take turns, so that any first part of the set is balanced. No problem occurs twice."""
    seen, draw = set[str](), 0
    while len(seen) < count:
        draw += 1
        subject, frame, ranges, solve = FRAMES[len(seen) % len(FRAMES)]
        a, b, c = (low + seed_from(seed, draw, n) % (high - low + 1) for n, (low, high) in enumerate(ranges))
        name, things = (words[seed_from(seed, draw, words) % len(words)] for words in (NAMES, THINGS))
        text, answer = frame.format(a=a, b=b, c=c, name=name, things=things), solve(a, b, c)
        if answer is not None and text not in seen:
            seen.add(text)
            yield {"problem_id": str(len(seen)), "problem": text, "answer": str(answer), "subject": subject}


if __name__ == "__main__":
    for problem in problems(int(sys.argv[1]), sys.argv[2]):
        print(json.dumps(problem))
