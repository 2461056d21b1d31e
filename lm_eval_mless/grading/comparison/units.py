"""Splits a cleaned value into its number and its unit or base. SymPy knows how the units convert."""

import functools
from dataclasses import dataclass

import sympy
from sympy.physics import units
from sympy.physics.units.prefixes import PREFIXES

from lm_eval_mless.grading.comparison.notation import unwrap_text
from lm_eval_mless.grading.numerals import MULTIPLIER, NUMBER_NAMES, factor_of
from lm_eval_mless.grading.rules import rewrite, rewritten, rule, words

PERCENT, _DOLLAR, _EURO, _CELSIUS, _FAHRENHEIT, _AM = sympy.symbols("percent dollar euro celsius fahrenheit am")
_SPELLINGS = {
    "% percent pct": PERCENT,
    "$ dollar usd buck": _DOLLAR,
    "¢ cent": _DOLLAR / 100,
    "€ euro": _EURO,
    "¥ yen yuan": sympy.Symbol("yen"),
    "₹ rupee": sympy.Symbol("rupee"),
    "°C celsius": _CELSIUS,
    "°F fahrenheit": _FAHRENHEIT,
    "am": _AM,
    "°": units.degree,
    "£ lb": units.pound,
    "oz ounce": units.pound / 16,
    "gal gallon": 4 * units.quart,
    "sec": units.second,
    "min": units.minute,
    "hr": units.hour,
    "week": 7 * units.day,
    "month": units.year / 12,
    "yr": units.year,
    "mph": units.mile / units.hour,
    "kph": units.km / units.hour,
    "Å AA": units.angstrom,
    "Omega": units.ohm,
    "erg": units.joule / 10**7,
    "cal calorie": units.joule * sympy.Rational("4.184"),
}
_UNITS = {name: unit for name, unit in vars(units).items() if isinstance(unit, units.Quantity)}
_UNITS |= {name: unit for names, unit in _SPELLINGS.items() for name in names.split()}
_PREFIXES = {name: prefix.scale_factor for short, prefix in PREFIXES.items() for name in (short, str(prefix.name))}
_BASE_UNITS = [units.meter, units.kilogram, units.second, units.ampere, units.kelvin, units.mole, units.radian]
_POWERS = {"square": 2, "sq": 2, "cubic": 3, "cu": 3}

_OTHER_SCRIPTS = r"\u00c0-\u024f\u0400-\u1fff\u3040-\ud7af"
_UNIT_START = rule(
    r"(?<=[\d})a-z%°!]) ?(?=/? ?(?:\\frac\{)?(?:\\mu ?)?\\text|\\mu ?[mgsFACJ]\b|[kM]?\\Omega|\\AA|[LMR]_\{?\\odot"
    r"|\\mathring\{A\}"
    rf"|[{_OTHER_SCRIPTS}])|(?<=[\d}})%°]) (?=[A-Za-zÀ-ÿ]{{3}}|US\b"
    rf"|(?:[cmkn]m|[mk]g|ft|in|yd|mi|lb|oz|m[lL]|sq|[kM]?(?:eV|Hz)|k[JWN]|Pa|hr"
    r"|[apAP]\.?[mM])\b|[mJNWg]/[a-zA-Z]|m(?:\^|\Z| s))|(?<=\d)(?=(?:[cmk]m|kg|ft|yd|lb|oz|mph)\b|(?<=\d\d)g\Z|''\Z)"
    r"|(?<=\\pi) (?=[a-z]{3}|[cmk]m\b)|(?<=\d)(?=/(?:[a-z]{3,}|hr|kg|lb)\Z)",
    takes=r"35\mu\text{m}",
    leaves=r"35\mu",
)
_AS_PLAIN_WORDS = [
    rewrite(r"\\frac\{(.*)\}\{(.*)\}", r"\1/\2", r"\frac{m}{s}", "m/s", "m/s"),
    rewrite(r"_\{?(?:\\odot|\d)", "", r"M_\odot", "M", "M_x"),
    rewrite(r"\\mu\s*", "mu", r"\mu m", "mum", "m"),
    rewrite(r"\\mathring\{A\}", "AA", r"\mathring{A}", "AA", "A"),
    rewrite(r"\\cdot|\\times|\\(?=Omega|AA)|[*(),'-](?!\d)", " ", r"N\cdot m", "N  m", "s^-2"),
    rewrite(r"[{}.]|\s+(?=\^)", "", "s ^{2}", "s^2", "s^2"),
    rewrite(r"(?<=\w) (squared|cubed)", lambda m: "^2" if m[1] == "squared" else "^3", "m cubed", "m^3", "cubed"),
]
_UNIT_WORD = rule(rf"(/)|([A-Za-z$€£%°{_OTHER_SCRIPTS}]+)(?:\^(-?\d))?", "s^-2", "2")
_CHANGES_THE_VALUE = rule(
    r"(?i)\b(?:and|no|least|most|plus|minus|factorial|half|halves|root|is|was|wrong|fails|invalid|rejected|times"
    r"|thirds?|quarters? of"
    r"|(?:four|fif|six|seven|eigh|nin|ten|twelf|\w+teen|\w+tie|hundred|thousand|million)ths?"
    r"|(?-i:[iexyz]|\Ak\Z)|sin|cos|tan|cot|sec x|log|ln|if|otherwise|even|odd|mod)\b"
    r"|^(?:squared|cubed|over|(?:more|less) than)\b"
    rf"|{words('or')}|{words('not')}|{words('hedge')}|{words('altered_by')}|[半割余]|以[上下]",
    takes="or more",
    leaves="more pears",
)
_MULTIPLIER = rule(rf"\A\s*({MULTIPLIER})", "million dollars", "miles")
_ANY_MULTIPLIER = rule(MULTIPLIER, "96 billion", "96 bills")
_ASKED_SCALE = rule(rf"(?:\b(?:many|in|of|per)|多少|几) ?\W?({MULTIPLIER})", "in billions", "3 billion")
_HAS_A_NUMBER = rule(r"\d|\\(?:pi|frac|sqrt)", r"\pi", "x")
_SIGN = rule(r"\\?\$|[€£¥₹¢%°]", "20%", "20")
_TEMPERATURE = rule(r"° ?(?:\\text\{ ?(?=[CF] ?\}))?([CF])\b(?: ?\})?", "20°C", "20°")
_TRIGONOMETRY = rule("sin|cos|tan|cot|sec|csc", r"\sin 30°", "30°")
_BASE = rule(
    rf"\A\(?([0-9][0-9A-F.]*|[A-F][0-9A-F]+)\)? ?(?:_ ?\{{? ?(?:base )?|\(?(?:in )?base )(\d+"
    rf"|{'|'.join(NUMBER_NAMES)}) ?[}})]?\Z",
    takes="52 base eight",
    leaves="x_8",
)


@dataclass(frozen=True)
class Quantity:
    value: str
    unit: sympy.Expr | None = None
    """It is None also for a word that measures nothing, such as `apples`."""
    base: int | None = None


def to_quantity(text: str) -> Quantity:
    """Splits off the words and signs that only say what a value counts or measures."""
    if based := _BASE.match(unwrap_text(text)):
        return Quantity(based[1], base=int(based[2]) if based[2].isdigit() else NUMBER_NAMES.index(based[2]))
    unit = None
    if temperature := _TEMPERATURE.search(text):
        text, unit = _TEMPERATURE.sub("", text), _UNITS["°" + temperature[1]]
    text, unit_words = _split_off_words(text)
    while multiplier := _MULTIPLIER.match(unit_words):
        text, unit_words = rf"({text})\cdot {factor_of(multiplier[1])}", unit_words[multiplier.end() :]
    unit = unit or _unit_of(unit_words)
    if _TRIGONOMETRY.search(text):  # In sin 30°, the sign is part of the value.
        text = text.replace("°", r"\cdot\pi/180")
    if sign := _SIGN.search(text):
        text, unit = _SIGN.sub("", text), unit or _UNITS[sign[0][-1]]
    return Quantity(text.strip(), unit)


def without_asked_scale(text: str, problem: str) -> str:
    """Drops `billion` from "96 billion" if the problem asks "how many billion" or "in billions", as it is a unit then.

    An answer in dozens is nearly always asked for, so it needs no problem to show that.
    """
    asked = {factor_of(word) for word in _ASKED_SCALE.findall(problem)} if problem else {factor_of("dozen")}
    return _ANY_MULTIPLIER.sub(lambda word: "" if factor_of(word[0]) in asked else word[0], text)


def _split_off_words(text: str) -> tuple[str, str]:
    """Returns a number and the words after it, or the whole text if those change its value, as "or more" does."""
    for start in _UNIT_START.finditer(text):
        value, rest = text[: start.start()], rewritten(unwrap_text(text[start.end() :]), _AS_PLAIN_WORDS)
        is_only_words = not _UNIT_WORD.sub("", rest).strip() and value.count("{") == value.count("}")
        if is_only_words and _HAS_A_NUMBER.search(value):
            return (text, "") if _CHANGES_THE_VALUE.search(rest) else (value, rest)
    return text, ""


@functools.cache
def conversion_factor(source: sympy.Expr, target: sympy.Expr) -> str | None:
    """Returns, as LaTeX, how many of the `target` unit make one `source`; None if they measure different things."""
    if source == target or {source, target} in ({units.degree, _CELSIUS}, {units.degree, _FAHRENHEIT}):
        return "1"
    ratio = units.convert_to(source, _BASE_UNITS) / units.convert_to(target, _BASE_UNITS)
    return None if ratio.free_symbols or ratio.atoms(units.Quantity) else sympy.latex(ratio)


def _unit_of(text: str) -> sympy.Expr | None:
    """Multiplies the units among the words, and passes over the other words."""
    factors, side, next_power = [], 1, 1
    for slash, word, power in _UNIT_WORD.findall(text):
        if slash or word == "per":
            side = -1
        elif word in _POWERS:
            next_power = _POWERS[word]
        elif unit := _named_unit("inch" if word == "in" and text.split("^")[0].split()[-1] == "in" else word):
            factors.append(unit ** (side * next_power * int(power or 1)))
            next_power = 1
    if {_CELSIUS, _FAHRENHEIT} & set(factors):
        factors = [factor for factor in factors if factor != units.degree]
    return sympy.Mul(*factors) if factors else None


def _named_unit(word: str) -> sympy.Expr | None:
    singular = word.lower().removesuffix("s").replace("metre", "meter").replace("litre", "liter")
    for name in (word, word.lower(), singular if len(word) > 2 else word):
        if name in _UNITS:
            return _UNITS[name]
        for prefix, factor in _PREFIXES.items():
            if name.startswith(prefix) and name[len(prefix) :] in _UNITS and (len(prefix) > 1 or prefix in "kMGmn"):
                return factor * _UNITS[name[len(prefix) :]]
    return None
