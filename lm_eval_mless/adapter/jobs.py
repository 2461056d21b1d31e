"""Turns lm-eval's requests into jobs: one per distinct answer that is wanted."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from lm_eval.api.instance import Instance

from lm_eval_mless.adapter.options import Options
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.digest import digest, text_hash
from lm_eval_mless.harness.backends import does_not_fit
from lm_eval_mless.log import logger
from lm_eval_mless.models.tokens import PlacedPrompt
from lm_eval_mless.probe.recorder import StudyPrompt, sequence_seed


@dataclass(frozen=True)
class Job:
    key: str
    """A hash of all that decides the answer, beside what names the record."""
    task: str
    problem_id: str
    repeat: int
    prompt_hash: str
    options: Options
    """The same object for jobs that can run together."""
    sequence: Sequence


def plan_jobs(lm: Any, requests: list[Instance], seed: int | None) -> list[Job]:
    """A job for each request. Padding, which asks a request once more than its repeats, repeats a key."""
    eos = lm.tok_decode(lm.eot_token_id, skip_special_tokens=False)
    resolved: dict[str, Options] = {}
    prompts: dict[int, list[int]] = {}
    asked = Counter[int]()
    jobs = []
    for request in requests:
        context, requested = request.args
        if (name := digest(requested)) not in resolved:
            resolved[name] = Options.resolve(requested, lm.model.generation_config, lm.max_gen_toks, eos)
        options = resolved[name]
        if id(request) not in prompts:
            prompts[id(request)] = _fitted(lm, request, options)
        prompt = prompts[id(request)]
        repeat = asked[id(request)] % (request.repeats or 1)
        asked[id(request)] += 1
        task, problem_id = str(request.task_name), _problem_id(request)
        sequence = Sequence(prompt, options.budget(len(prompt)), sequence_seed(seed, problem_id, repeat))
        key = digest(
            *(task, text_hash(context), prompt, sequence.budget, sequence.seed),
            *(options.until, options.merged, lm.think_end_token),
            length=32,
        )
        jobs.append(Job(key, task, problem_id, repeat, text_hash(context), options, sequence))
    return jobs


def study_prompts(requests: list[Instance]) -> list[StudyPrompt]:
    """The distinct prompts of our own tasks."""
    prompts = []
    for request in filter(_is_ours, {id(request): request for request in requests}.values()):
        doc, context = request.doc, request.args[0]
        placed = PlacedPrompt.find(context, doc["prompt"], doc["mless_spans"])
        prompts.append(
            StudyPrompt(request.task_name, doc["problem_id"], text_hash(context), placed, doc["mless_baseline"])
        )
    return prompts


def _is_ours(request: Instance) -> bool:
    return "mless_spans" in (request.doc or {})


def _problem_id(request: Instance) -> str:
    # lm-eval's `doc_id` changes with `--samples`; the prompt does not.
    return request.doc["problem_id"] if _is_ours(request) else digest(request.args[0])


def _fitted(lm: Any, request: Instance, options: Options) -> list[int]:
    prompt = lm.encoder.encode(request.args[0])[0]
    budget = options.budget(len(prompt))
    room = lm.max_length - budget
    if not prompt or budget < 1:
        raise ValueError(f"{request.task_name}: a request needs a prompt, and room for at least one new token.")
    if len(prompt) <= room:
        return prompt
    if _is_ours(request) or room < 1:
        raise does_not_fit(request, len(prompt), budget, lm.max_length)
    logger.warning(f"{request.task_name}: as in `hf`, a prompt of {len(prompt)} tokens is truncated to {room}.")
    return lm.tok_batch_encode([request.args[0]], left_truncate_len=room, truncation=lm.truncation)[0][0].tolist()
