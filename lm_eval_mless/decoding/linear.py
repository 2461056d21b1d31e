"""Faster linear layers on x86 CPUs.

torch's default kernel rearranges a weight at every call, which for a few dozen rows costs as much as the
product. oneDNN can keep it rearranged. The precision is the same.
"""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import nn

_TYPICAL_ROWS = 16


@contextlib.contextmanager
def packed_linear_layers(model: nn.Module) -> Iterator[None]:
    """Inside, `model` can only run forward. Its weights are back afterwards, bit for bit."""
    with contextlib.ExitStack() as stack:
        if _can_pack(model):
            embedding = model.get_input_embeddings().weight  # type: ignore[operator]
            for layer in model.modules():
                if type(layer) is nn.Linear and layer.weight.dtype == embedding.dtype and "forward" not in vars(layer):
                    stack.enter_context(_packed(layer, is_shared=layer.weight.data_ptr() == embedding.data_ptr()))
        yield


def _can_pack(model: nn.Module) -> bool:
    weight = next(model.parameters())
    if not all(parameter.is_cpu for parameter in model.parameters()):
        return False
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    # An adapter may read its base layer's weight.
    if not is_x86 or hasattr(model, "peft_config"):
        return False
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    return weight.dtype in (torch.float32, torch.bfloat16) and _operators_work(weight.dtype)


@functools.cache
def _operators_work(dtype: torch.dtype) -> bool:
    """They are private, so any torch may change or drop them. The default kernel then runs."""
    try:
        if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        weight, rows = torch.arange(32, dtype=dtype).view(4, 8), torch.eye(8, dtype=dtype)
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        product = torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")
        return torch.equal(product.T, weight) and torch.equal(packed.to_dense(), weight)
    except (AttributeError, RuntimeError, TypeError):
        return False


@contextlib.contextmanager
def _packed(layer: nn.Linear, is_shared: bool) -> Iterator[None]:
    """Swaps the weight for its packed form, so that the model takes no more memory."""
    weight = layer.weight.data
    if not is_shared:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)

    def forward(input: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(input, weight, layer.bias, "none", [], "")

    try:
        layer.forward = forward  # type: ignore[method-assign]
        if not is_shared:
            layer.weight.data = layer.weight.data.new_empty(0)
        yield
    finally:
        del layer.forward
        if not is_shared:
            layer.weight.data = weight.to_dense()
