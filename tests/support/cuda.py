"""Stand-ins for the parts of CUDA that the paged path uses, so that its own code can run on a CPU."""

import contextlib
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lm_eval_mless.model.decoding import paths
from lm_eval_mless.model.decoding.caches import graphs


class Graph(TorchDispatchMode):
    """Like a CUDA graph, this replays the recorded operations on the very same tensors, and runs no Python code."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if any(name in str(operation) for name in ("_local_scalar_dense", "aten.item", "is_nonzero", "aten.nonzero")):
            raise RuntimeError(f"{operation} is not permitted when a stream is capturing")
        result = operation(*args, **kwargs or {})
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.operations:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)

    def pool(self):
        return None


def simulate_graphs(monkeypatch):
    """Have the paged path capture and replay graphs on the CPU. Returns the list of the graphs that it captures."""
    captured, stream = [], SimpleNamespace(wait_stream=lambda other: None)
    monkeypatch.setattr(paths, "has_graphs", lambda decoder: True)
    monkeypatch.setattr(graphs, "_capture_stream", lambda device: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_, **__: captured.append(None) or graph)
    # Sort as a GPU does, in torch.
    monkeypatch.setattr("lm_eval_mless.model.interventions.ascending", lambda values: values.sort().values)
    return captured


class TorchKernel:
    """Does the attention kernel's work in torch: a hundred times faster than Triton's interpreter, and in bfloat16."""

    def __getitem__(self, grid):
        return self.run

    @staticmethod
    def run(query, cache, output, table, slots, positions, hidden, sinks, *numbers, PAGE, GROUP, **constants):
        *_, window, scaling, softcap = numbers
        keyed, at = torch.arange(int(positions.max()) + 1), positions[:, None]
        is_seen = (keyed <= at) & (keyed > at - window)
        if hidden is not None:
            is_seen &= (at < hidden[:, 1:]) | (keyed < hidden[:, :1]) | (keyed >= hidden[:, 1:])
        for slot in slots.unique():
            own = slots == slot
            stored = cache[table[slot, keyed // PAGE] * PAGE + keyed % PAGE]
            stored = stored.where(is_seen[own].any(0)[:, None, None, None], 0).repeat_interleave(GROUP, 1)
            keys, values = stored.permute(2, 1, 0, 3).float()
            scores = query[0, :, own].float() @ keys.mT * scaling
            scores = (softcap * torch.tanh(scores / softcap) if softcap else scores).where(is_seen[own], -torch.inf)
            sink = torch.full((len(scores),), -torch.inf) if sinks is None else sinks.float()
            weights = torch.cat([scores, sink[:, None, None].expand(-1, scores.shape[1], 1)], -1).softmax(-1)[..., :-1]
            output[0, own] = (weights.to(cache.dtype).float() @ values).transpose(0, 1).to(cache.dtype)


def simulate_kernel(monkeypatch):
    monkeypatch.setattr("lm_eval_mless.model.decoding.caches.kernels.attention_kernel", TorchKernel())
