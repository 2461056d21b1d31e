"""What every leaf of a study does, whoever built its prompts."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from lm_eval.api.model import LM

from lm_eval_mless.experiment.conditions import Condition
from lm_eval_mless.experiment.prompts import PROMPT_VERSION
from lm_eval_mless.experiment.settings import DEFAULTS, Settings
from lm_eval_mless.harness import backends
from lm_eval_mless.harness.call import current_call
from lm_eval_mless.harness.requests import TrialRequest
from lm_eval_mless.harness.saving import insist_on_saving, warn_of_missing_output
from lm_eval_mless.log import muted
from lm_eval_mless.records.format import FORMAT_VERSION, TaskInfo


def leaf_info(
    problem_set: str, problems_id: str, condition: Condition, settings: Settings, metadata: Mapping[str, Any]
) -> TaskInfo:
    evaluation = current_call()
    backends.refuse_ignored_intervention(metadata, evaluation.model if evaluation else None)
    # Only our own keys: the metadata that lm-eval hands over holds the model's arguments, secrets included.
    given = {key: metadata[key] for key in DEFAULTS if key in metadata}
    return TaskInfo(
        format_version=FORMAT_VERSION,
        problem_set=problem_set,
        problems_id=problems_id,
        condition=condition,
        prompt_version=PROMPT_VERSION,
        wordings=settings.wordings,
        wording_seed=settings.seed if settings.wordings > 1 else 0,
        is_primary=condition == settings.primary,
        margin=settings.margin,
        settings=json.loads(json.dumps(given, default=str)),
    )


class StudyLeaf:
    """Mixed into an lm-eval task, ahead of it."""

    info: TaskInfo
    backend: LM | None = None
    speaks_for_the_study: bool = False
    """Of a study's leaves, one gives the warnings that hold for all."""
    config: Any
    instances: list[TrialRequest]

    def prepare(self, is_chat: bool) -> None:
        """Called before the requests are built."""

    def build_all_requests(self, **options: Any) -> None:
        evaluation, is_chat = current_call(), bool(options.get("apply_chat_template"))
        self.backend = evaluation.model if evaluation else None
        backends.refuse_ignored_intervention(evaluation.model_arguments if evaluation else {}, self.backend)
        with muted(not self.speaks_for_the_study):
            self.prepare(is_chat)
        # lm-eval's request cache knows neither the problems nor the generation settings.
        super().build_all_requests(**options | {"cache_requests": False})  # type: ignore[misc]

        generates = self.instances[0].request_type == "generate_until"
        generation = self.config.generation_kwargs if generates else {}
        with muted(not self.speaks_for_the_study):
            insist_on_saving(evaluation)
            if not getattr(self.backend, "has_checked_output", False):
                warn_of_missing_output(evaluation)
            sent = backends.overruled(generation, self.backend) if generates else {}
            backends.refuse_truncation(self.instances, self.backend)
            if generates:
                backends.warn_of_cut_thought(self.instances[0], self.backend, is_chat)
                backends.warn_of_identical_repeats(
                    self.config.task, self.config.repeats, generation | sent, self.backend
                )
        self.describe(replace(self.info, chat_template=is_chat, sent=sent))

    def describe(self, info: TaskInfo) -> None:
        """Put `info` into the results."""
        self.info = info
        self.config.metadata["mless"] = asdict(info)
