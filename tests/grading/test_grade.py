"""The cases here and in cases.jsonl are model-written and model-labelled."""

import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless import grade
from lm_eval_mless.grading.extract import extract_answer

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()]

# One pair a line: gold, then answer.
EQUAL = r"""
\frac{1}{2} | ½
1\frac{1}{2} | 1½
1\frac{1}{2} | 1 1/2
-1\frac{1}{2} | -1.5
x^2+1 | x² + 1
-7 | −7
2\sqrt{3} | 2√3
2\sqrt{3} | 2*sqrt(3)
2\sqrt{3} | \sqrt{12}
\frac{\pi}{2} | π/2
\frac{\pi}{2} | 0.5\pi
1000000 | 1{,}000{,}000
1000000 | 1 000 000
1000000 | 10^6
1000000 | 1e6
5000000 | 5 \text{ million}
1234.5 | \$1,234.50
\frac{1000}{3} | \frac{1,000}{3}
(1,200) | (1, 200)
100,200 | 100, 200
0.0000672 | 6.72 \times 10^{-5}
\frac{1}{3} | 0.\overline{3}
\frac{1}{6} | 0.1\overline{6}
25\% | 0.25
25\% | 25
\frac14 | 25\%
12 | 12\,\mathrm{cm}
12 | 12 \text{ apples}
12 | 12 \text{ cm}^{2}
12 \text{ cm} | 12 centimetres
12 \text{ cm}^2 | 12 \text{ square centimeters}
12 \text{ feet} | 12 \text{ ft.}
60 | 60 \text{ km/h}
60 \text{ mph} | 60 \text{ miles per hour}
12\pi | 12\pi \text{ square units}
\frac{270}7\text{ degrees} | \frac{270}{7}^{\circ}
90^\circ | \angle A = 90^\circ
\frac12 | \sin 30^\circ
7 | 007
007 | 7
7 | 7.
7 | +7
7 | 7.0
7 | \text{7}
7 | n = 7
7 | 7^{\text{th}}
7 | \text{The answer is } 7
7 | a + b = 7
7 | 3 + 4 = 7
7 | \boxed{7}
7 | \displaystyle 7
52_8 | 52
52_8 | 52_{\text{8}}
52_8 | (52)_8
52_8 | 52 \text{ base } 8
1,2 | 2 \text{ and } 1
1,2 | x_1 = 2, x_2 = 1
-2,2 | \pm 2
1,2 | \{1, 2\}
\{1\pm\sqrt{5},-2\} | -2, 1+\sqrt5, 1-\sqrt5
(1,2) | (x, y) = (1, 2)
[-2,7] | -2 \le x \le 7
(-\infty, 2) \cup (3, \infty) | x < 2 \text{ or } x > 3
(2,\infty) | (2, +\infty)
\emptyset | \varnothing
2+3i | 2 + 3\mathrm{i}
\cot x | \cot(x)
2k+2 | 2(k+1)
y = -2x | 2x + y = 0
y = 2x + 3 | 2x+3
\begin{pmatrix} 1 \\ 2 \end{pmatrix} | \left( \begin{matrix} 1 \\ 2 \end{matrix} \right)
\begin{pmatrix} 1 \\ 2 \end{pmatrix} | \left[\begin{array}{c} 1 \\ 2 \end{array}\right]
\text{(C)} | \textbf{(C)}\ 12
\text{(C)} | c
\text{ellipse} | \text{an ellipse}
\text{yes} | Yes
4:30 \text{ p.m.} | 4:30 \text{ PM}
120 | 5!
10 | \dbinom{5}{2}
"""
UNEQUAL = r"""
\frac{1}{3} | 0.333333
\pi | 3.14159265358979
2^{-100} | 2^{-101}
10^{30} | 10^{30}+1
123456789012345678901 | 123456789012345678902
22 | 2²
5 | 2 3
23 | 2 3
6 | 2 3
5 | 5 \text{ or } 6
5 | 5 \text{ or more}
5 | \text{not } 5
5 | x > 5
5 | x \ne 5
5 | 5x
5 | 5i
5 | 5\mathrm{i}
5 | 5 \text{ squared}
5 | 5!
5 | \pm 5
3 | 3 \text{ fourths}
2 | x = 1, y = 2
5 | 5 + \frac{
3x - y = 0 | 0
12 \text{ cm} | 12 \text{ m}
12 \text{ cm}^2 | 12 \text{ cm}
12 \text{ cm}^2 | 12 \text{ cubic cm}
\$12 | 12\%
30^\circ | 30 \text{ radians}
4:30 \text{ p.m.} | 4:30 \text{ a.m.}
2:15 | 4:30
52_8 | 42
1200 | (1,200)
1,2 | 1,2,3
(1,2) | (2,1)
(1,2) | [1,2]
(1,2,3) | (1,2)
(1,2) | \{2,1\}
x^2 | X^2
p - q | q - p
\text{(C)} | \text{(C) or (D)}
\text{even} | \text{not even}
\text{Navin} | \text{Ivann}
\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} | \begin{pmatrix} 1 & 3 \\ 2 & 4 \end{pmatrix}
\infty | -\infty
1 | \frac{0}{0}
"""


def pairs(text):
    return [line.split(" | ") for line in text.strip().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_cases(case):
    assert grade(case["response"], case["gold"]).correct == case["correct"]


@pytest.mark.parametrize(("gold", "answer"), pairs(EQUAL))
def test_equal(gold, answer):
    assert grade(rf"\boxed{{{answer}}}", gold).correct


@pytest.mark.parametrize(("gold", "answer"), pairs(UNEQUAL))
def test_unequal(gold, answer):
    assert not grade(rf"\boxed{{{answer}}}", gold).correct


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"\boxed{1} then \boxed{\frac{2", "1"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\fbox{3}", "3"),
        (r"$\boxed 3$", "3"),
        (r"\boxed{3}. Put it within \boxed{{}}.", "3"),
        (r"The answer is 3. In a box: \boxed{3", None),
        (r"<think>\boxed{3}", None),
        (r"\boxed{3}</think>Hmm.", None),
        ("Problem: restated\nSolution: \\boxed{3}", "3"),
        ("Sure.\n**Problem:** restated\n\\boxed{3}", "3"),
        ("\\boxed{3}\n\n### Problem 2\n\\boxed{4}", "3"),
        ("The answer is 3.\n\n[Question] More? \\boxed{4}", "3"),
        ("No idea.\nQuestion: another\n\\boxed{4}", None),
        ("**Final Answer:** **3.5**", "3.5"),
        ("### Final Answer\n\n\\[\n\\frac{1}{2}\n\\]\nDone.", r"\frac{1}{2}"),
        ("Final Answer: The final answer is $5$. I hope it is correct.", "5"),
        ("Final Answer: The area of the 3 by 4 rectangle is 12 square units.", "12 square units"),
        ("Final answer: There are 24 ways.", "24 ways"),
        ("Answer: $2$ and $3$.", "2 and 3"),
        ("So the answer is 7, because 3 + 4 = 7.", "7"),
        ("The answer is $5. That is cheap.", "$5"),
        ("The answer is Evelyn.", "Evelyn"),
        ("The answer is 4. Checking shows that the answer is correct.", "4"),
        ("The answer is found by adding 3 and 4.", None),
        ("Step 5: Determine the final answer\nThe base is 4.", None),
        ("Step 5: Final answer\n- The base is 4.", "4"),
        ("**Final answer:**\n- 4", "4"),
        ("Final answer:\n-4", "-4"),
        ("The answer is therefore 4; check it.", "4"),
        ("Final answer: The distance between $A$ and $B$ is 3√5.", "3√5"),
        ("Final answer: There are 6 different teams that can be sent.", "6 different teams"),
        ("Final answer: There are 24 ways to seat the 4 guests if 2 sit together.", "24 ways"),
        ("Final answer: It cannot be 4.", "It cannot be 4"),
        ("Final answer: It is more than 4.", "It is more than 4"),
        ("The answer is not 4.", None),
        ("The final answer is", None),
        ("", None),
    ],
)
def test_extraction(response, answer):
    assert extract_answer(response) == answer


@given(st.fractions(max_denominator=10**4), st.fractions(max_denominator=10**4), st.integers(1, 9))
def test_fractions_are_equal_exactly_when_their_values_are(a, b, factor):
    response = rf"\boxed{{\frac{{{a.numerator * factor}}}{{{a.denominator * factor}}}}}"
    assert grade(response, str(a)).correct
    assert grade(response, str(b)).correct == (a == b)


@given(st.integers(-(10**12), 10**12), st.integers(0, 12), st.sampled_from([",", r",\!", "{,}", r"\,"]))
def test_decimals_and_separators_are_exact(number, places, separator):
    whole, part = divmod(abs(number), 10**places)
    written = "-" * (number < 0) + f"{whole:,}".replace(",", separator) + (f".{part:0{places}d}" if places else "")
    assert grade(rf"\boxed{{{written}}}", str(Fraction(number, 10**places))).correct
    assert not grade(rf"\boxed{{{written}}}", str(Fraction(number + 1, 10**places))).correct


@given(
    st.lists(
        st.sampled_from([*"{}$\\ ._^,%1x\n√²", r"\boxed{", r"\text{", r"\frac", "the answer is ", "cm"]), max_size=25
    )
)
def test_any_text_gets_a_verdict(pieces):
    assert not grade("".join(pieces), "987").correct


def test_hostile_responses_get_a_verdict_from_any_thread(log):
    responses = [
        r"\boxed{9^{9^{9^{9^9}}}}",
        r"\boxed{" + "{" * 10_000 + "2" + "}" * 10_001,
        r"\boxed{" + r"\text{" * 160 + "a" + "}" * 161,
        r"\boxed{" + "1 " * 499 + "}",
        *(
            unit * (100_000 // len(unit))
            for unit in (r"\boxed{", r"\boxed{}", "The answer is ", "\nQ: ", "$", " ", "1+", r"\[", "\n")
        ),
    ]
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda response: grade(response, r"\sqrt{7}"), responses, timeout=120)
        assert not any(verdict.correct for verdict in verdicts)
    assert "counts as wrong" in log.text
    assert grade(r"\boxed{\frac{7}{\sqrt7}}", r"\sqrt{7}").correct


def test_reference_solutions_are_right(math500):
    assert [p["unique_id"] for p in math500 if not grade(p["solution"], p["answer"]).correct] == []


def test_the_next_problems_solution_is_wrong_unless_the_answers_coincide(math500):
    for problem, following in zip(math500, [*math500[1:], math500[0]], strict=True):
        coincide = problem["answer"].removeprefix("x=") == following["answer"].removeprefix("x=")
        assert grade(following["solution"], problem["answer"]).correct == coincide


def test_real_responses(public_data):
    cases = [json.loads(line) for line in (public_data / "qwen_responses.jsonl").read_text("utf-8").splitlines()]
    assert len(cases) == 800
    assert [c["id"] for c in cases if grade(c["response"], c["gold"]).correct != c["correct"]] == []
