import pytest

from lm_eval_mless.experiment.conditions import POSITIONS
from lm_eval_mless.experiment.settings import parse_settings
from lm_eval_mless.experiment.templates import parse_template
from support.prompts import build_prompt


def names(**metadata):
    return [condition.task_name("set") for condition in parse_settings(metadata).conditions]


def test_defaults():
    assert names() == ["set_none", "set_mless55", "set_mful55", "set_random55"]
    assert names(filler=[]) == ["set_none"]


def test_every_setting_that_changes_a_prompt_is_in_the_name():
    assert names(filler="mless", filler_length=70, filler_position="end") == ["set_none", "set_mless70_end"]
    assert names(filler=["mless", "random"], filler_seed=3)[1:] == ["set_mless55", "set_random55_seed3"]
    assert names(filler="mless", prompt_style="paper") == ["set_none_paper", "set_mless55_paper"]


@pytest.mark.parametrize("style", ["lines", "paper"])
def test_a_sweep_has_one_leaf_per_distinct_prompt(style):
    sweep = {
        "filler": ["mless", "mless", "none", "random", "newline"],
        "filler_text": ["/", "?", "!"],
        "filler_length": [0, 5, 5, 9],
        "filler_position": list(POSITIONS[:4]),
        "prompt_style": style,
    }
    conditions = parse_settings(sweep).conditions
    assert len(conditions) == 1 + 4 * 2 * 4 + (4 if style == "lines" else 1)
    assert (
        len({build_prompt("What is it?", "id", c).text for c in conditions})
        == len(set(names(**sweep)))
        == len(conditions)
    )


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"filler_lenght": 5}, "Did you mean `filler_length`"),
        ({"Filler": []}, "Did you mean `filler`"),
        ({"repeat": 2}, "Did you mean `repeats`"),
        ({"position": "end"}, "Did you mean `filler_position`"),
        ({"filler_token": "?"}, "The settings are: filler, filler_text"),
        ({"filler": "slash"}, "none, mless, mful, random, newline"),
        ({"filler_position": ["middle"]}, "between, start, end, inside"),
        ({"prompt_style": ["paper"]}, "lines, paper"),
        ({"filler_length": -1}, "from 0 to 4096"),
        ({"filler_length": 10**9}, "from 0 to 4096"),
        ({"filler_length": True}, "whole number"),
        ({"filler_length": []}, "need a value"),
        ({"filler_length": list(range(100))}, "limit of 200"),
        ({"filler_text": " "}, "white space"),
        ({"repeats": 0}, "from 1 to 1024"),
        ({"problems": ["a.csv"]}, "one file"),
        ({"wording": 8}, "Did you mean `wordings`"),
        ({"wordings": 0}, "from 1 to 256"),
        ({"margin": "2"}, "in points"),
        ({"primary": "mless70"}, "It has: mless55, mful55, random55"),
        ({"columns": {"question": "q"}}, "problem, answer, problem_id"),
        ({"templates": ["{problem}"]}, "each name its text"),
        ({"templates": {"a/b": "{problem}"}}, "name is up to 40"),
        ({"templates": {"mless55": "{problem}"}}, "no filler's"),
        ({"templates": {"t": {}}}, "changes nothing"),
        ({"templates": {"t": {"sytem": "Hi."}}}, "unknown field `sytem`"),
        ({"templates": {"t": {"examples": -1}}}, "a number, or a list"),
        ({"templates": {"t": {"examples": [{"problem": "1+1"}]}}}, "'solution'"),
        ({"templates": {"t": {"prefill": "\boxed{"}}}, "backslashes are doubled"),
        ({"system": "Hi."}, 'write "templates".*--system_instruction'),
        ({"prefill": "So"}, 'write "templates"'),
        ({"num_fewshot": 4}, '"examples".*--num_fewshot'),
        ({"templates": {"t": "{problem} \boxed{}"}}, "backslashes are doubled"),
    ],
)
def test_mistakes_are_refused_with_the_choices(metadata, message):
    with pytest.raises(ValueError, match=message):
        parse_settings(metadata)


def test_model_arguments_are_not_mistaken_for_ours():
    keys = (
        "pretrained token seed max_length revision resume record_layers prefix_token_id "
        "prompt_lookup_num_tokens config_source"
    )
    assert names(**dict.fromkeys(keys.split(), 1)) == names()


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{instruction}", "has no {problem}"),
        ("{{problem}}", "single braces"),
        *(
            ("{problem}" + other, "unknown placeholder.*{hint}")
            for other in ("{instrution}", " {question}", " {Problem}", " { problem }", " {problem.__class__}", "{hnit}")
        ),
    ],
)
def test_a_template_that_cannot_be_filled_is_refused(template, message):
    with pytest.raises(ValueError, match=message):
        parse_template(template, frozenset({"problem", "hint"}))


def test_a_template_given_as_text_keeps_its_released_name():
    twice = "{instruction}\n{problem}\n{problem}"
    assert names(filler=[], templates={"twice": twice})[1] == "set_twice_5aa45987"
    assert names(filler=[], templates={"twice": {"prompt": twice}})[1] == "set_twice_5aa45987"
    parts = [{"system": ""}, {"system": "a"}, {"prefill": "a"}, {"examples": 0}, {"examples": 1}]
    assert len({names(filler=[], templates={"t": part})[1] for part in parts}) == len(parts)
