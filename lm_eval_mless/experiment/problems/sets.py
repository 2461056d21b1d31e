"""The named problem sets, and where each comes from."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from lm_eval_mless.experiment.problems.columns import Columns
from lm_eval_mless.experiment.problems.hub import hub_rows
from lm_eval_mless.experiment.problems.problem import Problem, ProblemsError, Row, column_name
from lm_eval_mless.experiment.problems.tables import read_rows
from lm_eval_mless.log import logger
from lm_eval_mless.printing import printable

_USE_CUSTOM = "For problems of your own, run custom_mless."
_MATH_SUBJECTS = (
    *("algebra", "counting_and_probability", "geometry", "intermediate_algebra", "number_theory"),
    *("prealgebra", "precalculus"),
)
_AIME_ANSWER = r"\d{1,3}(\^\\circ)?"


@dataclass(frozen=True)
class HubSet:
    """With the shape that a local copy must have too."""

    repository: str
    split: str
    configurations: tuple[str | None, ...] = (None,)
    has_ids: bool = False
    solution_column: str | None = None
    """Where the gold is the marked result of a worked solution."""
    answer_pattern: str = "(?s).*"


HUB_SETS = {
    "math500": HubSet("HuggingFaceH4/MATH-500", "test", has_ids=True),
    "math": HubSet("EleutherAI/hendrycks_math", "test", _MATH_SUBJECTS, solution_column="solution"),
    "aime24": HubSet("Maxwell-Jia/AIME_2024", "train", answer_pattern=_AIME_ANSWER),
    "aime25": HubSet("math-ai/aime25", "test", answer_pattern=_AIME_ANSWER),
    "gsm8k": HubSet("openai/gsm8k", "test", ("main",), solution_column="answer"),
}


def load_problems(
    problem_set: str, path: Path | None, chosen: dict[str, list[str]] | None = None, used_columns: Collection[str] = ()
) -> list[Problem]:
    """Loads a problem set, which is a key of HUB_SETS, `starter` or `custom`.

    `path` and `chosen` are the `problems` and `columns` settings. `used_columns` are those that a template sends to
    the model, and they are checked for damage as the problem's text is.
    """
    hub = HUB_SETS.get(problem_set)
    if problem_set == "starter":
        if path:
            logger.warning(f"starter_mless runs its own problems, not {path}. {_USE_CUSTOM}")
        path, chosen = Path(str(resources.files("lm_eval_mless.tasks") / "starter.jsonl")), None
    columns = Columns(chosen or {}, {column_name(name) for name in used_columns})
    if path:
        rows = read_rows(path, columns.is_header)
    elif hub:
        rows = [row for name in hub.configurations for row in hub_rows(hub.repository, name, hub.split)]
    else:
        raise ProblemsError("""custom_mless needs your file: --metadata '{"problems": "my.csv"}'.""")

    filled = [row for row in rows if any(value is not None and str(value).strip() for _, value in row.cells)]
    problems = _distinct(((row, _problem(row, columns, hub)) for row in filled), columns.used)
    source = path or (hub and hub.repository)
    if not problems:
        raise ProblemsError(f"{source}: holds no problems.")
    first = problems[0]
    preview = (
        f"{source}: {len(problems)} problems. The first is {first.problem[:300]!r}, with the gold {first.answer!r}."
    )
    logger.info(printable(preview))
    return problems


def _problem(row: Row, columns: Columns, hub: HubSet | None) -> Problem:
    if hub is None:
        return columns.to_problem(row)
    if hub.has_ids and not columns.given_id(row):
        raise row.refuse(f"a problem of {hub.repository} has a `unique_id`. {_USE_CUSTOM}")
    if hub.solution_column and "answer" not in columns.chosen:
        if hub.solution_column not in dict(row.cells):
            raise row.refuse(f"a problem of {hub.repository} has a `{hub.solution_column}`. {_USE_CUSTOM}")
        columns = replace(columns, chosen={**columns.chosen, "answer": [hub.solution_column]})
        return columns.to_problem(row, is_solution=True)
    problem = columns.to_problem(row)
    if not re.fullmatch(hub.answer_pattern, problem.answer):
        raise row.refuse(f"{problem.answer!r} cannot be an answer of {hub.repository}. {_USE_CUSTOM}")
    return problem


def _distinct(read: Iterable[tuple[Row, Problem]], used_columns: Collection[str]) -> list[Problem]:
    found: dict[str, tuple[Row, Problem]] = {}
    copies = []
    for row, problem in read:
        first_row, first = found.setdefault(problem.problem_id, (row, problem))
        if first.problem != problem.problem:
            raise row.refuse(f"repeats the id {problem.problem_id!r} of {first_row.place}.")
        if first.answer != problem.answer:
            raise row.refuse(f"repeats the problem of {first_row.place}, with another answer.")
        for name in used_columns:
            if first.columns.get(name) != problem.columns.get(name):
                raise row.refuse(f"repeats the problem of {first_row.place}, with another `{name}`. Give each an `id`.")
        if first_row is not row:
            copies.append(f"{row.place} repeats {first_row.place}")
    if copies:
        logger.warning(f"Duplicate problems run once. There are {len(copies)}: {'; '.join(copies[:3])}.")
    return [problem for _, problem in found.values()]
