"""The one path from a problem to its requests, for fillers and templates, in our tasks and in `any_mless`.

The source's own lm-eval task lays out the system prompt, the examples and the chat template. While it does, it is given
the condition's question and examples in place of its own.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from lm_eval.api.model import LM

from lm_eval_mless.experiment.conditions import Condition, Example
from lm_eval_mless.experiment.experiment import Experiment
from lm_eval_mless.experiment.prompts import Prompt, apply_condition, common_length
from lm_eval_mless.experiment.trials import Trial
from lm_eval_mless.harness.backends import generation, internals
from lm_eval_mless.harness.backends.requests import TrialRequest
from lm_eval_mless.harness.patches import replacing
from lm_eval_mless.harness.sources.source import Source


class _GivenExample(dict[str, str]):
    """An example that is already text, in the shape of a task's document."""


@dataclass
class RequestBuilder:
    """Builds the requests of one condition on one source."""

    experiment: Experiment
    source: Source
    condition: Condition
    task_name: str
    model: LM
    chat_template: Callable[..., Any] | None
    drops_system_text: bool = field(default=False, init=False)
    """Whether the chat template has left out a system prompt."""
    lacks_examples: bool = field(default=False, init=False)
    """Whether a given example has been left out, because it was the question being asked."""

    def build(self, index: int, doc_id: int, wording: int | None) -> list[TrialRequest]:
        """Build one request for a generated answer, or one for each choice."""
        task, doc, is_chat = self.source.task, self.source.task.task_docs[index], bool(self.chat_template)
        context, prompts, shots = self._context(index, doc, wording)
        if prompts[0].prefill:
            context, prompts[0] = self._with_prefill(context, prompts[0], task.doc_to_prefix(doc) or "")
        metadata = self.task_name, doc_id, task.config.repeats
        built = task.construct_requests(
            doc=doc, ctx=context, metadata=metadata, apply_chat_template=is_chat, chat_template=self.chat_template
        )
        names = [
            condition.task_name(self.experiment.problem_set) for condition in (self.condition, self.condition.baseline)
        ]
        requests = []
        for number, instance in enumerate(built if isinstance(built, list) else [built]):
            trial = Trial(names[0], names[1], self.source.problem_id(index), prompts[number % len(prompts)], wording)
            requests.append(request := TrialRequest.of(instance, trial))
            self._change_settings(request)
            self.source.finish_request(request, index, has_plain_examples=shots > 0 and not is_chat)
            if self.condition.prefill and not request.generates:
                _separate_choice(request, task.config.target_delimiter)
        return requests

    def _change_settings(self, request: TrialRequest) -> None:
        """Put the condition's generation settings into a request. A chat server gets the template's arguments too."""
        own = json.loads(self.condition.gen_kwargs or "{}")
        if self.condition.chat_template_args and not self.chat_template:
            raise ValueError(
                f"`{self.condition.template_name}` sets `chat_template_args`, so pass --apply_chat_template."
            )
        if own and not request.generates:
            raise ValueError(
                f"`{self.condition.template_name}` sets `gen_kwargs`, but {self.task_name} generates nothing."
            )
        context, settings, *rest = request.args
        if self.condition.chat_template_args and not isinstance(context, str):
            arguments = json.loads(self.condition.chat_template_args)
            own["chat_template_kwargs"] = settings.get("chat_template_kwargs", {}) | arguments
        if own:
            request.arguments = (context, generation.overridden(settings, own), *rest)

    def _context(self, index: int, doc: dict[str, Any], wording: int | None) -> tuple[Any, list[Prompt], int]:
        """Have the task lay out the context. Returns it, its prompts, and how many examples it shows."""
        task, condition, prompting = self.source.task, self.condition, self.experiment.prompting
        wanted = self.source.examples_wanted(condition)
        examples = _Examples(self.source.examples(index, condition, wording, prompting.fewshot_seed) if wanted else [])
        self.lacks_examples |= not isinstance(wanted, int) and len(examples.documents) < len(wanted)
        prompts: list[Prompt] = []
        with replacing(task, sampler=examples, **self._stand_ins(index, doc, wording, prompts)):
            context = task.fewshot_context(
                doc,
                num_fewshot=len(examples.documents),
                system_instruction=prompting.system_instruction if condition.system is None else condition.system,
                apply_chat_template=bool(self.chat_template),
                fewshot_as_multiturn=prompting.fewshot_as_multiturn,
                chat_template=self._rendered if self.chat_template else None,
                gen_prefix=task.doc_to_prefix(doc),
            )
        if not prompts:
            raise ValueError(f"any_mless cannot run {task.task_name}: it does not use `doc_to_text`.")
        if condition.examples and examples.documents and not examples.are_used:
            raise ValueError(
                f"{task.task_name} chooses its examples in code of its own, so `examples` would be ignored."
            )
        return context, prompts, len(examples.documents)

    def _stand_ins(self, index: int, doc: Any, wording: int | None, prompts: list[Prompt]) -> dict[str, Any]:
        """Methods that take the place of the task's own. The question passes through the condition, into `prompts`."""
        task = self.source.task
        own_text, own_choices, own_target = task.doc_to_text, task.doc_to_choice, task.doc_to_target

        def doc_to_text(shown: Any, *args: Any, **options: Any) -> Any:
            if isinstance(shown, _GivenExample):
                return 0 if task.multiple_input else shown["problem"]
            text = own_text(shown, *args, **options)
            if shown is not doc or task.multiple_input or args or options:
                return text
            prompts[:] = [apply_condition(self.source.question(index, text, wording), self.condition)]
            return prompts[0].text

        def doc_to_choice(shown: Any, *args: Any, **options: Any) -> Any:
            if isinstance(shown, _GivenExample):
                return [shown["problem"]]
            choices = own_choices(shown, *args, **options)
            if shown is not doc or not task.multiple_input:
                return choices
            prompts[:] = self._prompts_of_choices(index, choices)
            return [prompt.text for prompt in prompts]

        def doc_to_target(shown: Any, *args: Any, **options: Any) -> Any:
            return shown["solution"] if isinstance(shown, _GivenExample) else own_target(shown, *args, **options)

        return {"doc_to_text": doc_to_text, "doc_to_choice": doc_to_choice, "doc_to_target": doc_to_target}

    def _prompts_of_choices(self, index: int, contexts: list[str]) -> list[Prompt]:
        """Change each choice's own context, as WinoGrande has them, within the part that they share."""
        if self.condition.prefill or self.condition.position in ("end", "answer"):
            raise ValueError(
                f"{self.source.task.task_name} scores the rest of a sentence after each choice, so nothing can go "
                f"after the question, as {self.condition.name} would. Use the position `start` or `inside`."
            )
        shared = min(common_length(contexts[0], context) for context in contexts)
        questions = [
            replace(self.source.question(index, text, None), cue_length=len(text) - shared) for text in contexts
        ]
        return [apply_condition(question, self.condition) for question in questions]

    def _rendered(self, messages: list[dict[str, str]], **options: Any) -> Any:
        """Apply the chat template, and notice if it has no place for the system prompt."""
        assert self.chat_template
        text = self.chat_template(messages, **options)
        if messages[0]["role"] == "system" and isinstance(text, str) and messages[0]["content"].strip() not in text:
            self.drops_system_text |= text == self.chat_template(messages[1:], **options)
        if self.condition.chat_template_args and isinstance(text, str):
            return self._rendered_with_arguments(messages, options, text)
        return text

    def _rendered_with_arguments(self, messages: list[dict[str, str]], options: dict[str, Any], plain: str) -> str:
        """Each backend passes its own arguments to the tokenizer, so the condition's are added on their way there."""
        assert self.chat_template
        arguments, tokenizer = json.loads(self.condition.chat_template_args), getattr(self.model, "tokenizer", None)
        text = plain
        if apply := getattr(tokenizer, "apply_chat_template", None):
            with replacing(tokenizer, apply_chat_template=lambda *args, **own: apply(*args, **own | arguments)):
                text = self.chat_template(messages, **options)
        if text == plain:
            raise ValueError(
                f"The `chat_template_args` of `{self.condition.template_name}` leave the prompt as it is. The model's "
                "chat template does not know them, or they are what the plain prompt has already."
            )
        return text

    def _with_prefill(self, context: Any, prompt: Prompt, task_prefix: str) -> tuple[Any, Prompt]:
        """Add the prefill to the finished context, before any start that the task itself gives the answer.

        A chat template's own way to continue a turn would trim the prefill, and may differ from the baseline in more.
        """
        if not isinstance(context, str):
            prompt = prompt if self.condition.prefill else _without_trailing_space(prompt)
            return self._with_started_turn(context, prompt.prefill), prompt
        at = context.rfind(task_prefix.strip()) if task_prefix.strip() else len(context)
        before, after, separator = context[:at], context[at:], ""
        is_filler = not self.condition.prefill
        if not self.chat_template and not before[-1:].isspace():
            if is_filler or not prompt.prefill[0].isspace():
                separator = self.source.prefill_separator()
            if is_filler and separator == " ":
                # After a cue such as `Answer:`, what follows the filler brings its own delimiter.
                prompt = _without_trailing_space(prompt)
        if after and not is_filler and not prompt.prefill[-1].isspace():
            after = f" {after}"
        return before + separator + prompt.prefill + after, prompt

    def _with_started_turn(self, context: Any, prefill: str) -> Any:
        """Of the chat protocols, only Anthropic's promises to continue a last message of the model's."""
        messages = json.loads(context.prompt) if hasattr(context, "prompt") else context
        if not internals.is_backend(self.model, "anthropic_llms", "AnthropicChat") or messages[-1]["role"] != "user":
            raise ValueError(
                f"{self.task_name}: this backend sends chat messages, so it cannot start the model's turn, as a "
                "prefill or the filler_position `answer` must. Use one that sends text, such as local-completions."
            )
        if prefill != prefill.rstrip():
            raise ValueError(f"{self.task_name}: Anthropic's API refuses a prefill that ends in white space.")
        return type(context)(json.dumps([*messages, {"role": "assistant", "content": prefill}], ensure_ascii=False))


class _Examples:
    """Takes the place of a task's sampler, with examples that are already chosen."""

    def __init__(self, examples: list[Example | dict[str, Any]]) -> None:
        self.documents = [_GivenExample(vars(one)) if isinstance(one, Example) else one for one in examples]
        self.are_used = False

    def sample(self, *args: Any, **options: Any) -> list[Any]:
        self.are_used = True
        return self.documents


def _without_trailing_space(prompt: Prompt) -> Prompt:
    if not (bare := prompt.prefill.rstrip()):
        return prompt
    return replace(prompt, prefill=bare, inserted=(prompt.inserted[0], prompt.inserted[0] + len(bare)))


def _separate_choice(request: TrialRequest, delimiter: str) -> None:
    """Put a delimiter between a prefill such as "It is" and a choice. Under a chat template, lm-eval has none."""
    context, choice, *rest = request.args
    if context and not context[-1].isspace() and not str(choice)[:1].isspace():
        request.arguments = (context, f"{delimiter}{choice}", *rest)
