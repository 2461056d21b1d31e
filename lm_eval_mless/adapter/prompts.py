"""What the probe and the interventions need to know of lm-eval's requests."""

from lm_eval.api.instance import Instance

from lm_eval_mless.digest import digest, text_hash
from lm_eval_mless.harness.requests import TrialRequest
from lm_eval_mless.models.tokens import Encoder, PlacedPrompt
from lm_eval_mless.probe.recorder import StudyPrompt, sequence_seed


def study_prompts(requests: list[Instance]) -> list[StudyPrompt]:
    """One for each problem of each leaf: its first wording, or the context that its choices share."""
    firsts = {id(r): r for r in requests if isinstance(r, TrialRequest) and r.idx == 0}
    return [
        StudyPrompt(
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
    # `acc_mutual_info` also asks for each choice without a context.
    if not isinstance(request, TrialRequest) or not request.args[0]:
        return range(0)
    return encoder.encode_all([request.args[0]])[0].touching(_placed(request).filler)


def problem_id_of(request: Instance) -> str:
    # lm-eval's `doc_id` changes with `--samples`; the prompt does not.
    return request.trial.problem_id if isinstance(request, TrialRequest) else digest(request.args[0])


def seed_of(request: Instance, run_seed: int | None, repeat: int = 0) -> int:
    wording = request.trial.wording if isinstance(request, TrialRequest) else None
    return sequence_seed(run_seed, problem_id_of(request), repeat, wording)


def _placed(request: TrialRequest) -> PlacedPrompt:
    prompt = request.trial.prompt
    return PlacedPrompt.find(request.args[0], prompt.text, prompt.spans, prompt.prefill)
