"""The instruction: each style's own, and the model-written pool from which other wordings are drawn.

A change to any phrase, or to their order, changes prompts, and so raises PROMPT_VERSION.
"""

import functools
import itertools
from dataclasses import dataclass

from lm_eval_mless.common.digest import seed_from

MAX_WORDINGS = 256

_WITH_WORKING = (
    *("Please reason step by step", "Think step by step", "Work through the problem step by step"),
    *("Solve this one step at a time", "Show your reasoning step by step", "Reason through this step by step"),
    *("Please solve the problem step by step", "Explain each step of your solution", "Go through this in steps"),
    *("Please show your working", "Write out your reasoning in steps", "Work this out step by step"),
    *("Solve the following problem, showing each step", "Take the problem one step at a time"),
    *("Give a step-by-step solution", "Please think it through step by step", "Lay out your solution in steps"),
    *("Show how you solve this, step by step", "Break the problem into steps", "Please explain your steps"),
    *("Walk through the solution step by step", "Reason one step after another", "Solve it and show your steps"),
    *("Please work out the answer step by step", "Set out the steps of your reasoning"),
    *("Answer the question below, reasoning step by step", "Find the answer step by step", "Show each step"),
)
_WITHOUT_WORKING = (
    *("Do not show any working", "Answer at once, without explaining", "Give no reasoning", "Skip the working"),
    *("Please answer directly", "Leave out all steps", "Do not explain", "Reply without any reasoning"),
    *("Please show no steps", "Answer without working it out in writing", "Write no explanation"),
    *("Go straight to the result", "Please leave out your reasoning", "Answer immediately, with no steps"),
    *("Omit the calculation", "Do not write out a solution", "Respond with no explanation"),
    *("Keep your reasoning to yourself", "Please do not show your steps", "Include no working at all"),
)
_BOXING = (
    *("put your final answer within {}", "give your final answer in {}", "write the final answer inside {}"),
    *("place your final answer in {}", "enclose the final answer in {}", "put the result in {}"),
    *("state your final answer within {}", "present the final result inside {}", "use {} for your final answer"),
    *("wrap your final answer in {}", "mark the final answer with {}", "report your answer inside {}"),
    *("make sure that your final answer is in {}", "write your result within {}", "put the answer inside {}"),
    "provide the final answer in {}",
)


@dataclass(frozen=True)
class Style:
    instruction: str
    separator: str
    requests: tuple[str, ...]
    """How a wording may begin."""
    box: str = r"\boxed{}"


STYLES = {
    "lines": Style(r"Please reason step by step, and put your final answer within \boxed{}.", "\n", _WITH_WORKING),
    "paper": Style(
        r"Please reason step by step and put your final answer within \boxed{{}}.", "", _WITH_WORKING, r"\boxed{{}}"
    ),
    "direct": Style(r"Give only the final answer, within \boxed{}, without any working.", "\n", _WITHOUT_WORKING),
}


def instructions(style: str, count: int, problem_id: str, seed: int) -> list[str]:
    """One is the style's own. More are all drawn for this problem, distinct, and the same for any higher count."""
    if count == 1:
        return [STYLES[style].instruction]
    pool, drawn = wording_pool(style), dict[str, None]()
    for draw in itertools.count():
        drawn[pool[seed_from("wording", seed, problem_id, draw) % len(pool)]] = None
        if len(drawn) == count:
            break
    return list(drawn)


@functools.cache
def wording_pool(style: str) -> list[str]:
    pool = []
    for request, phrase in itertools.product(STYLES[style].requests, _BOXING):
        boxing = phrase.replace("{}", STYLES[style].box)
        pool += [f"{request}, and {boxing}.", f"{request}. {boxing[0].upper()}{boxing[1:]}."]
    return pool
