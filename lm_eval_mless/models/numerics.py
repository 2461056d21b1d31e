"""Tensor helpers that stay on the device and never wait for it."""

import numpy as np
import torch

_LOW_32_BITS = 0xFFFFFFFF


def send(device: torch.device, values: object) -> torch.Tensor:
    """Whole numbers, as int64."""
    # Only CUDA promises to have read the host's array by the time a non-blocking copy returns.
    return torch.from_numpy(np.asarray(values, np.int64)).to(device, non_blocking=device.type == "cuda")


def ascending(values: torch.Tensor) -> torch.Tensor:
    """Float32 values, sorted along the last dimension."""
    if values.device.type == "cpu":  # NumPy's vectorised sort is many times faster than torch's there.
        return torch.from_numpy(np.sort(values.numpy()))
    return values.sort().values


def quantile(ordered: torch.Tensor, share: float) -> torch.Tensor:
    """Of sorted values, as `numpy.quantile(..., axis=-1, keepdims=True)`."""
    position = share * (ordered.shape[-1] - 1)
    below = int(position)
    above = min(below + 1, ordered.shape[-1] - 1)
    return torch.lerp(ordered[..., below, None], ordered[..., above, None], position - below)


def uniform(seeds: torch.Tensor, counters: torch.Tensor) -> torch.Tensor:
    """Draws strictly between 0 and 1, each a function of its own seed and counter alone.

    A generator's stream would depend on what else is in the batch. The int64 arguments broadcast.
    """
    return ((random_bits(seeds, counters) >> 9).float() + 0.5) / 2**23


def random_bits(seeds: torch.Tensor, counters: torch.Tensor) -> torch.Tensor:
    """32 of them. For one seed, distinct counters below 2**32 give distinct values."""
    low = _scramble(seeds & _LOW_32_BITS)
    return _scramble(_scramble(counters ^ low) ^ _scramble(low ^ (seeds >> 32) ^ 0x9E3779B9))


def _scramble(bits: torch.Tensor) -> torch.Tensor:
    """An xorshift-multiply hash of 32-bit values, with products that fit 63 bits."""
    for shift, multiplier in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        bits = (bits ^ (bits >> shift)).mul_(multiplier).bitwise_and_(_LOW_32_BITS)
    return bits ^ (bits >> 15)
