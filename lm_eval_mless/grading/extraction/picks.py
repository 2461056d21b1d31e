"""Finds the option, or the yes or no, that a response picks in its last or its first sentence."""

from lm_eval_mless.grading.choices import as_choice, asks_yes_or_no, options_of, yes_or_no
from lm_eval_mless.grading.extraction.assertion import is_in_doubt
from lm_eval_mless.grading.extraction.conclusion import CONNECTIVE, COURTESY, RETRACTION
from lm_eval_mless.grading.extraction.sentences import masked, split_sentences, values_in
from lm_eval_mless.grading.rules import rule

_BEFORE_A_LETTER = rule(
    r"(?:\A|\b(?:is|be|choose)|[:：为是选项])[\s*]*(?=\(?[A-J](?:\)|: |[*.。]*\Z))"
    r"|\b(?=(?i:option|choice) \(?[A-J]\b|[A-J] is (?:the )?correct)",
    takes="The length is (C) 12.",
    leaves="The event A is rare.",
)
_BEFORE_A_PREDICATE = rule(r"\b(?:is|are|was|were) (?:an? |the )?\**(?=[^\W\d])", "It is odd", "It is 3")
_SUPPOSES = rule(r"(?i)\b(?:if|when|assuming)\b", "if it is odd", "so it is odd")
_WOULD = rule(r" would (?!choose)", "It would be B.", "I would choose B.")
_ASSENTS = rule(r"\A\W*(?:Yes|True)\b", "Yes, that fits.", "So yes, it is.")
_HEADS_A_CASE = rule(r"\A\W*(?:Option|Choice) \(?[A-J]\W*:", "Option A: 12 cm", "Option A is right.")
_CHARACTERS = 600


def ends_in_a_list_of_options(text: str) -> bool:
    """Whether the last lines go through the options, so that the last of them is no answer."""
    return len(_letters(text.rstrip()[-_CHARACTERS:].splitlines()[-3:])) > 1


def closing_pick(text: str, problem: str) -> str | None:
    """Returns the pick of the last sentence that is no farewell."""
    last_line = text.rstrip()[-_CHARACTERS:].rpartition("\n")[2].strip("* ")
    if options_of(problem) and len(last_line.split()) <= 3 and as_choice(last_line):
        return last_line  # "C. 3.5" is no two sentences.
    sentences = [one.text for one in split_sentences(text.rstrip()[-_CHARACTERS:]) if not COURTESY.match(one.text)]
    if len(sentences) > 1 and _ASSENTS.match(sentences[-1]) and not asks_yes_or_no(problem):
        return None  # It ends a check of the response's own.
    return _pick(sentences[-1], problem) if sentences else None


def opening_pick(text: str, problem: str) -> str | None:
    """Returns the pick of the first sentence, unless the response goes on to weigh or to overturn it."""
    sentences = split_sentences(text.lstrip()[:_CHARACTERS])
    if not sentences or _HEADS_A_CASE.match(first := sentences[0].text):
        return None
    if len(_letters(text.splitlines())) > 1 or RETRACTION.search(text):
        return None
    if (says_yes := yes_or_no(first)) is not None:
        last = split_sentences(text.rstrip()[-_CHARACTERS:])[-1].text
        is_overturned = says_yes and is_in_doubt(last)
        is_a_greeting = not problem and values_in(last)
        if CONNECTIVE.match(last) and (is_overturned or is_a_greeting):
            return None
    return _pick(first, problem)


def _letters(lines: list[str]) -> set[str]:
    """Returns the letters of the options with which lines begin."""
    return {choice.letter for line in lines if (choice := as_choice(line.lstrip("-* ")[:_CHARACTERS]))}


def _pick(sentence: str, problem: str) -> str | None:
    options = options_of(problem)
    if yes_or_no(sentence) is not None and (not problem or asks_yes_or_no(problem)):
        return sentence
    if problem and not options:
        return None
    if letter := _BEFORE_A_LETTER.search(masked(sentence)):
        before, picked = sentence[: letter.start()], sentence[letter.end() :].replace("**", "").rstrip(".。")
        # Without a list of options, "option B" may be a thing in the problem's story.
        is_an_option = as_choice(picked) and (options or not values_in(before))
        if is_an_option and not is_in_doubt(before) and not _WOULD.search(sentence):
            return picked
    return _option_in_words(sentence, options)


def _option_in_words(sentence: str, options: dict[str, str]) -> str | None:
    """Finds `odd` in "So the function is odd", if that is the only option which the sentence mentions."""
    lower = sentence.lower()
    mentioned = [text for text in options.values() if text.replace(" ", "").isalpha() and _mentions(lower, text)]
    if len(mentioned) != 1 or is_in_doubt(sentence) or _SUPPOSES.search(sentence):
        return None
    predicates = [lower[found.end() :] for found in _BEFORE_A_PREDICATE.finditer(lower)]
    return mentioned[0] if any(one.startswith(mentioned[0].lower()) for one in [lower, *predicates]) else None


def _mentions(sentence: str, option: str) -> bool:
    spaced = "".join(character if character.isalnum() else " " for character in sentence)
    return len(option) > 2 and f" {option.lower()} " in f" {spaced} "
