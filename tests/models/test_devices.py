import pytest
import torch

from lm_eval_mless.models import devices, memory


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
