"""The named problem sets, and where each comes from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from lm_eval_mless.log import logger
from lm_eval_mless.study.problems.columns import given_id, is_blank, is_header, to_problem
from lm_eval_mless.study.problems.hub import hub_rows
from lm_eval_mless.study.problems.tables import ProblemsError, Row, read_rows

_USE_CUSTOM = "For problems of your own, run custom_mless."


def _math500_answer(row: Row, answer: str) -> str:
    if not given_id(row):
        raise ProblemsError(f"{row.place}: a MATH-500 problem has a `unique_id`. {_USE_CUSTOM}")
    return answer


def _aime_answer(row: Row, answer: str) -> str:
    if not re.fullmatch(r"\d{1,3}(\^\\circ)?", answer):
        raise ProblemsError(f"{row.place}: an AIME answer is 0 to 999, not {answer!r}. {_USE_CUSTOM}")
    return answer


def _gsm8k_answer(row: Row, solution: str) -> str:
    _, mark, answer = solution.rpartition("####")
    if not mark or not answer.strip():
        raise ProblemsError(f"{row.place}: a GSM8K solution ends with `#### answer`. {_USE_CUSTOM}")
    return answer.strip()


@dataclass(frozen=True)
class HubSet:
    repository: str
    split: str
    gold: Callable[[Row, str], str]
    """Gives the gold answer, and refuses a row that cannot be from this set."""
    configuration: str | None = None


HUB_SETS = {
    "math500": HubSet("HuggingFaceH4/MATH-500", "test", _math500_answer),
    "aime24": HubSet("Maxwell-Jia/AIME_2024", "train", _aime_answer),
    "aime25": HubSet("math-ai/aime25", "test", _aime_answer),
    "gsm8k": HubSet("openai/gsm8k", "test", _gsm8k_answer, "main"),
}


def load_problems(problem_set: str, path: Path | None) -> list[dict[str, str]]:
    """`problem_set` is a key of HUB_SETS, `starter` or `custom`; `path` is the `problems` setting."""
    hub = HUB_SETS.get(problem_set)
    if problem_set == "starter":
        if path:
            logger.warning(f"starter_mless runs its own problems, not {path}. {_USE_CUSTOM}")
        path = Path(str(resources.files("lm_eval_mless.tasks") / "starter.jsonl"))
    if path:
        rows = read_rows(path, is_header)
    elif hub:
        rows = hub_rows(hub.repository, hub.configuration, hub.split)
    else:
        raise ProblemsError("""custom_mless needs your file: --metadata '{"problems": "my.csv"}'.""")

    problems, places = [], dict[str, str]()
    for row in rows:
        if is_blank(row):
            continue
        problem = to_problem(row)
        if hub:
            problem["answer"] = hub.gold(row, problem["answer"])
        if problem["problem_id"] in places:
            repeated = f"the id {given_id(row)!r}" if given_id(row) else "the problem"
            raise ProblemsError(f"{row.place}: repeats {repeated} of {places[problem['problem_id']]}.")
        places[problem["problem_id"]] = row.place
        problems.append(problem)
    if not problems:
        raise ProblemsError(f"{path or problem_set}: holds no problems.")
    return problems
