"""Loads a problem set: one of the named ones, from the Hub or from a copy, or the user's own."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

import datasets
import huggingface_hub

from lm_eval_mless.common.log import logger
from lm_eval_mless.common.text import printable
from lm_eval_mless.experiment.problems.columns import Columns
from lm_eval_mless.experiment.problems.problem import Problem, ProblemsError, Row, column_name
from lm_eval_mless.experiment.problems.tables import read_rows

_USE_CUSTOM = "For problems of your own, run custom_mless."
_MATH_SUBJECTS = (
    *("algebra", "counting_and_probability", "geometry", "intermediate_algebra", "number_theory"),
    *("prealgebra", "precalculus"),
)
_AIME_ANSWER = r"\d{1,3}(\^\\circ)?"


@dataclass(frozen=True)
class HubSet:
    """A problem set on the Hugging Face Hub, with the shape that a local copy must have too."""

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
    problem_set: str,
    path: Path | None,
    chosen: dict[str, list[str]] | None = None,
    used_columns: Collection[str] = (),
    where: dict[str, list[str]] | None = None,
) -> list[Problem]:
    """Loads a problem set, which is a key of HUB_SETS, `starter` or `custom`.

    `path`, `chosen` and `where` are the `problems`, `columns` and `where` settings. `used_columns` are those that a
    template sends to the model, and they are checked for damage as the problem's text is.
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

    # Nobody can mend a row on the Hub, and a copy of all of MATH has the same few broken ones.
    skips_broken_rows = hub is not None and (path is None or problem_set == "math")
    problems = _read_problems(rows, columns, hub, skips_broken_rows)
    source = path or (hub and hub.repository)
    if not problems:
        raise ProblemsError(f"{source}: holds no problems.")
    if where:
        problems = _selected(problems, where)
    if problem_set == "math":
        problems = _interleaved(problems)
    first = problems[0]
    preview = (
        f"{source}: {len(problems)} problems. The first is {first.problem[:300]!r}, with the gold {first.answer!r}."
    )
    logger.info(printable(preview))
    return problems


def _read_problems(rows: list[Row], columns: Columns, hub: HubSet | None, skips_broken_rows: bool) -> list[Problem]:
    """Returns each distinct problem once, and warns of the rows that were odd, repeated or left out."""
    found: dict[str, tuple[Row, Problem]] = {}
    copies, errors = [], []
    for row in rows:
        if all(value is None or not str(value).strip() for _, value in row.cells):
            continue
        try:
            problem = _problem_of(hub, row, columns) if hub else columns.to_problem(row)
            first_row, first = found.setdefault(problem.problem_id, (row, problem))
            if first_row is not row:
                _check_is_a_copy(row, problem, first_row, first, columns.used)
                copies.append(f"{row.place} repeats {first_row.place}")
        except ProblemsError as error:
            if not skips_broken_rows:
                raise
            errors.append(error)
    if len(errors) >= max(len(found), 1):  # Then it is the wrong file.
        raise errors[0]
    if errors:
        logger.warning(printable(f"Rows that cannot be read are left out. There are {len(errors)}. {errors[0]}"))
    if copies:
        logger.warning(f"Duplicate problems run once. There are {len(copies)}: {'; '.join(copies[:3])}.")
    _warn_of_suspicions([row for row, _ in found.values()])
    return [problem for _, problem in found.values()]


def _problem_of(hub: HubSet, row: Row, columns: Columns) -> Problem:
    """Reads a row of a named set, and refuses one that cannot be from that set."""
    row = replace(row, delimiter="")  # These sets write no decimal commas.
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


def _check_is_a_copy(row: Row, problem: Problem, first_row: Row, first: Problem, used: Collection[str]) -> None:
    if first.problem != problem.problem:
        raise row.refuse(f"repeats the id {problem.problem_id!r} of {first_row.place}.")
    if first.answer != problem.answer:
        raise row.refuse(f"repeats the problem of {first_row.place}, with another answer.")
    for name in used:
        if first.columns.get(name) != problem.columns.get(name):
            raise row.refuse(f"repeats the problem of {first_row.place}, with another `{name}`. Give each an `id`.")


def _warn_of_suspicions(rows: list[Row]) -> None:
    """Warns once, with the first row of each kind of suspicion."""
    counts = Counter(cause for row in rows for cause in row.suspicions)
    firsts = {cause: message for row in reversed(rows) for cause, message in row.suspicions.items()}
    notes = [firsts[cause] + (f" ({count} rows are like it)." if count > 1 else ".") for cause, count in counts.items()]
    if notes:
        logger.warning(printable(f"These are read as typed, so check them. {' '.join(notes)}"))


def _selected(problems: list[Problem], where: dict[str, list[str]]) -> list[Problem]:
    """Keeps the problems that have a wanted value in each named column. A value that none has is taken for a slip."""
    rows = [problem.columns | {"subject": problem.subject, "level": problem.level} for problem in problems]
    wanted = {column_name(name): values for name, values in where.items()}
    for name, values in wanted.items():
        present = sorted({row.get(name, "") for row in rows} - {""})
        if not present:
            raise ProblemsError(f"`where` names `{name}`, but no problem has such a column.")
        if missing := [value for value in values if value not in present]:
            some = printable(", ".join(repr(value[:40]) for value in present[:12]))
            raise ProblemsError(
                f"`where` asks for the `{name}` {missing[0]!r}, which no problem has. Some are: {some}."
            )
    kept = [
        problem
        for problem, row in zip(problems, rows, strict=True)
        if all(row.get(name) in values for name, values in wanted.items())
    ]
    if not kept:
        raise ProblemsError("No problem meets all of `where` at once.")
    return kept


def _interleaved(problems: list[Problem]) -> list[Problem]:
    """Orders problems so that the first few have every subject, and any longer prefix has each in its proportion."""
    sizes, seen = Counter(problem.subject for problem in problems), Counter[str]()
    places = {}
    for problem in problems:
        places[problem.problem_id] = seen[problem.subject] / sizes[problem.subject]
        seen[problem.subject] += 1
    return sorted(problems, key=lambda problem: places[problem.problem_id])


_TIMEOUT_SECONDS = 10


def hub_rows(repository: str, configuration: str | None, split: str) -> list[Row]:
    """Returns the rows of one split of a data set."""
    try:
        with contextlib.nullcontext() if _is_reachable(repository) else _cache_only():
            dataset = datasets.load_dataset(repository, configuration, split=split)
    except Exception as error:  # The Hub client has no common base class for its errors.
        raise ProblemsError(
            f"Could not load {repository} from the Hugging Face Hub or its cache ({type(error).__name__}). "
            f"""Supply a copy of its {split} split: --metadata '{{"problems": "path/to/copy.jsonl"}}'. """
            "starter_mless needs no download."
        ) from error
    return [
        Row(f"{repository}, row {number}", [(column_name(name), value) for name, value in row.items()])
        for number, row in enumerate(dataset, 1)
    ]


def _is_reachable(repository: str) -> bool:
    """Asks the Hub once, and briefly. `load_dataset` would retry for minutes."""
    try:
        huggingface_hub.dataset_info(repository, timeout=_TIMEOUT_SECONDS)
    except Exception:
        return False
    return True


@contextlib.contextmanager
def _cache_only() -> Iterator[None]:
    before = datasets.config.HF_HUB_OFFLINE, huggingface_hub.constants.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = huggingface_hub.constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        datasets.config.HF_HUB_OFFLINE, huggingface_hub.constants.HF_HUB_OFFLINE = before
