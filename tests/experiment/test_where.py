import pytest

from lm_eval_mless.experiment.problems.problem import ProblemsError
from lm_eval_mless.experiment.settings import parse_settings
from lm_eval_mless.harness.sources.own import ProblemSet

TABLE = "problem,answer,Difficulty,Source Book\n1+1,2,1,a\n2+2,4,2,a\n3+3,6,3,b\n4+4,8,1,b\n"


def answers(tmp_path, where):
    (tmp_path / "mine.csv").write_text(TABLE)
    settings = parse_settings({"problems": tmp_path / "mine.csv", "where": where})
    return [problem.answer for problem in ProblemSet("custom", settings).problems]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({}, ["2", "4", "6", "8"]),
        ({"level": [1, "3"]}, ["2", "6", "8"]),
        ({"Source Book": "a"}, ["2", "4"]),
        ({"level": 1, "source_book": "b"}, ["8"]),
    ],
)
def test_where_keeps_the_problems_with_the_wanted_values(tmp_path, where, expected):
    assert answers(tmp_path, where) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"levle": 1}, "no problem has such a column"),
        ({"level": [1, 4]}, "'4', which no problem has. Some are: '1', '2', '3'"),
        ({"level": 2, "source_book": "b"}, "No problem meets all"),
    ],
)
def test_a_choice_that_matches_nothing_is_refused(tmp_path, where, message):
    with pytest.raises(ProblemsError, match=message):
        answers(tmp_path, where)


def test_another_task_refuses_it():
    with pytest.raises(ValueError, match="`where` has no meaning for arc_easy"):
        parse_settings({"base_task": "arc_easy", "where": {"level": 1}}, wraps_a_task=True)
