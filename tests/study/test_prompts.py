import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless.study.conditions import FILLERS, POSITIONS, STYLES, Condition
from lm_eval_mless.study.prompts import build_prompt, filler_text, sentence_pool

LINES = r"Please reason step by step, and put your final answer within \boxed{}."
PAPER = r"Please reason step by step and put your final answer within \boxed{{}}."


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (Condition(), f"{LINES}\nAdd it."),
        (Condition("mless", 55), f"{LINES}\n{'/ ' * 54}/\nAdd it."),
        (Condition("mful", 2, "start"), f"he he\n{LINES}\nAdd it."),
        (Condition("mless", 2, "end"), f"{LINES}\nAdd it.\n/ /"),
        (Condition("text", 2, "inside", text="?"), f"{LINES}\nAdd ? ? it."),
        (Condition("newline"), f"{LINES}\n\nAdd it."),
        (Condition(style="paper"), f"{PAPER}Add it."),
        (Condition("mless", 2, style="paper"), f"{PAPER}/ /Add it."),
    ],
)
def test_prompts_are_exact(condition, text):
    assert build_prompt("Add it.", "id", condition).text == text


@given(
    st.text("ab /\n{}é", min_size=1).filter(lambda text: text == text.strip()),
    st.builds(
        Condition.of,
        st.sampled_from(FILLERS),
        st.integers(1, 9),
        st.sampled_from(POSITIONS),
        st.integers(0, 5),
        st.sampled_from(STYLES),
    ),
)
def test_spans_recover_the_parts(problem, condition):
    prompt, baseline = (build_prompt(problem, "id", c) for c in (condition, Condition(style=condition.style)))
    inserted = range(*prompt.inserted)
    assert prompt.text[: inserted.start] + prompt.text[inserted.stop :] == baseline.text
    assert prompt.text[slice(*prompt.filler)] == filler_text(condition, "id")
    assert "".join(prompt.text[at] for at in range(*prompt.question) if at not in inserted) == problem


def test_random_filler_is_fixed_by_seed_and_problem():
    texts = [filler_text(Condition("random", 55, seed=seed), problem) for seed in (0, 1) for problem in "ab"]
    assert len(set(texts)) == 4
    assert {len(text.split(" ")) for text in texts} == {55}
    assert len(filler_text(Condition("random", 4096), "a").split()) == 4096
    # Pinned: a change here changes the prompts of released tasks.
    assert filler_text(Condition("random", 6), "test/algebra/1.json") == "The children built a den from"


def test_the_sentence_pool_holds_no_numbers():
    words = set(re.findall(r"\w+", " ".join(sentence_pool()).lower()))
    numbers = "zero one two three four five six seven eight nine ten eleven twelve twenty hundred thousand million"
    numbers += " first second third half quarter once twice single double pair couple dozen both"
    assert all(word.isalpha() for word in words)
    assert words.isdisjoint(numbers.split())
