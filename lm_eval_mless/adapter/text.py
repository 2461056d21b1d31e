"""Turns a finished job's tokens into the response that is saved and graded."""

from lm_eval.models.utils import postprocess_generated_text

from lm_eval_mless.adapter.jobs import Job
from lm_eval_mless.adapter.loading import LoadedLM
from lm_eval_mless.decoding.sequence import Sequence
from lm_eval_mless.grading.thought import is_thought_markup
from lm_eval_mless.records.format import Response


class ResponseWriter:
    """Decodes answers as `hf` does, except that our grader gets to see the special tokens that mark thought."""

    def __init__(self, lm: LoadedLM) -> None:
        self.lm = lm
        added = lm.tokenizer.added_tokens_decoder
        special = {number: token.content for number, token in added.items() if token.special}
        self.thought_markers = {number for number, text in special.items() if is_thought_markup(text)}
        self.other_special_tokens = special.keys() - self.thought_markers

    def response(self, job: Job, sequence: Sequence, key: str) -> Response:
        assert sequence.finish
        return Response(
            task=job.task,
            problem_id=job.problem_id,
            repeat=job.repeat,
            prompt_hash=job.prompt_hash,
            tokens=len(sequence.generated),
            finish=sequence.finish,
            text=self._text(job, sequence.generated),
            key=key,
            wording=(job.trial and job.trial.wording) or 0,
        )

    def _text(self, job: Job, tokens: list[int]) -> str:
        lm, until, think_end = self.lm, job.options.until, self.lm.think_end_token
        if isinstance(think_end, int):
            if think_end in tokens:
                tokens = tokens[len(tokens) - tokens[::-1].index(think_end) :]
            return postprocess_generated_text(lm.tok_decode(tokens).lstrip(), until, None)
        if job.trial and not self.thought_markers.isdisjoint(tokens):
            text = lm.tok_decode([token for token in tokens if token not in self.other_special_tokens], False)
        else:
            text = lm.tok_decode(tokens)
        return postprocess_generated_text(text, until, think_end)
