import pytest
import torch
import transformers

from lm_eval_mless.model import devices, dtypes, memory
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding import paths
from support import tiny

T4, A100 = (7, 5), (8, 0)


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000", "memory.current": "3000", "memory.stat": "anon 1\ninactive_file 1000\n"},
        {"memory/memory.limit_in_bytes": "5000", "memory/memory.usage_in_bytes": "2000", "memory/memory.stat": "a 1"},
    ],
)
def test_free_memory_respects_a_containers_limit(files, tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.free_bytes(torch.device("cpu")) > 10**6
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert memory.free_bytes(torch.device("cpu"), processes=2) == 1500


@pytest.mark.parametrize(("asked", "given"), [("cuda:0", "mps"), (None, "mps"), ("cpu", "cpu")])
def test_a_mac_gets_mps_although_lm_eval_asks_for_cuda(asked, given, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.usable_device(asked) == given


@pytest.mark.parametrize(
    ("card", "family", "stored", "chosen"),
    [
        (T4, "qwen2", "bfloat16", "float16"),
        (T4, "gemma3", "bfloat16", "float32"),
        (T4, "qwen2", None, "float32"),
        (T4, "qwen2", "float16", "auto"),
        (T4, "qwen2", "float32", "auto"),
        (A100, "qwen2", "bfloat16", "auto"),
    ],
)
def test_the_default_dtype_is_one_that_the_card_has(card, family, stored, chosen, monkeypatch, log):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card)
    config = transformers.AutoConfig.for_model(family, dtype=stored)
    assert dtypes.default_dtype(torch.device("cuda"), config) == chosen
    assert (f"runs in {chosen}" in log.text) == (chosen != "auto")


@pytest.mark.parametrize(
    ("card", "dtype", "compiles"),
    [(T4, torch.bfloat16, False), (T4, torch.float16, True), (A100, torch.bfloat16, True)],
)
def test_bfloat16_is_not_compiled_on_a_card_that_emulates_it(card, dtype, compiles, monkeypatch, log):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card)
    monkeypatch.setattr(Decoder, "device", torch.device("cuda"))
    monkeypatch.setattr(paths, "_why_not_paged", lambda decoder: None)
    names = [path.name for path in paths.possible_paths(Decoder(tiny.model().to(dtype)))]
    assert names == (["compiled", "paged", "rows"] if compiles else ["paged", "rows"])
    assert ("cannot compile" in log.text) != compiles
