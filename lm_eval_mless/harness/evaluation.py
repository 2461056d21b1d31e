"""An evaluation is an experiment while it runs. It asks the model, and describes itself in the results."""

import json
import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from lm_eval.models.dummy import DummyLM

from lm_eval_mless.digest import digest
from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.experiment.experiment import Design, Experiment, Prompting
from lm_eval_mless.experiment.settings import Settings
from lm_eval_mless.harness import thought
from lm_eval_mless.harness.backends import generation
from lm_eval_mless.harness.backends.backend import Backend
from lm_eval_mless.harness.call import LmEvalCall
from lm_eval_mless.harness.requests import TrialRequest
from lm_eval_mless.harness.saving import insist_on_saving, warn_of_missing_output
from lm_eval_mless.harness.sources.source import Source
from lm_eval_mless.log import logger
from lm_eval_mless.records.format import FORMAT_VERSION, TaskInfo
from lm_eval_mless.redaction import redacted


class _NoModel(DummyLM):
    """Stands in where someone builds the requests only to look at them. DummyLM would download a tokenizer."""

    tokenizer = None


class Evaluation:
    """What the tasks of one experiment share during one call of lm-eval."""

    def __init__(
        self,
        problem_set: str,
        settings: Settings,
        sources: list[Source],
        call: LmEvalCall,
        options: Mapping[str, Any],
        is_sequential: bool = False,
    ) -> None:
        """`options` are those that lm-eval passes to a task's `build_all_requests`."""
        self.settings, self.call = settings, call
        self.model = call.model or _NoModel()
        self.chat_template: Callable[..., Any] | None = options.get("chat_template")
        self.reasoning = thought.Reasoning.of(self.model, bool(self.chat_template))
        self.backend = Backend(self.model, call)
        self.random_state = random.getstate()
        """Each condition starts from it, because some tasks shuffle their options with Python's generator."""
        self.spare_seed = random.SystemRandom().getrandbits(32)
        """Where the caller has set no seed for the examples, the conditions must still draw the same ones."""
        self._warnings: set[str] = set()

        configs = [source.task.config for source in sources if source.task.OUTPUT_TYPE == "generate_until"]
        for source in sources:
            if hasattr(source.task, "chosen_generation"):
                chosen, is_chat = source.task.chosen_generation, bool(self.chat_template)
                self.warn(generation.fit_defaults(source.task.config.generation_kwargs, chosen, self.backend, is_chat))
        self.experiment = Experiment(
            model=self.backend.identity,
            problem_set=problem_set,
            problems_id=sources[0].problems_id if len(sources) == 1 else digest(sorted(s.problems_id for s in sources)),
            conditions=tuple(settings.conditions),
            wordings=settings.wordings,
            wording_seed=settings.seed if settings.wordings > 1 else 0,
            repeats=settings.repeats,
            prompting=Prompting(
                system_instruction=options.get("system_instruction"),
                chat_template=bool(self.chat_template),
                num_fewshot=call.num_fewshot,
                fewshot_as_multiturn=bool(options.get("fewshot_as_multiturn")),
                fewshot_seed=call.fewshot_seed,
            ),
            generation=redacted(configs[0].generation_kwargs) if configs else {},
            seed=call.seed,
            design=Design(settings.margin, settings.primary.name if settings.primary else None, is_sequential),
        )

    def prepare_output(self, task_names: Iterable[str]) -> None:
        """Make sure that the results can be saved, and read the answers that an interrupted run has left."""
        if not hasattr(self.model, "reply_to"):  # hf-mless has warned already, before it loaded the model.
            warn_of_missing_output(self.call)
        journal = self.backend.open_journal(self.experiment)
        insist_on_saving(self.call, set(task_names), when_saved=journal.close_if_complete)

    def ask(self, requests: list[TrialRequest], **options: Any) -> None:
        """Get the replies to those of the requests that have none. `options` are those of `Backend.ask`."""
        new = [request for request in requests if request.generates and not request.replies]
        self.backend.ask(requests, **options)
        for request in filter(self.reasoning.was_stopped_in_thought, new):
            self.warn(["A stop string fired inside thought. Such requests are asked again, and stop only after it."])
            thought.hold_back_stops(request)
            request.replies = []
        self.backend.ask(requests, **options)  # In every process, since they wait for each other.
        thought.mark_thought_that_a_server_opened(new)
        for request in (request for request in new if request.late_stops):
            request.replies = [self.reasoning.with_late_stops(request, reply) for reply in request.replies]

    def warn(self, sentences: Iterable[str]) -> None:
        """Log each sentence once, however many conditions and subtasks it holds for."""
        for sentence in sentences:
            if sentence not in self._warnings:
                self._warnings.add(sentence)
                logger.warning(sentence)

    def task_info(self, source: Source, condition: Condition, **more: Any) -> TaskInfo:
        """Describe one condition's task for the results."""
        experiment, config = self.experiment, source.task.config
        is_generated = source.task.OUTPUT_TYPE == "generate_until"
        return TaskInfo(
            format_version=FORMAT_VERSION,
            problem_set=experiment.problem_set,
            problems_id=source.problems_id,
            condition=condition,
            prompt_version=source.prompt_version,
            grader_version=source.grader_version,
            wordings=experiment.wordings,
            wording_seed=experiment.wording_seed,
            is_primary=condition == self.settings.primary,
            margin=experiment.design.margin,
            settings=self.settings.given,
            chat_template=experiment.prompting.chat_template,
            sent=generation.overruled(config.generation_kwargs, self.model) if is_generated else {},
            is_wrapped=not source.grader_version,
            metric=source.metric,
            weights=experiment.model.weights,
            experiment_id=experiment.id,
            **more,
        )

    def saved_experiment(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self.experiment), default=str))
