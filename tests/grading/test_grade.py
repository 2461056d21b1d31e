"""The cases here and in cases.jsonl are model-written and model-labelled."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless import grade
from lm_eval_mless.grading import isolation
from lm_eval_mless.grading.extract import extract
from lm_eval_mless.grading.thought import opens_thought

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
7 | "7"
7 | **7**
7 | \text{seven}
7 | \text{Day 7}
7 | \text{about } 7
\lvert x \rvert | abs(x)
\begin{pmatrix} 1 \\ 2 \\ 3 \end{pmatrix} | [1, 2, 3]^T
3 | 3\text{rd place}
3 | 3^{\text{rd}} \text{ floor}
8 | 8 \text{ fewer booths}
101_2 | 101 \text{ base two}
(1,2) | \begin{bmatrix} 1 & 2 \end{bmatrix}
\begin{pmatrix} 1 \\ 2 \end{pmatrix} | \langle 1, 2 \rangle
\begin{pmatrix} 1 \\ 2 \end{pmatrix} | \begin{pmatrix} 1 \\[0.5em] 2 \end{pmatrix}
(1,2) | x = 1, y = 2
\ln 2 | ln(2)
x^2 | x**2
\sqrt{a}\sqrt{b} | \sqrt{ab}
2\ln x | \ln(x^2)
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
x | \sqrt{x^2}
7 | \text{Not 7}
7 | \text{Over 7}
x | \lvert x \rvert
[3,10] | 3, 10
(3,10) | \{3, 10\}
(3,10) | x = 3, x = 10
3,10 | [3,10]
3,10 | 3 \le x \le 10
6 | 6 \text{ more than Tom}
\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} | (1,2,3,4)
"""


def pairs(text):
    return [line.split(" | ") for line in text.strip().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_cases(case):
    graded = grade(case["response"], case["gold"], case.get("cut_off"), case.get("thinking", False))
    assert graded.correct == case["correct"]
    assert graded.reason != "undecided"


@pytest.mark.parametrize(("gold", "answer"), pairs(EQUAL))
def test_equal(gold, answer):
    assert grade(rf"\boxed{{{answer}}}", gold).correct


@pytest.mark.parametrize(("gold", "answer"), pairs(UNEQUAL))
def test_unequal(gold, answer):
    assert not grade(rf"\boxed{{{answer}}}", gold).correct


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"\boxed{1} then \boxed{\frac{2", None),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\fbox{3}", "3"),
        (r"\boxed{7}. No wait, \boxed", None),
        (r"\boxed{\phantom{0}} \boxed{\text{}} The answer is 4.", "4"),
        ("> __Answer:__ 4", "4"),
        (r"$\boxed 3$", "3"),
        (r"\boxed{3}. Put it within \boxed{{}}.", "3"),
        (r"The answer is 3. In a box: \boxed{3", "3"),
        (r"<think>\boxed{3}", None),
        (r"\boxed{3}</think>Hmm.", None),
        ("Problem: restated\nSolution: \\boxed{3}", "3"),
        ("Sure.\n**Problem:** restated\n\\boxed{3}", "3"),
        ("\\boxed{3}\n\n### Problem 2\n\\boxed{4}", "3"),
        ("The answer is 3.\n\n[Question] More? \\boxed{4}", "3"),
        ("No idea.\nQuestion: another\n\\boxed{4}", "4"),
        ("**Final Answer:** **3.5**", "3.5"),
        ("### Final Answer\n\n\\[\n\\frac{1}{2}\n\\]\nDone.", r"\frac{1}{2}"),
        ("Final Answer: The final answer is $5$. I hope it is correct.", "5"),
        ("Final Answer: The area of the 3 by 4 rectangle is 12 square feet.", "12 square feet"),
        ("Final answer: There are 24 ways.", "24"),
        ("Answer: $2$ and $3$.", "2 and 3"),
        ("So the answer is 7, because 3 + 4 = 7.", "7"),
        ("The answer is $5. That is cheap.", "$5"),
        ("The answer is Evelyn.", "Evelyn"),
        ("The answer is 4. Checking shows that the answer is correct.", "4"),
        ("The answer is found by adding 3 and 4.", None),
        ("Step 5: Determine the final answer\nThe base is 4, and", None),
        ("Step 5: Final answer\n- The base is 4.", "4"),
        ("**Final answer:**\n- 4", "4"),
        ("Final answer:\n-4", "-4"),
        ("The answer is therefore 4; check it.", "4"),
        ("Final answer: The distance between $A$ and $B$ is 3√5.", "3√5"),
        ("Final answer: There are 6 different teams that can be sent.", "6"),
        ("Final answer: There are 24 ways to seat the 4 guests if 2 sit together.", "24"),
        ("Final answer: It cannot be 4.", "It cannot be 4"),
        ("Final answer: It is more than 4.", "It is more than 4"),
        ("The answer is not 4.", None),
        ("The final answer is", None),
        ("", None),
    ],
)
def test_extraction(response, answer):
    assert extract(response).answer == answer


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
    assert "Undecided" in log.text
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


@pytest.mark.parametrize(
    ("response", "options", "reason"),
    [
        ("So it takes 5 hours.", {}, "right"),
        ("So it takes 5 minutes.", {}, "wrong"),
        ("So it takes 5 hours", {}, "cut_off"),
        ("So it takes 5 hours", {"cut_off": False}, "right"),
        ("So it takes 5 hours.", {"cut_off": True}, "cut_off"),
        ("The answer is 5", {"cut_off": True}, "cut_off"),
        ("The answer is 5. The answer is 5. The", {"cut_off": True}, "right"),
        ("So it takes 5 hours.\n\nProblem: How long is", {"cut_off": True}, "right"),
        ("So it takes 5 hours. I hope this helps!", {}, "right"),
        ("\\begin{align*}\n2t &= 10 \\\\\nt &= 5\n\\end{align*}", {}, "right"),
        ("So\n\\[\\begin{aligned} t &= 5, x = 1 \\\\ &= 6 \\\\ \\end{aligned}\\]", {}, "wrong"),
        ("It takes 5 hours.\n\nFinal Answer: \\boxed{}", {"cut_off": False}, "right"),
        ("Adding gives 5, and next I multiply.", {}, "no_answer"),
        ("It takes at least 5 hours.", {}, "no_answer"),
        ("It takes 5 hours or more.", {}, "no_answer"),
        ("It probably takes 5 hours.", {}, "no_answer"),
        ("It doesn't take 5 hours.", {}, "no_answer"),
        ("Let me check 5.", {}, "no_answer"),
        ("It takes 5 or 6 hours.", {}, "wrong"),
        ("Maybe the answer is 5.", {}, "no_answer"),
        ("", {}, "no_answer"),
        (r"\boxed{5}", {"thinking": True}, "unfinished_thought"),
        (r"[THINK]\boxed{5}", {}, "unfinished_thought"),
        (r"[THINK]\boxed{4}[/THINK]\boxed{5}", {}, "right"),
        ("<|channel>thought\n\\boxed{5}", {}, "unfinished_thought"),
        ("<|channel>thought\n\\boxed{4}<channel|>So it is 5.", {}, "right"),
        (r"analysisWe get \boxed{5}", {}, "unfinished_thought"),
        (r"analysisWe get \boxed{5}.assistantfinalNo idea.", {}, "no_answer"),
    ],
)
def test_reasons(response, options, reason):
    assert grade(response, r"5 \text{ hours}", **options).reason == reason


@pytest.mark.parametrize(
    ("context", "is_open"),
    [
        ("<｜Assistant｜><think>\n", True),
        ("assistant\n<think>\n\n</think>\n\n", False),
        ("Reason inside <think> tags.\nassistant\n", False),
        ("<|start|>assistant", False),
    ],
)
def test_a_template_that_opens_thought_is_recognised(context, is_open):
    assert opens_thought(context) == is_open


def test_waiting_for_the_processor_does_not_count_against_a_comparison(monkeypatch):
    worker = isolation._Worker()
    monkeypatch.setattr(isolation, "CPU_SECONDS", 1)
    assert worker.ask("x+1", "1+x")
    process = psutil.Process(worker.process.pid)
    with ThreadPoolExecutor(1) as pool:
        verdict = pool.submit(worker.ask, "+".join(f"\\sqrt{{{n}}}" for n in range(2, 30)), "x")
        time.sleep(0.01)
        process.suspend()
        time.sleep(1.2)
        process.resume()
        assert verdict.result() is False
    assert worker.ask("9^{9^{9^{9^9}}}", r"\sqrt{7}") is None


@pytest.fixture(scope="module")
def public_responses(public_data):
    return [json.loads(line) for line in (public_data / "public_responses.jsonl").read_bytes().splitlines()]


def test_hard_public_responses(public_responses):
    verdicts = [(grade(case["response"], case["gold"]).correct, case["correct"]) for case in public_responses]
    assert sum(ours == label for ours, label in verdicts) >= 0.98 * len(verdicts)
    assert verdicts.count((True, False)) <= 2


def test_another_number_of_the_closing_sentence_is_rarely_accepted(public_responses):
    accepted = []
    for case in public_responses:
        if case["correct"] and "boxed" not in case["response"] and re.fullmatch(r"[\d,]+", case["gold"]):
            closing = re.split(r"\n|\. (?=[A-Z])", case["response"].strip())[-1].replace(",", "")
            others = {
                n for n in re.findall(r"\d+(?:\.\d+)?", closing) if float(n) != int(case["gold"].replace(",", ""))
            }
            accepted += [grade(case["response"], other).correct for other in others]
    assert len(accepted) > 150
    assert sum(accepted) <= 0.02 * len(accepted)
