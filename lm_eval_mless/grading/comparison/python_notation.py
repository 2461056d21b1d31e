"""Rewrites an expression in Python's notation, such as `np.sqrt(2)*x**2`, as LaTeX. It is parsed, never executed."""

import ast
import warnings
from decimal import Decimal

from lm_eval_mless.grading.rules import rule

_LOOKS_LIKE_PYTHON = rule(
    r"\A[^\\{]*(?:\*|[a-z]{2}\w*\(|\b(?:np|numpy|math|sp|sympy)\.|\d\./|[-+] ?\d+j\Z)[^\\{]*\Z", "2*x", r"2\pi*x"
)
_OPERATORS = {
    ast.Add: "({}+{})",
    ast.Sub: "({}-{})",
    ast.Mult: r"({}\cdot {})",
    ast.Div: r"\frac{{{}}}{{{}}}",
    ast.Pow: "({})^{{{}}}",
    ast.USub: "(-{})",
    ast.UAdd: "{}",
}
_TRIGONOMETRIC = ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh")
_FUNCTIONS = {
    **{name: rf"(\{name}({{}}))" for name in _TRIGONOMETRIC},
    **{prefix + name: rf"(\arc{name}({{}}))" for name in _TRIGONOMETRIC for prefix in ("a", "arc")},
    **dict.fromkeys(("log", "ln"), r"(\ln({}))"),
    **dict.fromkeys(("abs", "fabs"), "|{}|"),
    **dict.fromkeys(("binomial", "comb"), r"\binom{{{}}}{{{}}}"),
    **dict.fromkeys(("rational", "fraction"), _OPERATORS[ast.Div]),
    **dict.fromkeys(("pow", "power"), _OPERATORS[ast.Pow]),
    **dict.fromkeys(("ceil", "ceiling"), r"\lceil {}\rceil "),
    "floor": r"\lfloor {}\rfloor ",
    "sqrt": r"\sqrt{{{}}}",
    "cbrt": r"\sqrt[3]{{{}}}",
    "exp": "e^{{{}}}",
    "log2": r"(\log_2({}))",
    "log10": r"(\log_{{10}}({}))",
    "factorial": "(({})!)",
}
_GREEK = ("alpha", "beta", "gamma", "delta", "theta", "mu", "rho", "sigma", "tau", "phi", "omega", "pi")
_NAMES = {"oo": r"\infty ", "inf": r"\infty ", "E": "e", "I": "i"} | {name: f"\\{name} " for name in _GREEK}


def from_python(text: str) -> str:
    """Returns the text as LaTeX if it is one of Python's expressions, or an equation of two, and else unchanged."""
    name, equals, expression = text.rpartition("=")
    if not _LOOKS_LIKE_PYTHON.match(expression):
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(expression.strip().replace("^", "**"), mode="eval").body
        latex = _latex(tree)
    except (SyntaxError, ValueError, LookupError, RecursionError):
        return text
    is_bare_list = isinstance(tree, ast.Tuple) and tree.col_offset == tree.elts[0].col_offset
    return name + equals + (latex[1:-1] if is_bare_list else latex)


def _latex(node: ast.expr) -> str:
    match node:
        case ast.Constant(int() | float() as number):
            return f"{Decimal(str(number)):f}"
        case ast.Constant(complex() as number):
            return rf"({Decimal(str(number.imag)):f}\cdot i)"
        case ast.Name(name) | ast.Attribute(ast.Name(), name) if name in _NAMES or not name[1:2].isalpha():
            return _NAMES.get(name, name)
        case ast.UnaryOp(operator, operand):
            return _OPERATORS[type(operator)].format(_latex(operand))
        case ast.BinOp(left, operator, right):
            return _OPERATORS[type(operator)].format(_latex(left), _latex(right))
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name(), name), arguments, []):
            if (template := _FUNCTIONS[name.lower()]).count("{}") == len(arguments):
                return template.format(*map(_latex, arguments))
        case ast.Tuple([_, *_] as items):
            return f"({', '.join(map(_latex, items))})"
    raise ValueError("This is not arithmetic.")
