"""Options, yes and no, JSON, and answers that come first. The cases are model-written and model-labelled."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless import grade
from lm_eval_mless.grading.choices import options_of
from lm_eval_mless.grading.extraction.extract import with_json_answer_stated

NUMBERS = "How long is the rope?\n(A) 12 cm\n(B) 15 cm\n(C) 18 cm\n(D) 24 cm"
WORDS = "What kind of function is f? A. odd B. even C. neither"
POINTS = r"Where does it cross the axis? $\textbf{(A)}\ (5,0) \qquad \textbf{(B)}\ (0,5) \qquad \textbf{(C)}\ (0,0)$"
RANGES = "Where is the peak? (A) 0 - 2 (B) 2 - 4 (C) 4 - 6"
YES_NO = "Ann has $9, and a hat costs $7. Can she buy it?"
TOWERS = "Three towers stand on a hill, and one is 30 metres high. How many metres high is the tallest tower?"

# A problem, a response, the golds that it must match, and the golds that it must not match.
CHOICES = [
    (None, r"\boxed{(E) (0,5)}", ["E", "(E)", "(0,5)", "(E) (0,5)"], ["D", "0.5", "5", "(5,0)", "(D) (0,5)"]),
    (None, "The answer is (E) (0,5).", ["E", "(0,5)"], ["0.5", "5"]),
    (None, r"\boxed{E}", ["(E) (0,5)"], ["(0,5)"]),
    (None, r"\boxed{(0,5)}", ["(E) (0,5)"], ["E"]),
    (None, "The correct answer is **(B) No**.\n\nIt jumps at 2.", ["B", "No"], ["A", "Yes", "2"]),
    (None, "So the correct option is:\nB)After 12 minutes", ["B"], ["A"]),
    (None, "The answer is C because 3 + 4 = 7.", ["C"], ["7"]),
    (None, "Answer: C. 120", ["C"], ["D"]),
    (None, "Answer: (A) is not correct.", [], ["A"]),
    (None, "Answer: A, C", ["C, A"], ["A", "C"]),
    (None, "The answer is (A) or (B).", [], ["A", "B"]),
    (None, r"\boxed{(a)(b)}", ["ab"], ["A", "b"]),
    (None, r"\boxed{C + 4x}", ["4x + C"], ["C", "4x"]),
    (None, r"\boxed{(a) 3; (b) 5}", [], ["(a) 3; (b) 4", "3", "A"]),
    (None, r"\boxed{A (3, 4)}", ["A(3, 4)"], ["A (1, 2)"]),
    (None, "So he saves $2 with option B.", ["2"], ["B"]),
    (None, r"\boxed{0.2 - 0.4}", ["0.2-0.4"], ["0.4 - 0.6"]),
    (NUMBERS, r"\boxed{15}", ["B", "15"], ["A", "C"]),
    (NUMBERS, "So the rope is 15 cm long.", ["B"], ["A"]),
    (NUMBERS, r"\boxed{15 \text{ m}}", [], ["B"]),
    (NUMBERS, r"\boxed{16}", [], ["A", "B", "C", "D"]),
    (NUMBERS, "The answer is B.", ["B", "15", "15 cm"], ["A", "12"]),
    (NUMBERS, "The answer is (B) 18 cm.", [], ["B", "C", "15", "18"]),
    (NUMBERS, "The answer is (B) 15 or 18.", [], ["B", "C"]),
    (NUMBERS, "(B) 15 cm", ["B", "15"], ["A"]),
    (NUMBERS, "(B) 15 cm\n\nEach of the 3 parts is 5 cm.", ["B"], ["A", "5"]),
    (NUMBERS, "(B) 15 cm\n\nWait, that is wrong. So it is 18 cm.", ["C"], ["B"]),
    (NUMBERS, "The parts add up to 15 cm.\n\nB", ["B"], ["A"]),
    (NUMBERS, "It is 3 * 5 = 15 cm, which is option B.", ["B"], ["A"]),
    (NUMBERS, "So, B is the correct answer.", ["B"], ["A"]),
    (NUMBERS, "I would choose B.", ["B"], ["A"]),
    (NUMBERS, "With 4 parts it would be B.", [], ["B"]),
    (NUMBERS, "The answer is B, 15 cm.", ["B", "15"], ["A"]),
    (NUMBERS, "Answer: b) 15 cm", ["B", "15"], ["A"]),
    (NUMBERS, "Answer: [B]", ["B"], ["A"]),
    (NUMBERS, "#### D\nThat is too long.\n\nSo the rope is 15 cm long.", ["B"], ["D"]),
    (NUMBERS, "So it is not option B.", [], ["B"]),
    (NUMBERS, "Option B is wrong.", [], ["B"]),
    (NUMBERS, "Option B is too short.", [], ["B"]),
    (NUMBERS, "So it is option A or option B.", [], ["A", "B"]),
    (NUMBERS, "It might be (B).", [], ["B"]),
    (NUMBERS, "(A) 12 cm\n(B) 15 cm\n(C) 18 cm\n(D) 24 cm", [], ["A", "D"]),
    (NUMBERS, "(A) 12 cm is too short.\n\nSo the rope is 15 cm long.", ["B"], ["A"]),
    (NUMBERS, "Option A: 12 cm.\nThe parts give 3 * 5 = 15.\nSo the rope is 15 cm long.", ["B"], ["A"]),
    (NUMBERS, "So the rope is 15 cm long. Option D would need more parts.", ["B"], ["D"]),
    (WORDS, "Therefore, the function is odd.", ["A", "odd"], ["B"]),
    (WORDS, "Therefore, the function is not odd.", [], ["A"]),
    (WORDS, "The function is odd or even.", [], ["A", "B"]),
    (WORDS, "To see if it is odd, we need the graph.", [], ["A"]),
    (WORDS, r"\boxed{\text{even}}", ["B"], ["A"]),
    (POINTS, r"\boxed{(0, 5)}", ["B", r"\text{(B)}"], ["A"]),
    (POINTS, r"\boxed{\textbf{(B)}\ (0,5)}", ["B", "(0,5)"], ["A", "(5,0)"]),
    ("When? (A) 8 A.M. (B) 9 A.M. (C) 1 P.M.", "The answer is C.", ["1 P.M."], ["9 A.M."]),
    (RANGES, "The answer is (C).", ["4 - 6"], ["0 - 2"]),
    ("Which is a half? (A) 0.5 (B) 2/4 (C) 3", r"\boxed{\frac{1}{2}}", [], ["A", "B"]),
]
YES_AND_NO = [
    (None, "The answer is yes, because 9 > 7.", ["Yes", "True"], ["No", "9"]),
    (None, "Answer: False. The sum is 5.", ["False", "no"], ["True"]),
    (None, r"\boxed{\text{No, it diverges}}", ["No"], ["Yes"]),
    (None, "Therefore, the statement is false.", ["False"], ["True"]),
    (None, "Therefore, the statement is not true.", [], ["True"]),
    (None, "Therefore, the statement is true for even n.", [], ["True"]),
    (None, "Answer: Yes, if n is even.", [], ["Yes"]),
    (None, "Answer: Yes for n = 2, and no for n = 3.", [], ["Yes", "No"]),
    (None, "Answer: No prime is left out.", [], ["No"]),
    (None, "Answer: Yes, there are 5.", ["Yes", "5"], ["No"]),
    (None, "Yes, I can help. 3 + 4 = 7.", ["7"], ["Yes"]),
    (None, "Yes, that is easy.\n\n3 + 4 = 7.\n\nSo there are 7 hens.", ["7"], []),
    (None, "Answer: Yes, but only if n is even.", [], ["Yes"]),
    ("True or false: 9 is a prime.", "False, since 9 = 3 * 3.", ["False"], ["True", "3"]),
    (YES_NO, "Yes, she can. She will have $2 left.", ["Yes"], ["No", "2"]),
    (YES_NO, "9 - 7 = 2.\n\nSo yes, she can buy it.", ["Yes"], ["No"]),
    (YES_NO, "No, she cannot. Wait, 9 is more than 7.", [], ["No"]),
    (YES_NO, "Yes, at first sight. The tax adds $3.\n\nTherefore, she cannot buy it.", [], ["Yes"]),
    ("How many are left?", "Yes, that is easy. There are 7 left.", ["7"], ["Yes"]),
]
JSON = [
    (None, '{"answer": "\\frac{1}{2}"}', ["0.5"], ["1"]),
    (None, '{"final_answer": 12, "steps": 3}', ["12"], ["3"]),
    (None, '{"answer": "1,200"}', ["1200"], ["1"]),
    (None, '{"answer": 1,200}', [], ["1"]),
    (None, '{"answer": true}', ["True"], ["False"]),
    (None, '{"answer": [1, 2]}', ["[1, 2]"], ["1", "2"]),
    (None, '{"answer": "2\\u03c0"}', [r"2\pi"], ["2"]),
    (None, '{"reasoning": "At first the answer is 5.", "answer": "6"}', ["6"], ["5"]),
    (None, '{"answer": "6", "reasoning": "Step 1 gives \\\\boxed{5}."}', ["6"], ["5"]),
    (None, 'The format is {"answer": 0}.\n\nSo it is \\boxed{5}.', ["5"], ["0"]),
    (None, 'The format is {"answer": 0}.\n\n2 + 3 = 5. The answer is 5.', ["5"], ["0"]),
    (None, 'So it is \\boxed{5}.\n\nThe format was {"answer": "<number>"}.', ["5"], []),
    (None, '{"answer": null, "reasoning": "It needs 5 more facts."}', [], ["5"]),
]
ORDER = [
    (TOWERS, "The tallest tower is 45 metres high. The others reach 30 and 12.", ["45"], ["30", "12"]),
    (TOWERS, "One tower is 30 metres high. The tallest tower is 45 metres high.", ["45"], ["30"]),
    (TOWERS, "The tallest tower is 45 metres high. With its roof, it comes to 45 + 5 = 50.", ["50"], ["45"]),
    (TOWERS, "The tallest tower is 45 metres high. But the roof makes it 50.", ["50"], ["45"]),
    (TOWERS, "The tallest tower is 45 metres high.\n\nThe smallest is 30 - 18 = 12 metres.", [], ["30"]),
    (TOWERS, "The tallest tower is 45 metres high.\n\n30 + 15 = 45\n\nThe other one has 12.", ["45"], ["12"]),
    (None, "12\n\nShe started with 20 and gave 8 away.", ["12"], ["8", "20"]),
    (None, "She has 12 left.\nExplanation: She began with 20 and gave away 8.", ["12"], ["8", "20"]),
    (None, "1.\nShe gives away 8 of the 20.\nShe keeps 12.", ["12"], ["1"]),
    (None, "The walk takes 5 days. That counts the 2 days of rain.", ["5"], ["2"]),
    (None, "The walk takes 5 days. This includes 2 days of rain.", ["5"], ["2"]),
    (None, "The answer is 11. Actually, it is 12.", ["12"], ["11"]),
    (None, "The answer is 11. Wait, I forgot one. 11 + 1 = 12.", ["12"], ["11"]),
    (None, "The answer is 11. Wait, let me check: 11 * 2 = 22, as required.", ["11"], ["22"]),
    (None, "The answer is 11. It is actually a prime, like 13.", ["11"], ["13"]),
    (None, "The answer is 11. That is wrong.", [], ["11"]),
    (None, "Answer:\nShe earns $30 and $40. Therefore, she earns $70 in all.", ["70"], ["40"]),
    ("She needs 39 shirts, in packs of 13. How many packs?", "So she buys 3 packs to get 39 shirts.", ["3"], ["39"]),
    ("What is the least warmth that it needs?", "So it must have at least 68 degrees.", ["68"], []),
    ("How many bags have at least 60 buttons?", "There are two bags with at least 60 buttons.", ["2"], ["60"]),
    ("When does f first reach 2?", "It first reaches 2 when the input is 1.", ["1"], ["2"]),
    ("How many are left?", "There are three objects left.", ["3"], []),
    ("What is x?", "So x = 12. These are the two steps.", [], ["2"]),
]


@pytest.mark.parametrize(("problem", "response", "right", "wrong"), CHOICES + YES_AND_NO + JSON + ORDER)
def test_a_response(problem, response, right, wrong):
    accepted = [gold for gold in right + wrong if grade(response, gold, cut_off=False, problem=problem).correct]
    assert accepted == right


@pytest.mark.parametrize("response", ['{"answer": 12', '{"answer": "12', "It is 15 cm.\n\nB"])
def test_a_response_that_is_cut_off_in_its_answer_has_none(response):
    assert grade(response, "12", cut_off=True, problem=NUMBERS).reason == "cut_off"


@pytest.mark.parametrize(
    "problem", ["Find P(A) if P(B) = 0.5.", "Ann walks from A. to the shop.", "(B) comes before (A).", ""]
)
def test_a_problem_without_options(problem):
    assert options_of(problem) == {}


@given(
    st.lists(st.sampled_from(["12", "-3/4", "x + 1", r"\frac{1}{2}", "(0, 5)", "due east"]), min_size=2, max_size=6),
    st.sampled_from(["({}) ", "{}) ", "{})", "{}. ", "{}: ", r"\textbf{{({})}}\ "]),
    st.sampled_from(["\n", " ", r" \qquad "]),
)
def test_options_are_read_back_in_any_layout(texts, label, separator):
    options = dict(zip("ABCDEF", texts, strict=False))
    listed = separator.join(label.format(letter) + text for letter, text in options.items())
    assert options_of(f"A train runs from A to B. Which is it?\n{listed}") == options


@given(st.text(r'ab1 \{}",:π', min_size=1), st.text(), st.booleans(), st.sampled_from([None, 2]))
def test_a_json_answer_is_read_back(answer, reasoning, is_first, indent):
    fields = [("answer", answer), ("reasoning", reasoning)]
    written = json.dumps(dict(fields if is_first else reversed(fields)), indent=indent)
    assert with_json_answer_stated(written) == f"\nAnswer: {answer}\n"
