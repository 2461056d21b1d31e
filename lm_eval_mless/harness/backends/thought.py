"""Keeps a reasoning model's thought from being stopped, scored or graded as if it were its answer."""

from collections import Counter
from dataclasses import dataclass, replace

from lm_eval.api.model import LM

from lm_eval_mless.experiment.grades import starts_inside_thought
from lm_eval_mless.experiment.trials import Reply
from lm_eval_mless.grading.thought import has_thought, is_thought_markup, without_thought
from lm_eval_mless.harness.backends import internals
from lm_eval_mless.harness.backends.requests import TrialRequest

_END_OF_PROMPT = 40
"""In characters: enough to hold the empty thought with which a chat template switches thinking off."""


@dataclass(frozen=True)
class Reasoning:
    """What is known of a backend's thought before it is asked."""

    is_in_template: bool
    """The chat template has markers of thought."""
    is_removed: bool
    """The backend removes finished thought from its replies, as `think_end_token` makes it do."""

    @classmethod
    def of(cls, model: LM, is_chat: bool) -> "Reasoning":
        template = str(getattr(getattr(model, "tokenizer", None), "chat_template", "")) if is_chat else ""
        return cls(has_thought(template), getattr(model, "think_end_token", None) is not None)

    def is_expected(self, request: TrialRequest) -> bool:
        """Whether the model is likely to think before it answers this request, in a thought that is set aside."""
        if request.is_as_stock:
            return False
        context, prefill = request.args[0], request.trial.prompt.prefill
        if starts_inside_thought(context, prefill):
            return True
        is_switched_off = isinstance(context, str) and has_thought(context[-_END_OF_PROMPT - len(prefill) :])
        return (self.is_in_template or self.is_removed) and not is_switched_off

    def begins_as_thought(self, request: TrialRequest, reply: Reply) -> bool:
        """Whether the reply's text starts inside a thought that the prompt opened."""
        is_still_there = not self.is_removed or reply.finish == "length"
        return is_still_there and starts_inside_thought(request.args[0], request.trial.prompt.prefill)

    def answer_in(self, request: TrialRequest, reply: Reply) -> str | None:
        """What the reply says after any thought, or None if it ends inside one."""
        return reply.text if request.is_as_stock else after_thought(reply.text, self.begins_as_thought(request, reply))

    def was_stopped_in_thought(self, request: TrialRequest) -> bool:
        """Whether one of the stop strings that the backend was given may have ended a thought."""
        stopped = (reply for reply in request.replies if reply.finish in ("stop", "unknown") and not reply.failure)
        return bool(request.args[1].get("until")) and any(self.answer_in(request, reply) is None for reply in stopped)

    def with_late_stops(self, request: TrialRequest, reply: Reply) -> Reply:
        """Cut the reply at the first of the request's late stop strings that follows its thought."""
        answer = self.answer_in(request, reply) or ""
        ends = [answer.index(stop) for stop in request.late_stops if stop and stop in answer]
        if not ends:
            return reply
        kept = answer[: min(ends) + 1]  # With the stop's first character, so that an empty answer can be found too.
        start = reply.text.rfind(answer) if answer in reply.text else reply.text.rfind(kept)
        return replace(reply, text=reply.text[: start + min(ends)], finish="stop")


def after_thought(text: str, begins_as_thought: bool) -> str | None:
    """Give what a response says after any thought, or None if it ends inside one."""
    if not begins_as_thought and not has_thought(text):
        return text
    answer, is_unfinished = without_thought(text, begins_as_thought)
    return None if is_unfinished else answer.lstrip()


def special_markers(model: LM) -> dict[int, str]:
    """List the special tokens that mark a model's thought, by their ids."""
    added = getattr(getattr(model, "tokenizer", None), "added_tokens_decoder", {})
    return {number: one.content for number, one in added.items() if one.special and is_thought_markup(one.content)}


def without_special_markers(reply: Reply, model: LM) -> Reply:
    """Give the reply as plain `hf` returns it. The stored one keeps the special tokens that mark thought."""
    text = reply.text
    for marker in special_markers(model).values() if internals.is_backend(model, "huggingface", "HFLM") else ():
        text = text.replace(marker, "")
    return replace(reply, text=text)


def hold_back_stops(request: TrialRequest) -> None:
    """Take the stop strings out of what the backend is given, because it would apply them inside thought too."""
    context, generation, *rest = request.args
    until = generation.get("until") or []
    request.late_stops += [until] if isinstance(until, str) else until
    request.arguments = (context, generation | {"until": []}, *rest)


class ThoughtOpenedByServers:
    """Marks a cut-off reply as thought, where most finished replies of the same condition have some.

    A chat server applies the template itself. If that opens a thought, a reply that ends inside it has no marker.
    """

    def __init__(self) -> None:
        self.lead = Counter[str]()
        """By task, how many more of the finished replies so far have thought than lack it."""

    def mark(self, requests: list[TrialRequest]) -> None:
        chats = [request for request in requests if request.generates and not isinstance(request.args[0], str)]
        for request in chats:
            for reply in request.replies:
                if reply.finish in ("eos", "stop"):
                    self.lead[request.trial.task] += 1 if has_thought(reply.text) else -1
        for request in chats:
            for number, reply in enumerate(request.replies):
                if self.lead[request.trial.task] > 0 and reply.finish == "length" and not has_thought(reply.text):
                    request.replies[number] = replace(reply, text=f"<think>{reply.text}")
