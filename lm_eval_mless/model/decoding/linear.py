"""Speeds up linear layers on x86 CPUs, at the same precision.

torch's default kernel rearranges a weight at every call, which for a few dozen rows costs as much as the product.
Our own kernel and oneDNN keep it rearranged. torch's operators for oneDNN are private, so they are tested before use.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator

import torch
from torch import nn

from lm_eval_mless.model.decoder import replaced
from lm_eval_mless.model.decoding import kernels
from lm_eval_mless.model.memory import free_bytes

_TYPICAL_ROWS = 16
_BITS_BEYOND_BFLOAT16 = 2**16 - 1  # Of a float32.
_OUTPUTS_AT_ONCE = 256  # Packing in parts needs no second copy of a large layer.

_Product = Callable[[torch.Tensor], torch.Tensor]


class FastLinearLayers:
    """Gives a model's linear layers the fastest kernel that each can have.

    Most checkpoints hold bfloat16 weights. Loaded in float32, they still fit 16 bits, and our kernel multiplies such a
    copy in float32 with half the reading of memory. The copies are kept from one use to the next. Any other weight
    is swapped for oneDNN's form of it during each use, which takes no more memory.
    """

    def __init__(self, model: nn.Module, processes: int = 1) -> None:
        self.embedding = model.get_input_embeddings().weight  # type: ignore[operator]
        self.layers = _plain_linear_layers(model, self.embedding.dtype)
        self.from_copies: dict[nn.Linear, _Product | None] = {}
        copies_bytes = sum(layer.weight.nbytes for layer in self.layers) // 2
        is_float32 = self.layers and self.embedding.dtype == torch.float32
        has_room = is_float32 and 3 * copies_bytes < free_bytes(self.embedding.device, processes)  # The cache is first.
        if has_room and (kernel := kernels.built("product")):
            self.from_copies = {layer: _on_16_bit_copy(layer, kernel) for layer in self.layers}

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Use the kernels for the length of a `with` block, in which the model can only run forward."""
        with contextlib.ExitStack() as stack:
            for layer in self.layers:
                if product := self.from_copies.get(layer):
                    stack.enter_context(replaced(layer, "forward", product))
                elif _onednn_works(layer.weight.dtype):
                    is_tied = layer.weight.data_ptr() == self.embedding.data_ptr()
                    weight = layer.weight.data if is_tied else stack.enter_context(_swapped_for_onednn(layer))
                    stack.enter_context(replaced(layer, "forward", functools.partial(_on_onednn, weight, layer.bias)))
            yield


def _plain_linear_layers(model: nn.Module, dtype: torch.dtype) -> list[nn.Linear]:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    # An adapter may read its base layer's weight.
    if not is_x86 or not all(weight.is_cpu for weight in model.parameters()) or hasattr(model, "peft_config"):
        return []
    layers = (module for module in model.modules() if type(module) is nn.Linear)
    return [layer for layer in layers if layer.weight.dtype == dtype and "forward" not in vars(layer)]


def _on_16_bit_copy(layer: nn.Linear, kernel: ctypes.CDLL) -> _Product | None:
    """Return the layer's product through our kernel, or None if its weights have more digits than bfloat16 keeps."""
    (outputs, inputs), width, bias = layer.weight.shape, kernel.panel_width(), layer.bias
    # A panel holds the weights of `width` outputs, input by input. Each 32 bits pair an output from either half.
    panels = torch.empty(-(-outputs // width), inputs, width // 2, 2, dtype=torch.bfloat16)
    parts = layer.weight.data.split(_OUTPUTS_AT_ONCE)
    for part, packed in zip(parts, panels.split(_OUTPUTS_AT_ONCE // width), strict=True):
        if (part.view(torch.int32) & _BITS_BEYOND_BFLOAT16).any():
            return None
        padded = nn.functional.pad(part.bfloat16(), (0, 0, 0, -len(part) % width))
        packed.copy_(padded.reshape(-1, 2, width // 2, inputs).permute(0, 3, 2, 1))

    def product(input: torch.Tensor) -> torch.Tensor:
        assert input.dtype == torch.float32 and input.shape[-1] == inputs
        output = input.new_empty(*input.shape[:-1], len(panels) * width)
        kernels.run(kernel, input.numel() // inputs, inputs, len(panels), input.contiguous(), panels, output)
        output = output[..., :outputs].contiguous() if outputs % width else output
        return output if bias is None else output.add_(bias)

    return product


def _on_onednn(weight: torch.Tensor, bias: torch.Tensor | None, input: torch.Tensor) -> torch.Tensor:
    """Multiply with the rows padded to one of a few sizes, since oneDNN keeps a kernel for every size that it meets."""
    rows = input.flatten(0, -2)
    step = 2 ** max(0, len(rows).bit_length() - 4)
    padded = nn.functional.pad(rows, (0, 0, 0, -len(rows) % step))
    output = torch.ops.mkldnn._linear_pointwise(padded, weight, bias, "none", [], "")
    return output[: len(rows)].unflatten(0, input.shape[:-1])


@contextlib.contextmanager
def _swapped_for_onednn(layer: nn.Linear) -> Iterator[torch.Tensor]:
    """Yield the weight in oneDNN's form, and leave the layer without one until it is put back, bit for bit."""
    packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, _TYPICAL_ROWS)
    try:
        layer.weight.data = layer.weight.data.new_empty(0)
        yield packed
    finally:
        layer.weight.data = packed.to_dense()


@functools.cache
def _onednn_works(dtype: torch.dtype) -> bool:
    try:
        is_native = dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
        if not (is_native and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
            return False
        weight = torch.arange(32, dtype=dtype).view(4, 8)
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        product = _on_onednn(packed, None, torch.eye(8, dtype=dtype))
        return torch.equal(product.T, weight) and torch.equal(packed.to_dense(), weight)
    except (AttributeError, RuntimeError, TypeError):
        return False
