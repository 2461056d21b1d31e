"""The checks of the paged path catch every planted fault, and pass every sound path."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_mless.experiment.arm import ArmSettings
from lm_eval_mless.experiment.interventions import Hiding
from lm_eval_mless.model.decoding import reference
from lm_eval_mless.model.decoding.caches.graphs import Graphs
from lm_eval_mless.model.decoding.caches.paged import PagedPath, PagedRunner
from lm_eval_mless.model.decoding.caches.pages import PageAllocator
from lm_eval_mless.model.decoding.checks import WrongAnswers
from lm_eval_mless.model.decoding.sampling import Sampling, TokenHistory
from lm_eval_mless.model.decoding.scheduler import Limits, RunningBatch, Scheduler
from lm_eval_mless.model.decoding.sequence import Sequence
from support import cuda, tiny
from support.decoding import generate_checked
from support.marks import slow_except

kernels = pytest.importorskip("lm_eval_mless.model.decoding.caches.kernels", reason="Triton is not installed")
pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="Triton's interpreter is off")

SETTINGS = {
    "greedy": {},
    "sampled": {"sampling": Sampling(0.8, 20, 0.9)},
    "penalised": {"sampling": Sampling(repetition_penalty=1.5)},
    "penalised and sampled": {"sampling": Sampling(0.8, 20, 0.9, repetition_penalty=0.7)},
    "arm": {"intervention": ArmSettings(0.13, 99.5)},
    "hiding": {"intervention": Hiding("all"), "sampling": Sampling(1.0, min_p=0.05)},
}


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.setattr(reference, "_TOKENS_AT_ONCE", 16)  # So that short answers are scored in parts too.
    cuda.simulate_kernel(monkeypatch)
    return cuda.simulate_graphs(monkeypatch)


def run(model, count=6, budget=20, setting="greedy", graphs=True):
    random = np.random.default_rng(1)
    prompts = [[*range(5, 25), *random.integers(4, 500, 3 + 7 * number).tolist()] for number in range(count)]
    sequences = [Sequence(prompt, budget + 3 * n, seed=n, marked=range(8, 14)) for n, prompt in enumerate(prompts)]
    return generate_checked(model, sequences, Limits(count), PagedPath(graphs, compiles=False), **SETTINGS[setting])


def plant(monkeypatch, folder, owner, name, right, wrong):
    """Replace a function with the same one from a copy of its module, in which `right` has become `wrong`."""
    module = owner if owner is kernels else importlib.import_module(owner.__module__)
    source = Path(module.__file__).read_text().partition("@torch.library")[0]
    assert source.count(right) == 1
    (folder / "faulty.py").write_text(source.replace(right, wrong))
    spec = importlib.util.spec_from_file_location(module.__name__, folder / "faulty.py")
    spec.loader.exec_module(faulty := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(owner, name, getattr(faulty if owner is kernels else getattr(faulty, owner.__name__), name))


KERNEL_FAULTS = {
    "reads only the first page": ("pages + keyed // PAGE,", "pages + keyed * 0,"),
    "reads the first slot's pages": ("tl.load(slots + token) * table_width", "0 * table_width"),
    "does not fade earlier tiles": ("weighted * fading[:, None]", "weighted"),
    "leaves out a page's last key": ("is_seen = (keyed <= position)", "is_seen = (keyed <= position) & (keyed != 15)"),
}
OTHER_FAULTS = {
    "shares a page between unlike prompts": (PageAllocator, "admit", "hasher.intdigest()", "len(prefixes)"),
    "frees a page that is still shared": (
        PageAllocator,
        "release",
        "self.users[pages] == 0]",
        "self.users[pages] >= 0]",
    ),
    "hands out the spare page": (PageAllocator, "__init__", "count - 1, SPARE_PAGE, -1", "count - 2, -1, -1"),
    "does not tell the device of growth": (
        *(PageAllocator, "reserve", "            self.held[slots] += lacking"),
        "            self.held[slots] += lacking; self.changes.pop()",
    ),
    "takes a waiting sequence's answer for cached": (
        *(Scheduler, "_prefill", "            starts.append(cached)"),
        "            starts.append(len(tokens) - 1 if sequence.generated else cached)",
    ),
    "pads with a real slot": (PagedRunner, "_padded_table", "self.allocator.spare_slot", "0"),
    "replays a stale table": (Graphs, "run", "captured.table.copy_(captured.staging, non_blocking=True)", "pass"),
    "returns another graph's result": (
        Graphs,
        "run",
        "return captured.result",
        "return self.captured[max(self.captured)].result",
    ),
    "replaces the page table under its graphs": (
        *(PagedRunner, "_update_page_table", "            self.addresses.table[slots"),
        "            self.addresses.table = self.addresses.table.clone()\n            self.addresses.table[slots",
    ),
}
FAULTS_OF_A_SETTING = {
    "sampled": (RunningBatch, "_step", "= self.seeds[slots]", "= self.seeds[slots * is_prefill]"),
    "penalised": (TokenHistory, "record", "self.tokens[slots, positions] =", "self.tokens[slots * 0, positions] ="),
    "arm": (RunningBatch, "_step", "self.prompt_lengths[slots]", "self.lengths[slots]"),
    "hiding": (RunningBatch, "_step", "self.marked[slots]", "self.marked[slots] * is_prefill"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", KERNEL_FAULTS)
def test_a_fault_in_the_kernel_is_caught_before_the_run(fault, monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, kernels, "attention_kernel", *KERNEL_FAULTS[fault])
    with pytest.raises(WrongAnswers, match="before the run"):
        run(tiny.model(num_hidden_layers=1, num_key_value_heads=1).half(), graphs=False)


@pytest.mark.parametrize(
    "fault", slow_except(OTHER_FAULTS, "pads with a real slot", "frees a page that is still shared")
)
def test_a_fault_in_paging_or_graphs_is_caught_before_the_run(fault, simulated, monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, *OTHER_FAULTS[fault])
    with pytest.raises(WrongAnswers, match="before the run"):
        run(tiny.model(num_hidden_layers=2).bfloat16())


@pytest.mark.parametrize("setting", slow_except(FAULTS_OF_A_SETTING, "sampled"))
def test_the_check_runs_with_the_runs_own_sampling_and_intervention(setting, simulated, monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, *FAULTS_OF_A_SETTING[setting])
    assert run(tiny.model(), count=1, budget=2).outcome == "passed"
    with pytest.raises(WrongAnswers, match="before the run"):
        run(tiny.model(), setting=setting)


@pytest.mark.parametrize("dtype", slow_except([torch.float32, torch.bfloat16], torch.bfloat16))
def test_a_fault_that_only_long_answers_meet_is_caught_during_the_run(dtype, simulated, monkeypatch):
    def forgetful(*given, **constants):
        sound(*given[:-3], 80, *given[-2:], **constants)

    sound = cuda.TorchKernel.run
    monkeypatch.setattr(cuda.TorchKernel, "run", staticmethod(forgetful))
    with pytest.raises(WrongAnswers, match="in a finished answer"):
        run(tiny.model().to(dtype), count=3, budget=90)


SOUND = [(family, "greedy", "bfloat16") for family in tiny.FAMILIES]
SOUND += [("olmo2", setting, dtype) for setting in SETTINGS for dtype in ("float32", "float16")]
SOUND += [("qwen2", setting, "bfloat16") for setting in ("sampled", "penalised", "arm", "hiding")]


@pytest.mark.parametrize("case", slow_except(SOUND, ("qwen2", "hiding", "bfloat16")), ids="-".join)
def test_a_sound_path_passes(case, simulated):
    family, setting, dtype = *case[:2], getattr(torch, case[2])
    found = run(
        tiny.model(family).to(dtype), count=4, budget=12, setting=setting, graphs=family not in tiny.WITH_EXPERTS
    )
    assert (found.checked_answers >= 2, found.repeated_answers) == (True, 4)
    assert found.largest_logit_error <= found.tolerance > 0
    assert dtype != torch.float32 or found.batch_changed_an_answer is False


@pytest.mark.slow
def test_the_real_kernel_passes_in_16_bits():
    # Not bfloat16: the interpreter would multiply its bits as integers.
    model = tiny.model(num_hidden_layers=1, num_key_value_heads=1).half()
    assert run(model, count=1, budget=3, graphs=False).checked_answers == 1


def test_the_made_up_prompts_share_wait_and_fill_two_graphs(simulated, monkeypatch):
    steps, original = [], PagedRunner.run
    monkeypatch.setattr(PagedRunner, "run", lambda runner, step: steps.append((runner, step)) or original(runner, step))
    run(tiny.model(), count=1, budget=1)
    prefills = [step for _, step in steps if step.is_prefill]
    assert any(step.starts.any() for step in prefills), "a prefix is shared"
    assert any((step.starts + step.widths > step.prompt_lengths).any() for step in prefills), "a sequence has waited"
    assert max(step.positions.max() for _, step in steps) > 64
    assert len(simulated) == 3


@pytest.mark.slow
def test_an_answer_that_the_batch_changed_is_reported(simulated, monkeypatch):
    def by_batch(sampling, logits, seeds, positions):
        top = logits.topk(2)
        return top.indices[:, 0].where((top.values.diff()[:, 0] < -0.05) | (len(logits) <= 8), top.indices[:, 1])

    monkeypatch.setattr(Sampling, "choose", by_batch)
    assert run(tiny.model().bfloat16(), count=10).batch_changed_an_answer


@given(
    st.builds(
        Sampling,
        *map(st.sampled_from, ([0.0, 0.6, 1.5], [0, 1, 5], [1.0, 0.9, 0.3], [0.0, 0.2])),
    ),
    st.integers(0, 2**31),
)
def test_a_choice_from_logits_within_the_tolerance_is_allowed_and_most_others_are_not(sampling, seed):
    random, tolerance = torch.Generator().manual_seed(seed), 0.2
    logits, seeds, positions = torch.randn(70, 40, generator=random) * 2, torch.arange(70) + seed, torch.arange(70)
    errors = torch.randn(70, 40, generator=random).sign() * tolerance * 0.499
    chosen = sampling.choose(logits + errors, seeds, positions)
    assert sampling.allows(logits, seeds, positions, chosen, tolerance).all()
    assert sampling.allows(logits, seeds, positions, (chosen + 1) % 40, tolerance).float().mean() < 0.2
    is_exact = chosen == sampling.choose(logits, seeds, positions)
    assert sampling.allows(logits, seeds, positions, chosen, 0.0)[is_exact].all()
