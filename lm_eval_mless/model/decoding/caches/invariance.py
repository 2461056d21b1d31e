"""Keeps the rest of the model from rounding by the size of the batch, as the attention kernel does by design."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lm_eval_mless.model.decoder import replaced

_REDUCED_PRECISION = ("allow_bf16_reduced_precision_reduction", "allow_fp16_reduced_precision_reduction")


@contextlib.contextmanager
def without_split_k() -> Iterator[None]:
    """Keep cuBLAS from splitting each sum among several blocks, as it would for few rows. This needs cuBLASLt."""
    matmul, library = torch.backends.cuda.matmul, torch.backends.cuda.preferred_blas_library()
    can_forbid = hasattr(matmul, f"{_REDUCED_PRECISION[0]}_split_k")  # From torch 2.10.
    before: dict[str, Any] = {
        name: (getattr(matmul, name), getattr(matmul, f"{name}_split_k")) if can_forbid else getattr(matmul, name)
        for name in _REDUCED_PRECISION
    }
    try:
        torch.backends.cuda.preferred_blas_library("cublaslt")
        for name in _REDUCED_PRECISION:
            setattr(matmul, name, (False, False) if can_forbid else False)
        yield
    finally:
        for name, value in before.items():
            setattr(matmul, name, value)
        torch.backends.cuda.preferred_blas_library(library)


@contextlib.contextmanager
def norms_by_row(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Have the norms among these modules take each token's mean on its own."""
    with contextlib.ExitStack() as stack:
        for module in modules:
            if type(module).__name__.endswith("RMSNorm"):
                stack.enter_context(replaced(module, "forward", functools.partial(_by_row, module.forward)))
        yield


def _by_row(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _RowMeans():
        return forward(*args, **kwargs)


class _RowMeans(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from lm_eval_mless.model.decoding.caches.kernels import row_mean

        if function is torch.Tensor.mean and args[1:] == (-1,) and kwargs == {"keepdim": True}:
            return row_mean(args[0])
        return function(*args, **kwargs or {})
