"""Turns lm-eval's generation requests into jobs, each of which asks for one answer."""

from collections import Counter
from dataclasses import dataclass

from lm_eval.api.instance import Instance

from lm_eval_mless.common.digest import digest, text_hash
from lm_eval_mless.common.log import logger
from lm_eval_mless.experiment.trials import Trial
from lm_eval_mless.harness.adapter.loading import LoadedLM
from lm_eval_mless.harness.adapter.options import Options
from lm_eval_mless.harness.backends.requests import TrialRequest, does_not_fit
from lm_eval_mless.model.decoding.sequence import Sequence
from lm_eval_mless.model.probe.recorder import TrialPrompt, sequence_seed
from lm_eval_mless.model.tokens import Encoder, PlacedPrompt


@dataclass(frozen=True)
class Job:
    """Describes one answer that is wanted: where it belongs in the record, and the sequence to generate."""

    key: str
    """A hash of all that decides the answer, apart from what names the record."""
    task: str
    problem_id: str
    repeat: int
    prompt_hash: str
    options: Options
    """Jobs that can run together share this object."""
    sequence: Sequence
    trial: Trial | None
    """None for a task that is not one of ours."""


def plan_jobs(lm: LoadedLM, requests: list[Instance], run_seed: int | None) -> list[Job]:
    """Return a job for each request.

    lm-eval lists a request once for each repeat, and lists all of those again to give its processes equal
    shares. The jobs for that padding repeat the keys of the first ones.
    """
    eos = lm.tok_decode(lm.eot_token_id, skip_special_tokens=False)
    options_by_hash: dict[str, Options] = {}
    times_listed = Counter[tuple[str, str, int, str]]()
    jobs = []
    for request in requests:
        context, settings = request.args
        if (settings_hash := digest(settings)) not in options_by_hash:
            options_by_hash[settings_hash] = Options.resolve(settings, lm.model.generation_config, lm.max_gen_toks, eos)
        listed = str(request.task_name), context, seed_of(request, run_seed), settings_hash
        repeat = times_listed[listed] % (request.repeats or 1)
        times_listed[listed] += 1
        jobs.append(_job(lm, request, options_by_hash[settings_hash], repeat, seed_of(request, run_seed, repeat)))
    return jobs


def _job(lm: LoadedLM, request: Instance, options: Options, repeat: int, seed: int) -> Job:
    trial = request.trial if isinstance(request, TrialRequest) else None
    task, prompt_hash = trial.task if trial else str(request.task_name), text_hash(request.args[0])
    prompt = _tokens_that_fit(lm, request, options)
    marked = filler_tokens(request, lm.encoder) if lm.intervention and lm.intervention.acts_on_filler else range(0)
    sequence = Sequence(prompt, options.budget(len(prompt)), seed, marked, lm.shareable(marked, len(prompt)))
    key = digest(
        *(task, prompt_hash, prompt, sequence.budget, seed, marked),
        *(options.until, options.merged, lm.think_end_token),
        length=32,
    )
    return Job(key, task, problem_id_of(request), repeat, prompt_hash, options, sequence, trial)


def _tokens_that_fit(lm: LoadedLM, request: Instance, options: Options) -> list[int]:
    """Tokenize the prompt. One that is too long is an error in our tasks, and is truncated as by `hf` in others."""
    prompt = lm.encoder.ids(request.args[0])
    budget = options.budget(len(prompt))
    room = lm.max_length - budget
    if not prompt or budget < 1:
        raise ValueError(f"{request.task_name}: a request needs a prompt, and room for at least one new token.")
    if len(prompt) <= room:
        return prompt
    if (isinstance(request, TrialRequest) and not request.is_as_stock) or room < 1:
        raise does_not_fit(f"{request.task_name}, problem {problem_id_of(request)}", len(prompt), budget, lm.max_length)
    logger.warning(f"{request.task_name}: as in `hf`, a prompt of {len(prompt)} tokens is truncated to {room}.")
    return lm.tok_batch_encode([request.args[0]], left_truncate_len=room, truncation=lm.truncation)[0][0].tolist()


def prompts_to_record(requests: list[Instance]) -> list[TrialPrompt]:
    """Return a prompt for each problem in each condition: its first wording, or the context that its choices share."""
    firsts = {
        (request.trial.task, request.trial.problem_id): request
        for request in requests
        if isinstance(request, TrialRequest) and request.idx == 0 and not (request.trial.wording or request.is_too_long)
    }
    return [
        TrialPrompt(
            task=request.trial.task,
            problem_id=request.trial.problem_id,
            prompt_hash=text_hash(request.args[0]),
            placed=_placed(request),
            baseline_task=request.trial.baseline_task,
            wording=request.trial.wording,
        )
        for request in firsts.values()
    ]


def filler_tokens(request: Instance, encoder: Encoder) -> range:
    """Return the positions of the filler's tokens in the request's context."""
    # `acc_mutual_info` also asks for each choice without a context.
    if not isinstance(request, TrialRequest) or not request.args[0]:
        return range(0)
    return encoder.encode_all([request.args[0]])[0].touching(_placed(request).filler)


def problem_id_of(request: Instance) -> str:
    """Return the problem's id. In other tasks it is a hash of the prompt, since `doc_id` changes with `--samples`."""
    return request.trial.problem_id if isinstance(request, TrialRequest) else digest(request.args[0])


def seed_of(request: Instance, run_seed: int | None, repeat: int = 0) -> int:
    """Return the seed of this repeat of the request, for sampling and for ARM."""
    wording = request.trial.wording if isinstance(request, TrialRequest) else None
    return sequence_seed(run_seed, problem_id_of(request), repeat, wording)


def _placed(request: TrialRequest) -> PlacedPrompt:
    prompt = request.trial.prompt
    return PlacedPrompt.find(request.args[0], prompt.text, prompt.spans, prompt.prefill)
