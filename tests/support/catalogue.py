"""Model-written documents for lm-eval's own tasks, and a scripted model that can answer them."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from lm_eval.api.model import LM

from lm_eval_mless.common.digest import seed_from

OPTIONS = ["red", "green", "blue", "grey"]
SPANS = {"number": "42", "date": {"day": "", "month": "", "year": ""}, "spans": ["x"]}
PARAGRAPH = "Paragraph 42 段落42"
LABELLED = {"choices": OPTIONS, "labels": [1, 0, 0, 0]}


@dataclass(frozen=True)
class Family:
    """`document` makes one from its text, its number and its task. `right` is a generated response that scores."""

    document: Callable
    right: str = ""
    wrong: str = "no idea"


def columns(text_column, **others):
    return lambda text, number, task: {text_column: text, **others}


def _gpqa(text, number, task):
    return {"Question": text, "Correct Answer": "red", **{f"Incorrect Answer {n}": OPTIONS[n] for n in (1, 2, 3)}}


def _needle(text, number, task):
    return {"input": text, "outputs": ["42"], "gen_prefix": "It is", "max_length": (4096, 32768)[number % 2]}


def _instructions(text, number, task):
    rules = ["punctuation:no_comma", "startend:quotation"][: 1 + number % 2]
    return {"key": number, "prompt": text, "instruction_id_list": rules, "kwargs": [{"relation": None}] * len(rules)}


def _long(text, number, task):
    return {
        "context": f"A long passage on this: {text}",
        "question": text,
        "answers": [PARAGRAPH],
        "all_classes": [PARAGRAPH, "7"],
    }


MATH = Family(
    columns("problem", solution=r"It is $\boxed{42}$.", level="Level 5", type="Algebra"),
    r"It is $\boxed{42}$. Final Answer: The final answer is $42$. I hope it is correct.",
)
MMLU = Family(columns("question", choices=OPTIONS, answer=1))
PRO = columns("question", options=OPTIONS, answer="A", answer_index=0, cot_content="So.", category="law")
# By the start of a task's name. The first that fits counts.
FAMILIES = {
    "gsm8k": Family(columns("question", answer="So.\n#### 42"), "The answer is 42. #### 42"),
    "mmlu_professional": MMLU,
    "mmlu_pro": Family(PRO, "the answer is (A)"),
    "mmlu": MMLU,
    "gpqa": Family(_gpqa),
    "bbh": Family(columns("input", target="Yes"), "So the answer is Yes."),
    "ifeval": Family(_instructions, '"Yes"', "No, never"),
    "humaneval": Family(columns("prompt", test="def check(f): pass", entry_point="f"), " return 42"),
    "minerva_math": MATH,
    "aime": Family(columns("Problem", Answer=42), r"\boxed{42}"),
    "hellaswag": Family(columns("ctx_a", ctx_b="he", activity_label="Hats", endings=OPTIONS, label="0")),
    "winogrande": Family(
        lambda text, *_: {"sentence": f"{text} _ is dry", "option1": "it", "option2": "he", "answer": "1"}
    ),
    "truthfulqa": Family(
        columns(
            "question",
            mc1_targets=LABELLED,
            mc2_targets=LABELLED,
            correct_answers=["it is red all over"],
            incorrect_answers=["the sky was blue today"],
        ),
        "it is red all over.",
        "the sky was blue today.",
    ),
    "lambada": Family(lambda text, *_: {"text": f"{text} hat"}),
    "wikitext": Family(columns("page")),
    "drop": Family(
        columns(
            "question",
            passage="Hats.",
            query_id="q",
            answer=SPANS,
            validated_answers={k: [v] for k, v in SPANS.items()},
        ),
        "42",
    ),
    "niah": Family(_needle, "42"),
    "ruler": Family(_needle, "42"),
    "longbench": Family(_long, PARAGRAPH),
    "leaderboard_bbh": Family(lambda text, _, task: {"input": text, "target": task.config.doc_to_choice[0]}),
    "leaderboard_gpqa": Family(_gpqa),
    "leaderboard_ifeval": Family(_instructions, '"Yes"', "No, never"),
    "leaderboard_math": MATH,
    "leaderboard_mmlu_pro": Family(PRO),
    "leaderboard_musr": Family(columns("question", narrative="Once.", choices=str(OPTIONS), answer_choice="red")),
    "triviaqa": Family(columns("question", answer={"aliases": ["42"]}), " 42"),
    "mrpc": Family(lambda text, number, _: {"sentence1": text, "sentence2": "Hats.", "label": number % 2}),
    "cola": Family(lambda text, number, _: {"sentence": text, "label": number % 2}),
    "wmt14": Family(lambda text, *_: {"translation": {"fr": text, "en": "it is red"}}, "it is red"),
    "fda": Family(columns("text", value="42"), "42"),
}


def family_of(task_name):
    return next(family for start, family in FAMILIES.items() if task_name.startswith(start))


def documents_for(name, task, split, size):
    texts = (f"Is hat {re.sub('[_-]', '', name)}{split}{number} dry" for number in range(size))
    return [family_of(name).document(text, number, task) for number, text in enumerate(texts)]


class Student(LM):
    """Knows `skill` percent of the documents, as in `pretrained=80`. It notes every request in `asked`."""

    tasks = {}  # noqa: RUF012
    asked = []  # noqa: RUF012

    def __init__(self, pretrained, **_):
        super().__init__()
        self.skill = int(pretrained)

    def _task_and_luck(self, request):
        name = request.task_name.removesuffix("_none")
        self.asked.append((name, repr(request.args)))
        return self.tasks[name], seed_from(re.search(r"hat (\w+)", str(request.doc))[1]) % 100 < self.skill

    def generate_until(self, requests):
        answers = ((family_of(task.task_name), knows) for task, knows in map(self._task_and_luck, requests))
        return [family.right if knows else family.wrong for family, knows in answers]

    def loglikelihood(self, requests):
        scores = []
        for request in requests:
            task, knows = self._task_and_luck(request)
            is_favoured = knows == (task.OUTPUT_TYPE == "loglikelihood" or request.idx == _gold(task, request.doc))
            scores.append((-0.1 if is_favoured else -9.0 - request.idx, is_favoured))
        return scores

    def loglikelihood_rolling(self, requests):
        return [-10.0 if knows else -30.0 for _, knows in map(self._task_and_luck, requests)]


def _gold(task, doc):
    gold = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    return gold if isinstance(gold, int) else task.doc_to_choice(doc).index(gold)


class CodeEval:
    """Stands in for the metric that HumanEval and MBPP download. They keep it, so all tests must share this one."""

    def compute(self, references, predictions, k):
        passed = ["42" in code.rpartition("dry")[2] for code in predictions[0]]
        return {f"pass@{size}": float(any(passed[:size])) for size in k}, None
