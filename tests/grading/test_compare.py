"""When a boxed answer equals the gold. The pairs are model-written and model-labelled."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless import grade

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
7 | \text{Each child gets 7 shells}
7 | \text{Result: }7
7 | \text{The area of the 3 tiles is 7 cm}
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
3 | \text{The area of the 3 tiles is 7 cm}
7 | \text{All real numbers except } 7
7 | \text{It is at least 7}
7 | \text{It is 7 or 8}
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


@pytest.mark.parametrize(("gold", "answer"), pairs(EQUAL))
def test_equal(gold, answer):
    assert grade(rf"\boxed{{{answer}}}", gold).correct


@pytest.mark.parametrize(("gold", "answer"), pairs(UNEQUAL))
def test_unequal(gold, answer):
    assert not grade(rf"\boxed{{{answer}}}", gold).correct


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
