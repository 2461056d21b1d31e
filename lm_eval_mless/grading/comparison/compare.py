"""Decides whether an extracted answer equals the gold. This is not linear in time, so it runs in the worker."""

from lm_eval_mless.grading.comparison.constants import LONE_LETTER
from lm_eval_mless.grading.comparison.items import without_clauses
from lm_eval_mless.grading.comparison.matching import Matcher
from lm_eval_mless.grading.comparison.notation import clean, join_thousands, squeezed, unwrap_text
from lm_eval_mless.grading.extraction.assertion import asserted_value
from lm_eval_mless.grading.rules import rewrite, rule

_PHRASE = rule(r"\A[^\W\d_]{2,}(?:[ '-][^\W\d_]+)*\Z", "due east", "2 east")
_DROP_ARTICLE = rewrite(r"\A(?:an?|the) ", "", "an ellipse", "ellipse", "another")
_CHOICE = rule(r"\A(?:\(([A-Ja-j])\)|([A-J])\)?)\Z", "(c)", "c")
_OPTION = rule(r"\(([A-J])\)", "(C) 12", "C 12")
_DROP_OPTION = rewrite(r"\A(?:\\text\{ ?\([A-E]\) ?\} ?|\([A-E]\) )(?=[^(]+\Z)", "", "(B) 12", "12", "(B) 12 or (C)")
_STATEMENT = rule(
    r"\A(?!.*(?i:\b(?:all|any|every|except|multiples?|powers?|root|twice|half|minus|negative|no)\b))"
    r"(?:[A-Z][a-z]+(?: [a-z]+)*(?::| is | are )|[A-Z][a-z]+(?: [A-Za-z']+){2}|[A-Z][a-z]+ (?:has|gets) )",
    takes="Each child gets 9 shells",
    leaves="All real numbers except 9",
)
_UNWRAP_NUMBER = rewrite(r"\A\\text\{([^{}]*\d[^{}]*)\}\Z", r"\1", r"\text{9 cm}", "9 cm", r"\text{cm}")

_DOMAIN = rule(r"\\mathbb ?\{?([NZQRC])", r"\mathbb{Z}", "Z")
_DROP_QUANTIFIER = rewrite(
    r"(?:for (?:all|every|each)|\\forall)\b(?: [a-z]{2,})* ?[a-z]\b", "", "for all real n", "", "for any k"
)
_PYTHON_LOG = rule(r"(?<![\\.\w])log\(", "log(2)", "np.log(2)")


def equivalent(answer: str, gold: str, problem: str = "") -> bool:
    """Whether the answer equals the gold. The problem settles what the two alone leave open."""
    try:
        if _equivalent(answer, gold, problem):
            return True
        # Python's log is the natural one, but people also type it for LaTeX's.
        readings = [_PYTHON_LOG.sub(r"\\log(", text) for text in (answer, gold)]
        return readings != [answer, gold] and _equivalent(readings[0], readings[1], problem)
    except MemoryError:
        raise
    except Exception:  # SymPy raises many kinds of error for what is not mathematics.
        return False


def _equivalent(answer: str, gold: str, problem: str) -> bool:
    if squeezed(answer) == squeezed(gold):
        return True
    answer, gold = clean(answer), clean(gold)
    if (verdict := _same_words(answer, gold)) is not None:
        return verdict
    if answer.startswith(r"\text") and _STATEMENT.match(sentence := unwrap_text(answer)):
        answer = clean(asserted_value(sentence) or answer)
    answer, clause = without_clauses(_UNWRAP_NUMBER(_DROP_OPTION(answer)))
    gold, gold_clause = without_clauses(_UNWRAP_NUMBER(gold))
    if (ours := _DOMAIN.findall(clause)) and (theirs := _DOMAIN.findall(gold_clause)) and set(ours) != set(theirs):
        return False
    declared = LONE_LETTER.findall(_DROP_QUANTIFIER(f"{clause} {gold_clause}"))
    matcher = Matcher(problem, set(declared))
    # A gold of `100,200` is one number or two, and `1,000` is one.
    golds = {join_thousands(gold)} | (set() if ",0" in gold else {gold})
    return any(matcher.same_answers(join_thousands(answer), reading) for reading in sorted(golds))


def _same_words(answer: str, gold: str) -> bool | None:
    """Compares with a gold that is a choice or a name, and returns None for any other. As algebra, east is seat."""
    given, wanted = (unwrap_text(text).rstrip(".") for text in (answer, gold))
    if choice := _CHOICE.match(wanted):
        letter = (choice[1] or choice[2]).upper()
        # "(C) 12" names one option; "(C) or (D)" does not.
        return (given.startswith("(") and _OPTION.findall(given) == [letter]) or given.strip("() ").upper() == letter
    if _PHRASE.match(wanted) and (r"\text" in gold or len(wanted) > 3 or wanted.lower() in ("yes", "no")):
        return _DROP_ARTICLE(given.casefold()) == _DROP_ARTICLE(wanted.casefold())
    return None
