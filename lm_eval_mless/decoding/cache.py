"""Keys and values, one row per running sequence, written in place."""

import math
import mmap

import torch

_GROWTH = 128
_CPU_GROWTH = 4096  # Room that is never written costs nothing there.


class Cache:
    def __init__(self, rows: int, max_length: int) -> None:
        self.rows, self.max_length = rows, max_length
        self.blocks: dict[int, torch.Tensor] = {}
        """By block index: [key or value, rows, key heads, positions, head size]."""

    def block(self, index: int, length: int, like: torch.Tensor) -> torch.Tensor:
        """The block's cache, with room for `length` positions of keys shaped as `like`.

        It grows a block at a time, so that the whole is never held twice.
        """
        old = self.blocks.get(index)
        if old is not None and length <= old.shape[3]:
            return old
        size = max(length, min(length + (_CPU_GROWTH if like.is_cpu else _GROWTH), self.max_length))
        new = self.blocks[index] = _zeros((2, self.rows, like.shape[1], size, like.shape[3]), like)
        if old is not None:
            new[:, :, :, : old.shape[3]] = old
        return new

    def copy_rows(self, destinations: torch.Tensor, sources: torch.Tensor, length: int) -> None:
        for block in self.blocks.values():
            block[:, destinations, :, :length] = block[:, sources, :, :length]


def _zeros(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    if not like.is_cpu or not hasattr(mmap, "MAP_PRIVATE"):
        return like.new_zeros(shape)
    # The system hands over a page when it is first written, so a row's padding takes no memory.
    try:
        pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(str(error)) from error
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)
