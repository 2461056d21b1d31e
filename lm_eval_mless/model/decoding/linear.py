"""Speeds up linear layers on x86 CPUs, at the same precision.

torch's default kernel rearranges a weight at every call, which for a few dozen rows costs as much as the product.
Our own kernel and oneDNN keep it rearranged. torch's operators for oneDNN are private, so they are tested before use.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import nn

from lm_eval_mless.model.decoder import replaced
from lm_eval_mless.model.decoding import kernels
from lm_eval_mless.model.devices import cpu_has
from lm_eval_mless.model.memory import free_bytes

_TYPICAL_ROWS = 16
_BITS_BEYOND_BFLOAT16 = 2**16 - 1  # Of a float32.
_OUTPUTS_AT_ONCE = 256  # Packing in parts needs no second copy of a large layer.

_Product = Callable[[torch.Tensor], torch.Tensor]


class FastLinearLayers:
    """Gives a model's linear layers the fastest kernel that each can have.

    Most checkpoints hold bfloat16 weights. Loaded in float32, they still fit 16 bits, and our kernel multiplies such a
    copy in float32 with half the reading of memory. In bfloat16, our kernel keeps the rows from affecting each other.
    The copies are kept from one use to the next. Any other weight is swapped for its packed form during each use, which
    takes no more memory.
    """

    def __init__(self, model: nn.Module, processes: int = 1) -> None:
        self.embedding = model.get_input_embeddings().weight  # type: ignore[operator]
        self.layers = _plain_linear_layers(model, self.embedding.dtype)
        self.kernel = _kernel_for(self.embedding.dtype) if self.layers else None
        self.from_copies: dict[nn.Linear, _Product | None] = {}
        copies_bytes = 2 * sum(layer.weight.numel() for layer in self.layers)
        if self.kernel and 3 * copies_bytes < free_bytes(self.embedding.device, processes):  # The cache comes first.
            self.from_copies = {layer: _on_16_bit_copy(layer, self.kernel) for layer in self.layers}

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Use the kernels for the length of a `with` block, in which the model can only run forward."""
        with contextlib.ExitStack() as stack:
            for layer in self.layers:
                is_tied = layer.weight.data_ptr() == self.embedding.data_ptr()
                product = self.from_copies.get(layer)
                if not product and self.kernel and layer.weight.dtype == torch.bfloat16:
                    product = packed = _Packed(layer, self.kernel)
                    stack.enter_context(contextlib.nullcontext() if is_tied else _without_weight(layer, packed.weight))
                elif not product and _onednn_works(layer.weight.dtype):
                    weight = layer.weight.data
                    if not is_tied:
                        weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
                        stack.enter_context(_without_weight(layer, weight.to_dense))
                    product = functools.partial(_on_onednn, weight, layer.bias)
                if product:
                    stack.enter_context(replaced(layer, "forward", product))
            yield


def has_kernel_for_native_bfloat16() -> bool:
    """Tell whether our kernel multiplies bfloat16 with this CPU's own instruction. It leaves AMX to torch."""
    kernel = _kernel_for(torch.bfloat16) if cpu_has("avx512_bf16") else None
    return bool(kernel and kernel.takes_pairs)


class _Kernel(NamedTuple):
    library: ctypes.CDLL
    takes_pairs: bool
    """Whether it takes bfloat16 inputs, two at a time. Otherwise it takes float32."""


def _kernel_for(dtype: torch.dtype) -> _Kernel | None:
    # In bfloat16, oneDNN's use of AMX is several times as fast as any vector instruction.
    if dtype != torch.float32 and (dtype != torch.bfloat16 or cpu_has("amx_bf16")):
        return None
    library = kernels.built("product", PAIRS=1) if dtype == torch.bfloat16 and cpu_has("avx512_bf16") else None
    if library and library.has_dot_product() and _multiplies_rightly(kernel := _Kernel(library, takes_pairs=True)):
        return kernel
    return _Kernel(library, takes_pairs=False) if (library := kernels.built("product", PAIRS=0)) else None


def _multiplies_rightly(kernel: _Kernel) -> bool:
    """Try it on small whole numbers, whose products are exact in bfloat16."""
    layer = nn.Linear(7, 40, bias=False, device="meta")
    layer.weight = nn.Parameter((torch.arange(280).view(40, 7) % 11).bfloat16(), requires_grad=False)
    rows = (torch.arange(91).view(13, 7) % 3).bfloat16()
    return torch.equal(_Packed(layer, kernel)(rows).float(), rows.float() @ layer.weight.float().T)


def _plain_linear_layers(model: nn.Module, dtype: torch.dtype) -> list[nn.Linear]:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    # An adapter may read its base layer's weight.
    if not is_x86 or not all(weight.is_cpu for weight in model.parameters()) or hasattr(model, "peft_config"):
        return []
    layers = (module for module in model.modules() if type(module) is nn.Linear)
    return [layer for layer in layers if layer.weight.dtype == dtype and "forward" not in vars(layer)]


def _on_16_bit_copy(layer: nn.Linear, kernel: _Kernel) -> _Product | None:
    """Return the layer's product through our kernel, or None if its weights have more digits than bfloat16 keeps."""
    parts = layer.weight.data.split(_OUTPUTS_AT_ONCE) if layer.weight.dtype == torch.float32 else ()
    is_finer = any((part.view(torch.int32) & _BITS_BEYOND_BFLOAT16).any() for part in parts)
    return None if is_finer else _Packed(layer, kernel)


class _Packed:
    """A layer's product, with its weights in the order in which the kernel reads them."""

    def __init__(self, layer: nn.Linear, kernel: _Kernel) -> None:
        self.kernel, self.bias, (self.outputs, self.inputs) = kernel, layer.bias, layer.weight.shape
        width, self.odd = kernel.library.panel_width(), self.inputs % 2 if kernel.takes_pairs else 0
        # A panel holds the weights of `width` outputs, step by step. product.c says which two share each 32 bits.
        shape = ((self.inputs + 1) // 2, width, 2) if kernel.takes_pairs else (self.inputs, width // 2, 2)
        self.panels = torch.empty(-(-self.outputs // width), *shape, dtype=torch.bfloat16)
        parts = layer.weight.data.split(_OUTPUTS_AT_ONCE)
        for part, packed in zip(parts, self._by_output.split(_OUTPUTS_AT_ONCE // width), strict=True):
            padded = nn.functional.pad(part.bfloat16(), (0, self.odd, 0, -len(part) % width)).reshape(packed.shape)
            unit = torch.int32 if kernel.takes_pairs else torch.bfloat16  # A pair moves as fast as one weight.
            packed.view(unit).copy_(padded.contiguous().view(unit))

    @property
    def _by_output(self) -> torch.Tensor:
        """A view of the panels in the order of the layer's own weight."""
        return self.panels.permute(0, 2, 1, 3) if self.kernel.takes_pairs else self.panels.permute(0, 3, 2, 1)

    def weight(self) -> torch.Tensor:
        return self._by_output.reshape(-1, self.inputs + self.odd)[: self.outputs, : self.inputs].contiguous()

    def __call__(self, input: torch.Tensor) -> torch.Tensor:
        assert input.shape[-1] == self.inputs
        rows = input.bfloat16() if self.kernel.takes_pairs else input.float()
        rows = (nn.functional.pad(rows, (0, 1)) if self.odd else rows).contiguous()
        (count, steps), width = self.panels.shape[:2], self.kernel.library.panel_width()
        output = torch.empty(*input.shape[:-1], count * width, dtype=torch.float32)
        kernels.run(self.kernel.library, input.numel() // self.inputs, steps, count, rows, self.panels, output)
        output = output[..., : self.outputs].contiguous() if self.outputs % width else output
        return (output if self.bias is None else output.add_(self.bias)).to(input.dtype)


def _on_onednn(weight: torch.Tensor, bias: torch.Tensor | None, input: torch.Tensor) -> torch.Tensor:
    """Multiply with the rows padded to one of a few sizes, since oneDNN keeps a kernel for every size that it meets."""
    rows = input.flatten(0, -2)
    step = 2 ** max(0, len(rows).bit_length() - 4)
    padded = nn.functional.pad(rows, (0, 0, 0, -len(rows) % step))
    output = torch.ops.mkldnn._linear_pointwise(padded, weight, bias, "none", [], "")
    return output[: len(rows)].unflatten(0, input.shape[:-1])


@contextlib.contextmanager
def _without_weight(layer: nn.Linear, unpack: Callable[[], torch.Tensor]) -> Iterator[None]:
    """Leave the layer without its weight, until that is unpacked and put back, bit for bit."""
    try:
        layer.weight.data = layer.weight.data.new_empty(0)
        yield
    finally:
        layer.weight.data = unpack()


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
