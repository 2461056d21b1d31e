"""Our CPU kernels give what float64 does, at every width of vector. A machine without them gives the same tokens."""

import functools
import platform
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from lm_eval_mless.model.attention import AttentionCall
from lm_eval_mless.model.decoding import kernels, linear
from lm_eval_mless.model.decoding.caches import unpadded
from lm_eval_mless.model.decoding.scheduler import Limits
from lm_eval_mless.model.decoding.sequence import Sequence
from lm_eval_mless.model.decoding.step import Step
from support import tiny
from support.decoding import generate
from support.marks import needs_kernels, slow_except

pytestmark = needs_kernels

ROOM = 96


def drawn(seed, heads, key_heads, size, window=None, hides=False, scaling=0.3):
    """Return a step of sequences that differ in length and in drafts, its call, and a cache with stale entries."""
    random, torch_random = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    count = random.integers(1, 6)
    starts, widths = random.integers(0, ROOM - 5, count), random.integers(1, 6, count)
    step = Step(False, np.arange(count), starts, widths, np.zeros(widths.sum()), *np.zeros((3, count)))
    query, key, value = (
        torch.randn(1, number, widths.sum(), size, generator=torch_random) for number in (heads, key_heads, key_heads)
    )
    hidden = torch.tensor(np.sort(random.integers(0, 40, (count, 2)))[step.feeds]) if hides else None
    call = AttentionCall(query, key, value, scaling, window, None, None, hidden, None)
    return step, call, torch.randn(2, count + 1, key_heads, ROOM, size, generator=torch_random)


WIDTHS = ["", " -mno-avx512f", " -mno-avx"] if platform.machine() == "x86_64" else [""]


@pytest.fixture(params=slow_except(WIDTHS, ""), scope="module")
def every_width(request):
    """Builds the kernels for this CPU, and then as for those with narrower vectors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "_X86_FLAGS", kernels._X86_FLAGS + request.param)
        patch.setattr(kernels, "built", functools.cache(kernels.built.__wrapped__))
        yield


@pytest.mark.usefixtures("every_width")
@pytest.mark.parametrize(("heads", "key_heads", "size"), [(9, 3, 64), (2, 2, 128), (7, 1, 24), (4, 2, 12)])
@pytest.mark.parametrize("options", [{}, {"window": 7}, {"hides": True}, {"scaling": 30.0}], ids=str)
def test_it_is_plain_attention_and_stores_only_the_new_keys(heads, key_heads, size, options):
    for seed in range(10):
        step, call, stored = drawn(seed, heads, key_heads, size, **options)
        expected = stored.clone()
        expected[:, step.feeds, :, step.positions] = torch.cat([call.key, call.value]).permute(2, 0, 1, 3)
        assert unpadded.can_attend(call)
        output = unpadded.Unpadded(step).attend(call, stored)
        assert torch.equal(stored, expected)
        for token, (row, position) in enumerate(zip(step.feeds, step.positions, strict=True)):
            hidden = range(*call.hidden[token]) if call.hidden is not None and position >= call.hidden[token, 1] else ()
            seen = [at for at in range(position + 1) if position - at < (call.window or ROOM) and at not in hidden]
            keys, values = expected[:, row][:, :, seen].double().repeat_interleave(heads // key_heads, 1)
            weights = (call.query[0, :, token, None].double() @ keys.mT * call.scaling).softmax(-1)
            tolerance = 2e-5 * max(1, call.scaling)
            torch.testing.assert_close(output[0, token].double(), (weights @ values)[:, 0], atol=tolerance, rtol=0)


@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
def test_a_broken_query_gives_nan_and_spoils_no_other(broken):
    step, call, stored = drawn(0, 9, 3, 64)
    call.query[0, 4, 0] = broken
    is_nan = unpadded.Unpadded(step).attend(call, stored).isnan().all(-1)
    assert is_nan.nonzero().tolist() == [[0, 0, 4]]


@pytest.mark.usefixtures("every_width")
def test_a_product_of_any_shape_has_float32_precision_and_rows_that_ignore_each_other():
    kernel, random = linear._kernel_for(torch.float32), np.random.default_rng(0)
    torch.manual_seed(0)
    for count in [*range(14), 96, 97, 211]:
        inputs, outputs = (int(random.choice(sizes)) for sizes in ([1, 33, 1024, 1025, 2100], [1, 31, 64, 257, 600]))
        layer = torch.nn.Linear(inputs, outputs, bias=count % 2).bfloat16().float().requires_grad_(False)
        product, rows = linear._on_16_bit_copy(layer, kernel), torch.randn(inputs, count).T[None]
        exact = rows.double() @ layer.weight.double().T + (layer.bias if count % 2 else 0)
        torch.testing.assert_close(product(rows).double(), exact, atol=1e-5, rtol=0)
        assert torch.equal(product(rows)[:, -1:], product(rows[:, -1:]))


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_a_product_is_the_same_on_any_number_of_threads(threads, monkeypatch):
    torch.manual_seed(0)
    product = linear._Packed(torch.nn.Linear(3100, 600, bias=False), linear._kernel_for(torch.float32))
    rows = torch.randn(211, 3100)  # The kernel takes these in several blocks, of several parts each.
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    alone = product(rows)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert all(torch.equal(product(rows), alone) for _ in range(5))


@pytest.mark.usefixtures("every_width")
@pytest.mark.parametrize("takes_pairs", [True, False])
def test_a_bfloat16_product_rounds_once_has_rows_that_ignore_each_other_and_gives_its_weight_back(takes_pairs):
    """On a CPU without vdpbf16ps, the kernel for pairs has a portable form of that instruction."""
    kernel, random = (
        linear._Kernel(kernels.built("product", PAIRS=int(takes_pairs)), takes_pairs),
        np.random.default_rng(0),
    )
    assert linear._multiplies_rightly(kernel)
    torch.manual_seed(0)
    for count in [*range(1, 14), 96, 97, 211]:
        inputs, outputs = (int(random.choice(sizes)) for sizes in ([1, 33, 2048, 2051, 4200], [1, 31, 64, 257, 600]))
        layer = torch.nn.Linear(inputs, outputs, bias=count % 2).bfloat16().requires_grad_(False)
        product, rows = linear._Packed(layer, kernel), torch.randn(inputs, count).bfloat16().T[None]
        exact = rows.double() @ layer.weight.double().T + (layer.bias if count % 2 else 0)
        torch.testing.assert_close(product(rows).double(), exact, atol=1e-5, rtol=2**-8)
        assert torch.equal(product(rows.float())[:, -1:], product(rows[:, -1:].float()))
        assert torch.equal(product.weight(), layer.weight)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction is of x86")
def test_the_kernel_for_pairs_uses_the_instruction_where_the_cpu_has_it():
    source = Path(kernels.__file__).with_name("product.c")
    command = ["gcc", "-O2", "-mavx512bf16", "-mavx512bw", "-fopenmp", "-DPAIRS=1", "-S", "-o", "-", source]
    assert "vdpbf16ps" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.usefixtures("every_width")
def test_a_bfloat16_cache_gives_what_its_values_give_in_float32():
    for seed in range(5):
        step, call, stored = drawn(seed, 9, 3, 64, window=30)
        half = replace(call, **{name: getattr(call, name).bfloat16() for name in ("query", "key", "value")})
        wide = replace(half, **{name: getattr(half, name).float() for name in ("query", "key", "value")})
        expected = unpadded.Unpadded(step).attend(wide, stored.bfloat16().float()).bfloat16()
        torch.testing.assert_close(unpadded.Unpadded(step).attend(half, stored.bfloat16()), expected)


@pytest.mark.parametrize("length", [1, 256, 530])
def test_a_text_that_is_read_in_parts_gets_causal_attention(length):
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, length, 64).bfloat16() for heads in (9, 3, 3))
    found = unpadded.attend_to_one_text(AttentionCall(query, key, value, 1 / 8, *[None] * 5))
    wide = (query.double(), key.double(), value.double())
    expected = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True, enable_gqa=True)
    torch.testing.assert_close(found.double(), expected.transpose(1, 2), atol=1e-5, rtol=2**-8)


@pytest.mark.slow
@pytest.mark.parametrize("has_room_for_copies", [True, False])
def test_bfloat16_logits_depend_on_no_batch_order_draft_or_shared_prefix(has_room_for_copies, monkeypatch):
    monkeypatch.setattr(linear, "cpu_has", lambda name: name != "amx_bf16")
    monkeypatch.setattr(linear, "free_bytes", lambda *_: 2**40 * has_room_for_copies)
    model, random = tiny.model().bfloat16(), np.random.default_rng(0)
    prompts = [[*range(5, 45), *random.integers(4, 500, 3 + 9 * number).tolist()] for number in range(6)]
    weights, found = [weight.clone() for weight in model.parameters()], []
    for order, limits in ((1, Limits(6)), (-1, Limits(3, prefill_tokens=0)), (1, Limits(1, draft_tokens=0))):
        sequences = [Sequence(prompt, 24, shareable=0 if limits.running == 1 else None) for prompt in prompts]
        generate(model, sequences[::order], limits)
        found.append([(one.generated, one.logits.tolist()) for one in sequences])
    assert found[0] == found[1] == found[2]
    assert all(map(torch.equal, weights, model.parameters()))
    expected = model(torch.tensor([prompts[0]])).logits[0, -1].max().item()
    assert found[0][0][1][0] == pytest.approx(expected, rel=0.03)


def test_without_a_compiler_the_tokens_are_the_same(monkeypatch, tmp_path, log, request):
    def tokens():
        return generate(
            tiny.model().bfloat16().float(), [Sequence([5, 6, 7] * number, 20) for number in range(1, 5)], Limits(4)
        )

    with_kernel = tokens()
    kernels.built.cache_clear()
    request.addfinalizer(kernels.built.cache_clear)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert tokens() == with_kernel
    assert log.text.count("GCC could not build") == 2
