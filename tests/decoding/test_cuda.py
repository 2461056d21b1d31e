"""What only a real GPU can show. `make gpu` runs these."""

import numpy as np
import pytest
import torch

from lm_eval_mless.experiment.arm import ArmSettings
from lm_eval_mless.experiment.interventions import Hiding
from lm_eval_mless.model.decoding.caches.paged import PagedPath
from lm_eval_mless.model.decoding.scheduler import Limits
from lm_eval_mless.model.decoding.sequence import Sequence
from support import tiny
from support.decoding import generate, generate_checked
from support.running import answers, run_mless

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_greedy_float32_text_equals_stock(family, checkpoints, tmp_path):
    ours, stock = (
        run_mless(checkpoints(family), tmp_path / backend, backend=backend, device="cuda", tokens=40, batch_size=size)
        for backend, size in (("hf-mless", "auto"), ("hf", 1))
    )
    assert [found["outcome"] for found in ours.config["mless"]["decoding_checks"]] == ["passed"]
    assert answers(ours) == answers(stock)


@pytest.mark.parametrize("intervention", [None, ArmSettings(0.13, 99.5), Hiding("2-")])
@pytest.mark.parametrize("compiles", [False, True])
def test_bfloat16_answers_depend_on_no_batch_order_draft_or_restart(compiles, intervention):
    shape = {"hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12, "vocab_size": 50_000}
    model = tiny.model(**shape, initializer_range=0.03).to("cuda", torch.bfloat16)
    random = np.random.default_rng(0)
    prompts = [[*range(5, 45), *random.integers(4, 50_000, random.integers(5, 200)).tolist()] for _ in range(400)]
    path, checked = PagedPath(graphs=True, compiles=compiles), [Sequence(prompt, 64) for prompt in prompts]
    assert not generate_checked(model, checked, Limits(400), path, intervention=intervention).batch_changed_a_logit
    path.release()

    def answers(numbers, running, drafts, pages=None, begun=None):
        path = PagedPath(graphs=True, compiles=compiles, most_pages=pages)
        sequences = [
            Sequence(prompts[n], 64, n, range(20, 30), generated=begun[n][:9] if begun else []) for n in numbers
        ]
        return dict(
            zip(
                numbers,
                generate(model, sequences, Limits(running, drafts, 8192, 128), path, intervention=intervention),
                strict=True,
            )
        )

    reference = answers(range(400), 400, 0)
    for case in [
        (range(199, -1, -1), 100, 0),
        (range(24), 1, 0),
        (range(24), 8, 7),
        (range(60), 60, 3, 100),
        (range(24), 24, 0, None, reference),
    ]:
        assert answers(*case).items() <= reference.items(), case[:4]
