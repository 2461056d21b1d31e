"""Reads from a stored prompt which few-shot examples it showed."""

import re
from collections import Counter, defaultdict
from typing import Any

Document = dict[str, Any]


def stand_in_order(texts: list[str], prompt: str) -> bool:
    """Tell whether a prompt holds these texts, one after the other."""
    for text in texts:
        if (start := prompt.find(text.strip())) < 0:
            return False
        prompt = prompt[start + len(text.strip()) :]
    return True


class ExampleFinder:
    """Finds the documents of a few-shot split in a prompt. There are thousands, so each is filed by its rarest word."""

    def __init__(self, examples: list[tuple[str, str, Document]]) -> None:
        """Each example comes with the text of its question and that of its answer."""
        words = [set(_words(question)) for question, _, _ in examples]
        counts = Counter(word for own in words for word in own)
        self._by_word = defaultdict[str, list[tuple[str, str, Document]]](list)
        for own, (question, answer, document) in zip(words, examples, strict=True):
            if own:
                self._by_word[min(sorted(own), key=counts.__getitem__)].append((question.strip(), answer, document))

    def examples_in(self, prompt: str) -> list[Document]:
        """List the examples in the order in which the prompt shows them."""
        found = [
            (match.start(), match.end(), answer in prompt[match.end() :], document)
            for word in sorted(set(_words(prompt)))
            for question, answer, document in self._by_word.get(word, ())
            if question in prompt
            for match in re.finditer(re.escape(question), prompt)
        ]
        # Of those that start at one place, take the longest, and of its copies one with the answer that follows.
        examples, reached = [], 0
        for start, end, _, document in sorted(found, key=lambda one: (one[0], -one[1], not one[2])):
            if start >= reached:
                examples.append(document)
                reached = end
        return examples


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)
