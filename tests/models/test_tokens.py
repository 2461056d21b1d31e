"""Conditions that change a prompt before or after the user's turn."""

import numpy as np
import pytest

from lm_eval_mless.experiment.prompts import Prompt
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.probe.recorder import Recorder, TrialPrompt
from lm_eval_mless.model.tokens import Encoder, PlacedPrompt
from lm_eval_mless.results.format import FORMAT_VERSION, Manifest
from lm_eval_mless.results.record import Record
from support import tiny

INSTRUCTION, PROBLEM = "Solve this.\n", "What is the sum of 17 and 26?"
ASKED = INSTRUCTION + PROBLEM
EXAMPLE = [("user", INSTRUCTION + "What is 1 + 1?"), ("assistant", "2")]
CHANGES = {
    "system": ([("system", "Be careful.")], ""),
    "system that quotes the turn": ([("system", ASKED)], ""),
    "examples": (EXAMPLE * 2, ""),
    "example that is the turn": ([("user", ASKED), ("assistant", "43")], ""),
    "prefill": ([], "Let's think. "),
    "prefill from the question": ([], "What is"),
    "prefill that quotes the turn": ([], ASKED),
    "all at once": ([("system", "Be careful."), *EXAMPLE], PROBLEM),
}


def placed(turns, prefill, chat):
    messages = [{"role": role, "content": content} for role, content in [*turns, ("user", ASKED)]]
    if chat:
        context = tiny.tokenizer().apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    else:
        context = "\n\n".join(message["content"] for message in messages)
        if prefill:
            context += "\n"
    prompt = Prompt(ASKED, (len(INSTRUCTION), len(ASKED)), prefill=prefill)
    return PlacedPrompt.find(context + prefill, prompt.text, prompt.spans, prefill), context.rindex(PROBLEM)


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("baseline_turns", [[], EXAMPLE])
def test_the_question_is_found_and_aligned_and_nothing_counts_as_filler(baseline_turns, chat, tmp_path):
    record = Record(tmp_path, Manifest(FORMAT_VERSION, "run", 0, "test", [1], "", "", {}, 0))
    recorder = Recorder(Decoder(tiny.model()), Encoder(tiny.tokenizer()), record, control_problems=0)
    recorder.record_all([TrialPrompt("none", "p", "", placed(baseline_turns, "", chat)[0], "none")], False, False)
    baseline = record.recording("none", "p", "", 1)
    for name, change in CHANGES.items():
        prompt, start = placed(*change, chat)
        assert (prompt.question, prompt.filler, prompt.inserted) == (
            range(start, start + len(PROBLEM)),
            *[range(0)] * 2,
        )

        recorder.record_all([TrialPrompt(name, "p", "", prompt, "none")], False, False)
        seen = record.recording(name, "p", "", 1)
        kept = seen.aligned >= 0
        assert seen.aligned[seen.question].tolist() == list(baseline.question), name
        assert (baseline.token_ids[seen.aligned[kept]] == seen.token_ids[kept]).all(), name
        assert (np.diff(seen.aligned[kept]) > 0).all(), name
        assert (len(seen.filler), seen.filler_share.any(), seen.uniform_share) == (0, False, 0)
        if change[0] == baseline_turns:  # What follows the question cannot change how it is read.
            assert seen.change.max() < 1e-8, name
