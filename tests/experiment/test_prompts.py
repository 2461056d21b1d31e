import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless.experiment.conditions import FILLERS, POSITIONS, Condition, sentence_pool
from lm_eval_mless.experiment.prompts import Question, apply_condition, cue_length, filler_text, shared_ending
from lm_eval_mless.experiment.wordings import MAX_WORDINGS, STYLES, instructions, wording_pool
from support.prompts import build_prompt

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
        (Condition("count", 3), f"{LINES}\n1 2 3\nAdd it."),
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
        st.sampled_from(list(FILLERS)),
        st.integers(1, 9),
        st.sampled_from(POSITIONS),
        st.integers(0, 5),
        st.sampled_from(list(STYLES)),
    ),
)
def test_spans_recover_the_parts(problem, condition):
    prompt, baseline = (build_prompt(problem, "id", c) for c in (condition, Condition(style=condition.style)))
    inserted = range(*prompt.inserted)
    whole = prompt.text + prompt.prefill
    assert whole[: inserted.start] + whole[inserted.stop :] == baseline.text
    assert whole[slice(*prompt.filler)] == filler_text(condition, "id")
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


def test_a_filler_in_the_models_turn_leaves_the_users_as_it_is():
    prompt = build_prompt("Add it.", "id", Condition("count", 3, "answer"))
    assert (prompt.text, prompt.prefill) == (f"{LINES}\nAdd it.", "1 2 3\n")


@pytest.mark.parametrize(
    ("position", "text"),
    [("between", "/\nQ: Why?\nAnswer:"), ("end", "Q: Why?\n/\nAnswer:"), ("inside", "Q: / Why?\nAnswer:")],
)
def test_in_another_tasks_question_the_cue_stays_last(position, text):
    question = Question("id", "Q: Why?\nAnswer:", cue_length=cue_length("Q: Why?\nAnswer:"))
    assert apply_condition(question, Condition("mless", 1, position)).text == text


@pytest.mark.parametrize(
    ("template", "text", "filler"),
    [
        ("{instruction}\n{problem}\n{problem}", "I.\nP {problem}\nP {problem}", "P {problem}"),
        ("{instruction}\nThink hard.\n{problem}", "I.\nThink hard.\nP {problem}", "Think hard."),
        (
            "{instruction}\n{problem} Use \\frac{a}{b}, \\text{problem}.",
            "I.\nP {problem} Use \\frac{a}{b}, \\text{problem}.",
            "Use \\frac{a}{b}, \\text{problem}.",
        ),
        ("\\textbf{{problem}} {instruction} {0} {{ 7 * 7 }} %s", "\\textbf{P {problem}} I. {0} {{ 7 * 7 }} %s", ""),
    ],
)
def test_templates_are_filled_once_and_never_evaluated(template, text, filler):
    prompt = build_prompt("P {problem}", "id", Condition("template", text=template, template_name="t"), "I.")
    assert (prompt.text, prompt.text[slice(*prompt.filler)]) == (text, filler)
    assert prompt.text[slice(*prompt.question)] == "P {problem}"
    if filler:
        assert prompt.text[: prompt.inserted[0]] + prompt.text[prompt.inserted[1] :] == "I.\nP {problem}"


@pytest.mark.parametrize("style", STYLES)
def test_wordings_are_drawn_for_the_problem_and_survive_a_higher_count(style):
    pool = wording_pool(style)
    assert len(set(pool)) == len(pool) >= 2 * MAX_WORDINGS
    assert all(wording.count(STYLES[style].box) == 1 for wording in pool)
    drawn = [instructions(style, 8, str(problem), 0) for problem in range(500)]
    assert instructions(style, 1, "0", 0) == [STYLES[style].instruction]
    assert instructions(style, MAX_WORDINGS, "0", 0)[:8] == drawn[0] != instructions(style, 8, "0", 1)
    assert {len(set(own)) for own in drawn} == {8}
    assert max(Counter(wording for own in drawn for wording in own).values()) < 25


@pytest.mark.parametrize(
    ("form", "cue"),
    [
        ("Question:\n{}\nOptions:\nA. 1\nB. {}", "\nAnswer: Let's think step by step."),  # MMLU-Pro
        ("Q: {}", "\nA: Let's think step by step.\n"),  # BBH
        ("Q: {}\nOptions:\n- Yes\n- No", "\nA:"),
        ("Your task: {} Pass these tests:\n\nassert f({})", "\n[BEGIN]\n"),  # MBPP
        ("Problem:\n{}", "\n\nSolution:"),
        ("Frage: {}", "\nAntwort: Denken wir Schritt für Schritt."),
        ("{}", "\nAnswer:\nLet's think step by step."),
        ("Is {} so?", " Answer:"),
        ("{}\nA: 1\nB: None of these", ""),
        ("Tom: Hello.\nAnn: {}", ""),
        ("She put on the {}", ""),
    ],
)
def test_the_answer_cue_is_found(form, cue):
    questions = [form.format(word, word) + cue for word in ("red", "blue")]
    assert cue_length(questions[0], shared_ending(questions)) == len(cue)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{problem} Hint: {hint}", "P Hint: {problem} h"),
        ("{problem}{Worked Example}{a}", "Pw1"),
        ("\\frac{a}{a} \\text{hint} \\textbf{{a}} {b} {problem}", "\\frac{a}{a} \\text{hint} \\textbf{1} {b} P"),
        ("{hint}", "{problem} h"),
    ],
)
def test_a_template_takes_any_column_but_leaves_latex_alone(template, text):
    question = Question("id", "P", columns={"hint": "{problem} h", "worked_example": "w", "a": "1"})
    assert apply_condition(question, Condition("template", text=template, template_name="t")).text == text
