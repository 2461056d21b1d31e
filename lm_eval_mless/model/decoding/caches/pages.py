"""Keeps track of which pages of the cache each sequence holds. There are no tensors here."""

import numpy as np
import xxhash

PAGE = 16
SPARE_PAGE = 0
"""Never handed out: the tokens that pad a step write to it."""


class PageAllocator:
    """Hands out pages as sequences grow, and lets sequences share the pages of a common prefix."""

    def __init__(self, count: int, slots: int, longest: int) -> None:
        self.spare_slot = slots
        """The slot of the tokens that pad a step. All of its pages are the spare one."""
        self.table = np.full((slots + 1, pages_for(longest)), SPARE_PAGE, np.int64)
        self.held = np.zeros(slots, np.int64)
        self.users = np.zeros(count, np.int64)
        self.free = list(range(count - 1, SPARE_PAGE, -1))
        self.page_by_prefix: dict[int, int] = {}
        """Full pages of running prompts, by a hash of all tokens up to their end."""
        self.prefix_by_page: dict[int, int] = {}
        self.changes: list[np.ndarray] = []

    def admit(self, slot: int, tokens: np.ndarray, shareable: int) -> int | None:
        """Give the sequence its pages. One can be shared at once, since a block stores all keys before it reads any."""
        hasher, prefixes = xxhash.xxh3_128(), []
        for page in tokens[: shareable // PAGE * PAGE].reshape(-1, PAGE):
            hasher.update(page.tobytes())
            prefixes.append(hasher.intdigest())
        shared = []
        for prefix in prefixes:
            if prefix not in self.page_by_prefix:
                break
            shared.append(self.page_by_prefix[prefix])
        needed = pages_for(len(tokens)) - len(shared)
        # With a page to spare for each running sequence, the newcomer is not pushed out at once.
        if needed + np.count_nonzero(self.held) > len(self.free):
            return None
        pages = np.array(shared + self._take(needed))
        self._assign(np.full(len(pages), slot), np.arange(len(pages)), pages)
        self.held[slot] = len(pages)
        for prefix, number in zip(prefixes[len(shared) :], pages[len(shared) :].tolist(), strict=False):
            self.page_by_prefix[prefix], self.prefix_by_page[number] = number, prefix
        return len(shared) * PAGE

    def reserve(self, slots: np.ndarray, lengths: np.ndarray) -> bool:
        lacking = np.maximum(-(-lengths // PAGE) - self.held[slots], 0)
        total = int(lacking.sum())
        if total > len(self.free):
            return False
        if total:
            columns = np.arange(total) + (self.held[slots] - (lacking.cumsum() - lacking)).repeat(lacking)
            self._assign(slots.repeat(lacking), columns, np.array(self._take(total)))
            self.held[slots] += lacking
        return True

    def release(self, slot: int) -> None:
        pages = self.table[slot, : self.held[slot]]
        self.held[slot] = 0
        self.users[pages] -= 1
        freed = pages[self.users[pages] == 0].tolist()
        self.free += reversed(freed)  # A shared page is then reused first, so that the check meets a wrong release.
        for page in self.prefix_by_page.keys() & freed:
            del self.page_by_prefix[self.prefix_by_page.pop(page)]

    def in_order(self, slots: np.ndarray) -> np.ndarray:
        return slots

    def take_changes(self) -> np.ndarray | None:
        """Return [3, entries]: the slot, column and page of each entry of `table` that was set since the last call."""
        changes, self.changes = self.changes, []
        if not changes:
            return None
        slots, columns = np.concatenate(changes, axis=1)
        return np.stack([slots, columns, self.table[slots, columns]])

    def _take(self, count: int) -> list[int]:
        taken = self.free[len(self.free) - count :]
        del self.free[len(self.free) - count :]
        return taken

    def _assign(self, slots: np.ndarray, columns: np.ndarray, pages: np.ndarray) -> None:
        self.table[slots, columns] = pages
        self.users[pages] += 1
        self.changes.append(np.stack([slots, columns]))


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)
