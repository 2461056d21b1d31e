"""Recomputes the study's accuracy findings from its outcomes table alone.

python examples/study/recompute.py
"""

from collections.abc import Iterator
from pathlib import Path

import pandas

from lm_eval_mless.statistics.fixed import ScoreKind, paired_difference
from lm_eval_mless.statistics.verdicts import Judgement, Test, judge

BASELINE, PRIMARY, CONTRAST = "custom_none", "custom_mless55", "custom_random55"
PRIMARY_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
WORDINGS, MARGIN = 2, 0.04


def findings() -> Iterator[tuple[str, str, str, Judgement]]:
    """A model, a task, what it is compared with, and the judgement."""
    table = pandas.read_csv(Path(__file__).with_name("outcomes.csv"))
    for model, own in table.groupby("model"):
        # A later run repeats baseline answers from the record, so each problem's mean is that of its wordings.
        scores = own.pivot_table(index="problem_id", columns="task", values="correct", aggfunc="mean")
        treated = [task for task in scores if not task.startswith(BASELINE)]
        families = [
            [(task, BASELINE) for task in treated],
            [(task, CONTRAST) for task in treated if CONTRAST in scores and task != CONTRAST and "_hide_" not in task],
            [(task, PRIMARY) for task in treated if "_hide_" in task],
        ]
        for pairs in families:
            tests = []
            for task, other in pairs:
                changes = (scores[task] - scores[other]).dropna().to_numpy()
                is_primary = (model, task, other) == (PRIMARY_MODEL, PRIMARY, BASELINE)
                difference = paired_difference(changes, ScoreKind.AVERAGED)
                tests.append(Test(difference, len(changes), WORDINGS, MARGIN, is_primary=is_primary, changes=changes))
            yield from ((model, *pair, judgement) for pair, judgement in zip(pairs, judge(tests), strict=True))


if __name__ == "__main__":
    for model, task, other, judgement in findings():
        found = judgement.difference
        interval = f"{100 * found.value:+.1f} ({100 * found.low:+.1f} to {100 * found.high:+.1f})"
        print(
            model,
            task,
            "against",
            other,
            f"n={judgement.n}",
            interval,
            f"p={judgement.p_adjusted:.2g}",
            judgement.verdict,
            judgement.bound or "",
        )
