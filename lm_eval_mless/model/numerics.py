"""Provides tensor helpers that stay on the device and never wait for it."""

import numpy as np
import torch

_LOW_32_BITS = 0xFFFFFFFF


def send(device: torch.device, values: object) -> torch.Tensor:
    """Copy whole numbers to the device, as int64."""
    # Only CUDA promises to have read the host's array by the time a non-blocking copy returns.
    return torch.from_numpy(np.asarray(values, np.int64)).to(device, non_blocking=device.type == "cuda")


def ascending(values: torch.Tensor, is_spare: bool = False) -> torch.Tensor:
    """Sort float32 or int64 values along the last dimension. Spare ones may be overwritten, which saves a copy."""
    if values.device.type != "cpu":
        return values.sort().values
    ordered = values if is_spare else values.clone()
    ordered.numpy().sort()  # NumPy's vectorised sort is many times faster than torch's.
    return ordered


def quantile(ordered: torch.Tensor, share: float) -> torch.Tensor:
    """Return a quantile of sorted values, as `numpy.quantile(..., axis=-1, keepdims=True)` does."""
    position = share * (ordered.shape[-1] - 1)
    below = int(position)
    above = min(below + 1, ordered.shape[-1] - 1)
    return torch.lerp(ordered[..., below, None], ordered[..., above, None], position - below)


def uniform(seeds: torch.Tensor, counters: torch.Tensor) -> torch.Tensor:
    """Return draws strictly between 0 and 1, each a function of its own seed and counter alone.

    A generator's stream would depend on what else is in the batch. The int64 arguments broadcast.
    """
    return ((random_bits(seeds, counters) >> 9).float() + 0.5) / 2**23


def random_bits(seeds: torch.Tensor, counters: torch.Tensor) -> torch.Tensor:
    """Return 32 random bits for each seed and counter. Under one seed, no two counters below 2**32 give the same."""
    low = _scramble(seeds & _LOW_32_BITS)
    return _scramble(_scramble(counters ^ low) ^ _scramble(low ^ (seeds >> 32) ^ 0x9E3779B9))


def _scramble(bits: torch.Tensor) -> torch.Tensor:
    """Hash 32-bit values by xorshift and multiplication, with products that fit 63 bits."""
    for shift, multiplier in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        bits = (bits ^ (bits >> shift)).mul_(multiplier).bitwise_and_(_LOW_32_BITS)
    return bits ^ (bits >> 15)
