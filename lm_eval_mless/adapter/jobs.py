"""Turns lm-eval's generation requests into jobs: one per distinct answer that is wanted."""

from collections import Counter
from dataclasses import dataclass

from lm_eval.api.instance import Instance

from lm_eval_mless.adapter.host import Host
from lm_eval_mless.adapter.options import Options
from lm_eval_mless.adapter.prompts import filler_tokens, problem_id_of, seed_of
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.digest import digest, text_hash
from lm_eval_mless.experiment.trials import Trial
from lm_eval_mless.harness.backends import does_not_fit
from lm_eval_mless.harness.requests import TrialRequest
from lm_eval_mless.log import logger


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
    trial: Trial | None
    """None for a task that is no study."""


def plan_jobs(lm: Host, requests: list[Instance], seed: int | None) -> list[Job]:
    """A job for each request. Padding, which asks a request once more than its repeats, repeats a key."""
    eos = lm.tok_decode(lm.eot_token_id, skip_special_tokens=False)
    resolved: dict[str, Options] = {}
    prompts: dict[int, tuple[list[int], range]] = {}
    times_asked = Counter[int]()
    jobs = []
    for request in requests:
        context, requested = request.args
        if (name := digest(requested)) not in resolved:
            resolved[name] = Options.resolve(requested, lm.model.generation_config, lm.max_gen_toks, eos)
        options = resolved[name]
        if id(request) not in prompts:
            is_marked = lm.intervention and lm.intervention.acts_on_filler
            marked = filler_tokens(request, lm.encoder) if is_marked else range(0)
            prompts[id(request)] = _fitted(lm, request, options), marked
        prompt, marked = prompts[id(request)]
        repeat = times_asked[id(request)] % (request.repeats or 1)
        times_asked[id(request)] += 1

        asked = request.trial if isinstance(request, TrialRequest) else None
        task = asked.task if asked else str(request.task_name)
        shareable = lm.intervention.untouched_prefix(marked, len(prompt)) if lm.intervention else None
        sequence = Sequence(prompt, options.budget(len(prompt)), seed_of(request, seed, repeat), marked, shareable)
        key = digest(
            *(task, text_hash(context), prompt, sequence.budget, sequence.seed, marked),
            *(options.until, options.merged, lm.think_end_token),
            length=32,
        )
        jobs.append(Job(key, task, problem_id_of(request), repeat, text_hash(context), options, sequence, asked))
    return jobs


def _fitted(lm: Host, request: Instance, options: Options) -> list[int]:
    prompt = lm.encoder.ids(request.args[0])
    budget = options.budget(len(prompt))
    room = lm.max_length - budget
    if not prompt or budget < 1:
        raise ValueError(f"{request.task_name}: a request needs a prompt, and room for at least one new token.")
    if len(prompt) <= room:
        return prompt
    if isinstance(request, TrialRequest) or room < 1:
        raise does_not_fit(f"{request.task_name}, problem {problem_id_of(request)}", len(prompt), budget, lm.max_length)
    logger.warning(f"{request.task_name}: as in `hf`, a prompt of {len(prompt)} tokens is truncated to {room}.")
    return lm.tok_batch_encode([request.args[0]], left_truncate_len=room, truncation=lm.truncation)[0][0].tolist()
